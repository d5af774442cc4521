"""Keeping only the listed paths of a target's data."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from agent_reach import binary, exact_json
from audit.field_paths import parse_document, steps_of
from audit.redaction import MASK
from reach_platform.gateway.shaping.data import Tree, Unshapeable, tree_of
from reach_platform.gateway.shaping.mask import is_masked

_HOLDS_JSON = re.compile(r'"\s*+:|^[ \t]*+"[^\n]*",?[ \t\r]*+$', re.M)


def kept_tree(paths: Iterable[str], data_paths: Iterable[str]) -> Tree:
    """A path starts at the target's data, and may also be written from the top, as `rows.id`."""
    wrappers = [steps_of(path) for path in data_paths]
    wanted = [steps_of(path) for path in paths]
    wanted += [steps[len(w) :] for steps in wanted for w in wrappers if steps[: len(w)] == w and steps != w]
    return tree_of(wanted)


def keep(data: Any, tree: Tree) -> Any:
    """Raises Unshapeable where the data has no named fields to choose from."""
    if isinstance(data, str) and data.strip() and not is_masked(data):
        return exact_json.dumps(keep(_document_in(data), tree))
    if isinstance(data, list):
        if any(isinstance(item, int | float | Decimal) for item in data):
            raise Unshapeable
        return [keep(item, tree) for item in data]
    if binary.is_encoded(data) and "base64" not in tree:
        raise Unshapeable
    return _select(data, tree) if isinstance(data, dict) else data


def _select(value: Any, tree: Tree | None) -> Any:
    if tree is None or value is None:
        return value
    if isinstance(value, dict):
        return {
            key: _select(item, tree[key.casefold()]) for key, item in value.items() if key.casefold() in tree
        }
    if isinstance(value, list):
        return [_select(item, tree) for item in value]
    if isinstance(value, str) and (document := parse_document(value)) is not None:
        return exact_json.dumps(_select(document, tree))
    return MASK


def _document_in(text: str) -> Any:
    """The JSON that this text is, or that stands in it between sentences."""
    if (document := parse_document(text)) is not None:
        return document
    start, end = len(re.split(r"[\[{]", text, maxsplit=1)[0]), max(text.rfind("}"), text.rfind("]")) + 1
    document = parse_document(text[start:end])
    # In a piece of a larger document, the paths cannot be told.
    if not document or _HOLDS_JSON.search(text[:start] + text[end:]):
        raise Unshapeable
    return document
