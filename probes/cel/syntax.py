"""The syntax tree of an expression, from the library's parser."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from probes.cel import library, numbers
from probes.cel.errors import ExpressionError

Path = tuple[str | int, ...]
_Message = defaultdict[int, list[Any]]


@dataclass(frozen=True)
class Node:
    """`kind` is one of these, or a function as CEL names it: `_+_`, `@in`, `size`, or `.size` on a receiver.

    | kind | value | children |
    | literal, name | the value, the name | |
    | field, has | the field's name | what holds it |
    | [], {} | | the items; keys and values by turns |
    | all, exists, exists_one | the loop's variable | the list, the test |
    | map | the loop's variable | the list, the test, the new item. A filter is a map to the item itself. |
    """

    kind: str
    children: tuple["Node", ...] = ()
    value: Any = None

    @property
    def path(self) -> Path | None:
        """Such as ("before", "lines", 0), if it is just a variable with fields and fixed indexes."""
        if self.kind == "name":
            return (self.value,)
        if self.kind in ("field", "has"):
            step = self.value
        elif self.kind == "_[_]" and self.children[1].kind == "literal":
            step = self.children[1].value
        else:
            return None
        holder = self.children[0].path if self.children[0].kind != "has" else None
        return (*holder, step) if holder and type(step) in (str, int) else None

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def uses(self) -> Iterator[tuple["Node", Path]]:
        """Each whole path that it reads."""
        if path := self.path:
            yield self, path
        else:
            for child in self.children:
                yield from child.uses()


@lru_cache(maxsize=1024)
def parse(expression: str) -> Node:
    """A loop's variable gets an @ before its name, so that it is never taken for an outer one."""
    parsed = _message(_message(library.serialized_tree(expression))[2][0])
    places = (_message(entry) for entry in _message(parsed[3][0])[4])
    offsets = {place[1][0]: _first(place[2], 0) for place in places}
    return _Reader(expression, offsets).node(parsed[2][0], frozenset())


def _message(data: bytes) -> _Message:
    """By field number, since the library ships no Python classes for its tree."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields: _Message = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(data)):
        fields[field.field_number].append(field.data)
    return fields


def _first(values: list[Any], default: Any) -> Any:
    return values[0] if values else default


# The field numbers are those of cel/expr/syntax.proto in the CEL specification.
_ID, _CONSTANT, _IDENT, _SELECT, _CALL, _LIST, _STRUCT, _COMPREHENSION = range(2, 10)
_NULL, _BOOL, _INT, _UINT, _DOUBLE, _STRING, _BYTES = range(1, 8)


@dataclass(frozen=True)
class _Reader:
    text: str
    offsets: dict[int, int]  # in the text, by the id of a node

    def node(self, data: bytes, loop_variables: frozenset[str]) -> Node:
        def nodes(*parts: bytes) -> tuple[Node, ...]:
            return tuple(self.node(part, loop_variables) for part in parts)

        expression = _message(data)
        form = max(expression)
        body = _message(expression[form][0])
        if form == _CONSTANT:
            return Node("literal", value=self._constant(body, expression[_ID][0]))
        if form == _IDENT:
            name = body[1][0].decode()
            return Node("name", value=f"@{name}" if name in loop_variables else name.removeprefix("."))
        if form == _SELECT:
            operand, field, test_only = body[1][0], body[2][0], body[3]
            return Node("has" if test_only else "field", nodes(operand), field.decode())
        if form == _CALL:
            receiver, function, arguments = body[1], body[2][0].decode(), body[3]
            return Node(f".{function}" if receiver else function, nodes(*receiver, *arguments))
        if form == _LIST:
            return Node("[]", nodes(*body[1]))
        if form == _COMPREHENSION:
            return self._loop(body, loop_variables)
        if body[1]:
            raise ExpressionError("this is not valid CEL: it cannot make a protobuf message")
        entries = map(_message, body[2])
        return Node("{}", nodes(*(part for entry in entries for part in (entry[3][0], entry[4][0]))))

    def _constant(self, constant: _Message, node_id: int) -> Any:
        [(form, [value])] = constant.items()
        if form == _DOUBLE:  # the parser has rounded it, so its digits are taken from where it stands
            digits = numbers.DECIMAL.search(self.text, self.offsets[node_id])
            assert digits
            negative = value >= 2**63  # the sign bit
            return numbers.from_text("-" * negative + digits[0].lstrip("-+"))
        if form == _INT:
            return value - 2**64 if value >= 2**63 else value
        if form == _STRING:
            return value.decode()
        return {_NULL: None, _BOOL: bool(value), _UINT: value, _BYTES: value}[form]

    def _loop(self, loop: _Message, loop_variables: frozenset[str]) -> Node:
        """The parser has expanded a macro into a fold, whose step tells which macro it was."""
        name = loop[1][0].decode()
        items = self.node(loop[2][0], loop_variables)
        step = self.node(loop[6][0], loop_variables | {name})
        if step.kind in ("_&&_", "_||_"):
            return Node("all" if step.kind == "_&&_" else "exists", (items, step.children[1]), f"@{name}")
        test, addition = step.children[:2] if step.kind == "_?_:_" else (Node("literal", value=True), step)
        added = addition.children[1]
        if added.kind == "literal":
            return Node("exists_one", (items, test), f"@{name}")
        return Node("map", (items, test, added.children[0]), f"@{name}")
