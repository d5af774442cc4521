"""Keeping only the listed paths of a result."""

import re
from collections.abc import Iterable
from typing import Any

from agent_reach import exact_json
from audit.field_paths import parse_document, steps_of
from audit.redaction import MASK

Tree = dict[str, Any]  # None as a value means all that is below that key
_HOLDS_JSON = re.compile(r'"\s*:|^\s*"[^\n]*",?\s*$', re.M)


def _tree(paths: Iterable[list[str]]) -> Tree:
    tree: Tree = {}
    for *parents, name in sorted(paths, key=len, reverse=True):  # so that `orders` wins over `orders.id`
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = None
    return tree


def keep(value: Any, paths: Iterable[str], *, data_paths: Iterable[str] = ()) -> Any:
    """`data_paths` are where a probe type puts the target's data. Paths start there, and the rest is left."""
    wrappers = [steps_of(path) for path in data_paths]
    wanted = [steps_of(path) for path in paths]
    wanted += [steps[len(w) :] for steps in wanted for w in wrappers if steps[: len(w)] == w and steps != w]
    return _within(value, _tree(wrappers) or None, _tree(wanted))


def _within(value: Any, wrapper: Tree | None, tree: Tree) -> Any:
    if wrapper is None:
        return _select(value, tree, at_top=True)
    if isinstance(value, list):
        return [_within(item, wrapper, tree) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _within(item, wrapper[key.casefold()], tree) if key.casefold() in wrapper else item
        for key, item in value.items()
    }


def _select(value: Any, tree: Tree | None, *, at_top: bool = False) -> Any:
    if tree is None or value is None:
        return value
    if isinstance(value, dict):
        return {
            key: _select(item, tree[key.casefold()]) for key, item in value.items() if key.casefold() in tree
        }
    if isinstance(value, list):
        return [_select(item, tree, at_top=at_top) for item in value]
    if isinstance(value, str) and (document := parse_document(value)) is not None:
        return exact_json.dumps(_select(document, tree, at_top=at_top))
    return _in_text(value, tree) if at_top and isinstance(value, str) else value if at_top else MASK


def _in_text(text: str, tree: Tree) -> str:
    """Plain text has no fields to choose from. A piece of JSON has, but their paths cannot be told."""
    start, end = len(re.split(r"[\[{]", text, maxsplit=1)[0]), max(text.rfind("}"), text.rfind("]")) + 1
    document = parse_document(text[start:end])
    if _HOLDS_JSON.search(text if document is None else text[:start] + text[end:]):
        return MASK
    return (
        text
        if document is None
        else text[:start] + exact_json.dumps(_select(document, tree, at_top=True)) + text[end:]
    )
