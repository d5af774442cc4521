"""GraphQL documents: what one asks for, and the one that is sent for a call's parameters."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from graphql import GraphQLError, Visitor, parse, parse_value, print_ast, value_from_ast_untyped, visit
from graphql.language import ast
from graphql.pyutils import Undefined

from agent_reach import ProbeError, exact_json
from probes.kinds.base import invalid
from probes.kinds.http.config import SHAPE

_MOST_TOKENS, _DEEPEST = 20_000, 64
_NAME = re.compile(r"[A-Za-z_]\w*", re.A)


def _parsed(name: str, text: Any) -> ast.DocumentNode:
    try:
        document = parse(text, no_location=True, max_tokens=_MOST_TOKENS) if isinstance(text, str) else None
    except GraphQLError:  # its message would quote the document
        document = None
    except RecursionError:
        raise invalid(name, "The GraphQL document is nested too deeply.") from None
    if document is None or not all(
        isinstance(one, ast.ExecutableDefinitionNode) for one in document.definitions
    ):
        raise invalid(name, f"This is not a valid GraphQL document of at most {_MOST_TOKENS} tokens.")
    return document


def _operations(document: ast.DocumentNode) -> list[ast.OperationDefinitionNode]:
    return [one for one in document.definitions if isinstance(one, ast.OperationDefinitionNode)]


def _only_queries(document: ast.DocumentNode) -> bool:
    return all(one.operation == ast.OperationType.QUERY for one in _operations(document))


def _root_field(name: str, document: ast.DocumentNode) -> ast.FieldNode:
    operations = _operations(document)
    if len(operations) == 1 and operations[0].operation == ast.OperationType.MUTATION:
        match operations[0].selection_set.selections:
            case [ast.FieldNode() as root] if not root.directives:
                return root
    raise invalid(
        name, "Send either only queries, or one mutation with one root field and no directive on it."
    )


@dataclass
class _Aliases(Visitor):
    fields: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__init__()

    def enter_field(self, node: ast.FieldNode, *_: Any) -> None:
        if node.alias and node.alias.value != node.name.value:
            self.fields.append(node.name.value)


def aliased_fields(params: dict[str, Any], *, is_mutation: bool) -> dict[str, str]:
    name, text = (
        (SHAPE, params.get(SHAPE, {}).get("query")) if is_mutation else ("query", params.get("query"))
    )
    found = _Aliases()
    if text is not None:
        visit(_parsed(name, text), found)
    return dict.fromkeys(found.fields, name)


def query_body(params: dict[str, Any]) -> dict[str, Any]:
    document = _parsed("query", params["query"])
    if not _only_queries(document):
        raise invalid("query", "This action only reads, so its document may hold nothing but queries.")
    return params | {"query": print_ast(document)}  # as it was understood here


def _value(node: ast.ValueNode, variables: dict[str, Any], depth: int = 0) -> Any:
    """Undefined for a variable that was not given."""
    if depth > _DEEPEST:
        raise invalid("query", "The GraphQL document is nested too deeply.")
    if isinstance(node, ast.ObjectValueNode):
        return _named_values(node.fields, variables, depth + 1)
    if isinstance(node, ast.ListValueNode):
        items = (_value(item, variables, depth + 1) for item in node.values)
        return [None if item is Undefined else item for item in items]
    if isinstance(node, ast.FloatValueNode):
        return exact_json.number(node.value)
    return value_from_ast_untyped(node, variables)


def _named_values(nodes: Any, variables: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    values = {node.name.value: _value(node.value, variables, depth) for node in nodes}
    if len(values) < len(nodes):
        raise invalid("query", "An argument or a field of an input is given twice.")
    return {name: value for name, value in values.items() if value is not Undefined}


@dataclass
class _Blanker(Visitor):
    """It keeps of a value only what its JSON lacks: whether it is a variable or an enum."""

    variables: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        super().__init__()

    def enter_variable(self, node: ast.VariableNode, *_: Any) -> None:
        self.variables.add(node.name.value)

    def enter_enum_value(self, *_: Any) -> ast.ValueNode:
        return ast.EnumValueNode(value="_")

    def enter_string_value(self, *_: Any) -> ast.ValueNode:
        return ast.NullValueNode()

    enter_int_value = enter_float_value = enter_boolean_value = enter_string_value


def _with_arguments(document: ast.DocumentNode, arguments: list[ast.ArgumentNode]) -> ast.DocumentNode:
    """And without default values, which could stand in for an argument that nobody saw."""
    root, [operation] = _root_field(SHAPE, document), _operations(document)
    changed = replace(
        operation,
        variable_definitions=tuple(
            replace(one, default_value=None) for one in operation.variable_definitions or ()
        ),
        selection_set=ast.SelectionSetNode(selections=(replace(root, arguments=tuple(arguments)),)),
    )
    return replace(
        document, definitions=tuple(changed if one is operation else one for one in document.definitions)
    )


def read_request(body: Any) -> tuple[str | None, dict[str, Any]]:
    """The mutation's name, or None for queries, and the call's parameters."""
    if not isinstance(body, dict) or not isinstance(body.get("variables") or {}, dict):
        raise invalid("query", "Send one object with `query` and `variables`. A batch is not accepted.")
    for name in body.keys() - {"query", "variables", "operationName"}:
        raise invalid(name[:64], f"'{name[:64]}' is not accepted in a GraphQL request.")
    document = _parsed("query", body.get("query"))
    if _only_queries(document):
        return None, {name: value for name, value in body.items() if value is not None}
    root, [operation], blanker = _root_field("query", document), _operations(document), _Blanker()
    defaults = [one for one in operation.variable_definitions or () if one.default_value]
    variables = {
        one.variable.name.value: _value(one.default_value, {}) for one in defaults if one.default_value
    }
    variables |= body.get("variables") or {}
    arguments = _named_values(root.arguments or (), variables)
    document = _with_arguments(document, [visit(argument, blanker) for argument in root.arguments or ()])
    others = {name: value for name, value in variables.items() if name not in blanker.variables}
    return root.name.value, arguments | {SHAPE: {"query": print_ast(document), "variables": others}}


def _node(value: Any, shape: Any, variables: dict[str, Any]) -> ast.ValueNode:
    """It puts a value in its variable, where the shape has one."""
    if isinstance(shape, ast.VariableNode):
        if variables.setdefault(shape.name.value, value) != value:
            raise invalid(SHAPE, "One variable would have two values.")
        return shape
    if isinstance(value, dict):
        fields = _named_nodes(value, getattr(shape, "fields", ()), variables)
        return ast.ObjectValueNode(
            fields=tuple(ast.ObjectFieldNode(name=name, value=node) for name, node in fields)
        )
    if isinstance(value, list):
        shapes = [*getattr(shape, "values", ()), *[None] * len(value)]
        items = (_node(item, like, variables) for item, like in zip(value, shapes, strict=False))
        return ast.ListValueNode(values=tuple(items))
    if not isinstance(value, str):
        return parse_value(exact_json.dumps(value))
    is_enum = isinstance(shape, ast.EnumValueNode)
    is_name = _NAME.fullmatch(value) and value not in ("true", "false", "null")
    return ast.EnumValueNode(value=value) if is_enum and is_name else ast.StringValueNode(value=value)


def _named_nodes(
    values: dict[str, Any], shapes: Any, variables: dict[str, Any]
) -> list[tuple[ast.NameNode, ast.ValueNode]]:
    like = {one.name.value: one.value for one in shapes}
    for name in (name for name in values if not _NAME.fullmatch(name)):
        raise ProbeError(
            f"{name[:64]!r} cannot be a name in GraphQL.", code="invalid_params", details={"params": []}
        )
    nodes = {name: _node(value, like.get(name), variables) for name, value in values.items()}
    # A variable that has no value stays, since a document must use each that it declares.
    unset = {
        name: one for name, one in like.items() if name not in values and isinstance(one, ast.VariableNode)
    }
    for variable in unset.values():
        _node(Undefined, variable, variables)
    return [(ast.NameNode(value=name), node) for name, node in (nodes | unset).items()]


def mutation_body(mutation: str, params: dict[str, Any]) -> dict[str, Any]:
    """Every argument comes from the parameters, whatever the shape holds."""
    shape = params.get(SHAPE) or {"query": f"mutation {{ {mutation} {{ __typename }} }}"}
    document, variables = _parsed(SHAPE, shape.get("query")), dict[str, Any]()
    root = _root_field(SHAPE, document)
    if root.name.value != mutation:
        raise invalid(SHAPE, f"This action sends only the mutation {mutation}.")
    arguments = _named_nodes({n: v for n, v in params.items() if n != SHAPE}, root.arguments or (), variables)
    document = _with_arguments(
        document, [ast.ArgumentNode(name=name, value=node) for name, node in arguments]
    )
    variables = shape.get("variables", {}) | variables
    return {
        "query": print_ast(document),
        "variables": {n: v for n, v in variables.items() if v is not Undefined},
    }
