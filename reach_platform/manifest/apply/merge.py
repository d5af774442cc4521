"""The three-way merge of what the manifest said last time, what it says now, and what is stored."""

from dataclasses import dataclass
from typing import Any

from reach_platform.gateway.config.diff import CONFIG, SETS, State

# These merge one item at a time, or an admin's edit of one rule or mask would hold back every later one.
_LISTS = {"rules", "sensitive_windows", "sensitive", "risk", "labels", "denied_tables", "masked_columns"}
_LISTS |= {"mask", "detect", "except_for", "needs_source", "shared_with"}
# Lists that allow everything when they are missing or empty.
_LIMITS = {"allowed_tables", "allowed_schemas", "allowed_paths", "allowed_hosts", "trusted_networks", "keep"}


@dataclass(frozen=True)
class Merged:
    state: State
    stored: State
    kept: list[str]  # keys where an edit made in the admin stands against the manifest


def merge(*, applied: State, wanted: State, stored: State, force: bool) -> Merged:
    state, kept = {}, []
    for key in wanted | stored:
        was, want, have = applied.get(key), wanted.get(key), stored.get(key)
        # A key that a later release added is blank in the row and missing from `applied`. No admin set that.
        if force or have in (want, was) or (key not in applied and have in ("", [])):
            state[key] = want
        elif key in SETS and None not in (want, have):
            # A name that the manifest drops must go, even where an admin has added another.
            dropped, added = set(was or ()) - set(want or ()), set(want or ()) - set(was or ())
            state[key] = sorted(set(have or ()) - dropped | added)
        else:
            state[key] = _with_both_edits(key.removeprefix(CONFIG), was, want, have)
        if state[key] != want:
            kept.append(key)
    return Merged(state, stored, kept)


def _with_both_edits(key: str, was: Any, want: Any, have: Any) -> Any:
    """Where the two cannot be combined, the admin's stands."""
    if have == was:
        return want
    if want == was:
        return have
    if key in _LISTS and False not in (want, have):
        return _merged_items(was or [], want or [], have or [])
    if key in _LIMITS and was and want and have:
        return _merged_items(was, want, have) or have
    if key == "result" and want and have:
        return _merged_keys(was or {}, want, have) or have
    if key in ("row_filters", "writable"):
        return _merged_keys(was or {}, want or {}, have or {}, inner="filter")
    return have


def _merged_keys(was: State, want: State, have: State, *, inner: str = "") -> State:
    """`inner` names the values where the keys are the user's own, and could be mistaken for settings."""
    values = {
        key: _with_both_edits(inner or key, was.get(key), want.get(key), have.get(key)) for key in want | have
    }
    return {key: value for key, value in values.items() if value is not None}


def _merged_items(*lists: list[Any]) -> list[Any]:
    def identity(item: Any) -> str:
        return repr(item.get("id") or sorted(item.items()) if isinstance(item, dict) else item)

    return list(_merged_keys(*({identity(item): item for item in items} for items in lists)).values())
