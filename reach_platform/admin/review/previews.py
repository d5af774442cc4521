"""A preview or a snapshot, shaped for a page."""

import difflib
from typing import Any

from django.utils.translation import gettext as _

from approvals.models import Approval
from audit import snapshots
from audit.models import Snapshot
from audit.timeline import shown
from reach_platform.accounts.models import User
from reach_platform.gateway.models import Call, Preview, Status
from reach_platform.gateway.outbound.snapshots import BUILT_IN
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.undo import availability

_MOST_SHOWN = 200


def _may_see(user: User, call: Call, source: str) -> bool:
    """The gateway reads these on its own authority, so they may hold more than their requester may read."""
    if user.sees_everything:
        return True
    if user != call.user:
        return Approval.objects.concerning(user).filter(call=call).exists()
    if source == BUILT_IN:
        return call.probe.type == "browser"  # their own page
    resolved = catalogue.find(call.agent, user, source)
    return bool(resolved and resolved.granted)


def rules_for(user: User, call: Call) -> list[dict[str, Any]]:
    """A fact may hold more than its requester may read, so their values are for approvers and admins."""
    matches = (call.context or {}).get("rules", [])
    if user.sees_everything or user != call.user:
        return list(matches)
    return [
        match
        | {
            "error": "",
            "values": {p: v for p, v in match["values"].items() if not p.startswith(("facts", "total"))},
        }
        for match in matches
        if not match["watch"]
    ]


def undo_for(user: User, call: Call) -> dict[str, Any] | None:
    """Whether a write can be undone. For an undo, what the write that it undoes had changed."""
    if not call.write:
        return None
    if call.undoes:
        return {"original": call.undoes, "snapshot": snapshot_for(user, call.undoes, on_behalf_of=call)}
    blocker = availability.blocker_of(call)
    unchecked = bool(call.action.undo) and not call.action.has_snapshot
    return {"why_not": blocker and availability.REASONS[blocker], "unchecked": unchecked}


def _changes(found: list[snapshots.Change]) -> dict[str, Any]:
    rows = [(shown(c.path), c.text_of(c.before), c.text_of(c.after)) for c in found[:_MOST_SHOWN]]
    return {"changes": rows, "more": max(len(found) - _MOST_SHOWN, 0)}


def _picture(data: Any, source: str) -> str | None:
    return data.get("screenshot") if source == BUILT_IN and isinstance(data, dict) else None


def snapshot_for(user: User, call: Call, *, on_behalf_of: Call | None = None) -> dict[str, Any] | None:
    """`on_behalf_of` is an undo of it, whose approvers may see this too."""
    versions = snapshots.versions(str(call.id))
    before, after = versions.get(Snapshot.Stage.BEFORE), versions.get(Snapshot.Stage.AFTER)
    if before is None or not _may_see(user, on_behalf_of or call, before.source):
        return None
    compared = snapshots.changes_of(str(call.id))
    sides = [
        {
            "label": label,
            "picture": _picture(version.data, version.source),
            "text": shown(version.error["message"] if version.error else version.data, indent=2),
        }
        for label, version in ((_("Before"), before), (_("After"), after))
        if version
    ]
    return _changes(compared or []) | {"compared": compared is not None, "sides": sides}


def _rows(state: dict[str, Any], after: dict[str, Any] | None) -> dict[str, Any]:
    if after and after["rows"] and not state["rows"]:  # an undo that puts deleted rows back
        return {"table": _rows(after, after)["table"] | {"inserted": True}}
    later = after["rows"] if after else state["rows"]
    pairs = list(zip(state["rows"], later or [None] * len(state["rows"]), strict=False))
    changed = [
        name for name in state["columns"] if any(new and new.get(name) != row[name] for row, new in pairs)
    ]
    # What changes comes right after the key, so that a phone shows it without scrolling.
    columns = list(dict.fromkeys([*state["columns"][:1], *changed, *state["columns"]]))
    rows = [
        [
            (shown(row[name]), shown(new[name]) if new and new.get(name) != row[name] else None)
            for name in columns
        ]
        for row, new in pairs
    ]
    table = {
        "columns": columns,
        "rows": rows[:_MOST_SHOWN],
        "too_many": state["truncated"],
        "more": state.get("more"),
    }
    return {"table": table | {"deleted": bool(rows and not later), "unpredicted": after is None}}


def _diff(state: dict[str, Any], text: str) -> dict[str, Any]:
    old = state.get("text", "").splitlines()
    lines = list(difflib.unified_diff(old, text.splitlines(), lineterm=""))[2:]
    marked = [
        ({"+": "new", "-": "old"}.get(line[0], "quiet"), shown(line)) for line in lines[: 5 * _MOST_SHOWN]
    ]
    return {
        "diff": marked,
        "is_file": True,
        "new_file": not state["exists"],
        "unreadable": state["exists"] and "text" not in state,
    }


def preview_for(user: User, call: Call) -> dict[str, Any] | None:
    preview = Preview.objects.filter(call=call).first()
    if preview is None or not _may_see(user, call, preview.source):
        return None
    later_writes = Call.objects.filter(
        status__in=(Status.SUCCEEDED, Status.UNKNOWN), updated_at__gt=preview.taken_at, resource=call.resource
    )
    found = {
        "taken_at": preview.taken_at,
        "outdated": bool(call.resource) and later_writes.exists(),
        "drift": [tuple(change.values()) for change in preview.changes or ()],
    }
    if preview.error:
        return found | {"error": shown(preview.error["message"])}
    data, state = preview.data, preview.data["state"]
    if picture := _picture(state, preview.source):
        return found | {"picture": picture, "url": shown(state["url"])}
    if preview.source == BUILT_IN:
        return found | (
            _rows(state, data.get("after"))
            if "rows" in state
            else _diff(state, data["text"]) | {"deletes": data.get("deletes")}
        )
    fields = state.items() if isinstance(state, dict) else [("", state)]
    return found | {
        "state": [(shown(name), shown(value, indent=2)[:4000]) for name, value in fields][:_MOST_SHOWN]
    }
