"""The three-way merge of what the manifest said last time, what it says now, and what is stored."""

from dataclasses import dataclass

from reach_platform.gateway.config.diff import SETS, State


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
            state[key] = have
        if state[key] != want:
            kept.append(key)
    return Merged(state, stored, kept)
