"""What a rule's expression reads, and the program that it stands for. Both come from its syntax tree."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

from probes.cel import syntax
from probes.cel.errors import ExpressionError
from probes.cel.program import UNKNOWN, Program, compile_tree
from probes.cel.syntax import Node

Path = tuple[str, ...]
_NAME_FIELDS = {"user": "name", "agent": "id", "action": "name"}


@lru_cache(maxsize=1024)
def tree_of(expression: str) -> Node:
    """Raises ExpressionError."""
    return _with_names(syntax.parse(expression))


def _with_names(node: Node) -> Node:
    """`action == "x"` means its name. As written, it would compare an object and never be true."""
    if node.kind == "name" and node.value in _NAME_FIELDS:
        return Node("field", (node,), _NAME_FIELDS[node.value])
    children = [_with_names(child) for child in node.children]
    if node.kind in ("field", "has", "_[_]") and node.children[0].kind == "name":
        children[0] = node.children[0]
    return replace(node, children=tuple(children))


def _readable_tree(expression: str) -> Node:
    """An invalid expression reads nothing. Validating or running it gives the error."""
    try:
        return tree_of(expression)
    except ExpressionError:
        return UNKNOWN


def _fields(path: syntax.Path) -> Path:
    """Up to the first index into a list."""
    return tuple(map(str, takewhile(lambda step: isinstance(step, str), path)))


@lru_cache(maxsize=1024)
def fields_in(expression: str) -> list[tuple[bool, Path]]:
    """Each path that it reads, and whether that is inside has()."""
    uses = _readable_tree(expression).uses()
    return [(node.kind == "has", _fields(path)) for node, path in uses if not str(path[0]).startswith("@")]


def _overlaps(path: Path, names: tuple[str, ...]) -> bool:
    others = (tuple(name.split(".")) for name in names)
    return any(path[: len(other)] == other[: len(path)] for other in others)


@lru_cache(maxsize=4096)
def reads(expression: str, *names: str) -> bool:
    """Whether it reads any of these variables or dotted paths, or something that holds one."""
    return any(_overlaps(path, names) for _, path in fields_in(expression))


@lru_cache(maxsize=4096)
def runnable(expression: str, unknown: tuple[str, ...] = ()) -> Program:
    """`unknown` names variables and dotted paths that have no value. Raises ExpressionError."""

    def hide(node: Node) -> Node:
        if path := node.path:
            return UNKNOWN if _overlaps(_fields(path), unknown) else node
        return replace(node, children=tuple(map(hide, node.children)))

    return compile_tree(hide(tree_of(expression)))


def memberships_in(expression: str) -> Iterator[tuple[str, Path]]:
    """Each fixed text that it looks for, and where: ("a", ("user", "groups")) for `"a" in user.groups`."""
    for node in _readable_tree(expression).walk():
        if node.kind == "@in" and (path := node.children[1].path):
            wanted = node.children[0]
            if wanted.kind == "literal" and isinstance(wanted.value, str):
                yield wanted.value, _fields(path)
        elif node.kind == "exists" and (path := node.children[0].path):
            yield from ((text, _fields(path)) for text in _texts_for(node.value, node.children[1]))


def _texts_for(variable: str, test: Node) -> set[str]:
    matches_item = test.kind in ("@in", "_==_") and test.children[0].path == (variable,)
    return _texts(test.children[1]) if matches_item else set()


def _texts(tree: Node) -> set[str]:
    return {node.value for node in tree.walk() if node.kind == "literal" and isinstance(node.value, str)}


def names_quoted_in(expression: str) -> set[str]:
    return _texts(_readable_tree(expression))
