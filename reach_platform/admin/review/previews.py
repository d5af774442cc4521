"""A preview or a snapshot, shaped for a page."""

from typing import Any

from django.utils.translation import gettext as _

from approvals.models import Approval
from audit import snapshots
from audit.models import Snapshot
from audit.redaction import MASK
from audit.timeline import shown
from reach_platform.accounts.models import User
from reach_platform.admin.review.file_diff import FileDiff, file_diff
from reach_platform.gateway.access.stored_results import may_read_whole
from reach_platform.gateway.models import Call, Preview, Status
from reach_platform.gateway.outbound.snapshots import BUILT_IN
from reach_platform.gateway.policy import teams
from reach_platform.gateway.undo import availability

_LONGEST_OLD_PREVIEW = 100_000  # a stored preview without `before` had its text cut here


def _may_see(user: User, call: Call, source: str) -> bool:
    """The gateway reads these on its own authority, so they may hold more than their requester may read."""
    if user.sees_everything:
        return True
    if user != call.user:
        return teams.manages(user, call.probe) or Approval.objects.concerning(user).filter(call=call).exists()
    return requester_may_see(call, source)


def requester_may_see(call: Call, source: str) -> bool:
    if source == BUILT_IN:
        return call.probe.type == "browser"  # their own page
    return may_read_whole(call, source)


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


def _picture(data: Any, source: str) -> str | None:
    return data.get("screenshot") if source == BUILT_IN and isinstance(data, dict) else None


def _change_rows(changes: list[snapshots.Change] | None) -> list[tuple[str, str, str]]:
    return [(shown(c.path), c.text_of(c.before), c.text_of(c.after)) for c in changes or []]


def changes_by(write: Call) -> list[tuple[str, str, str]]:
    return _change_rows(snapshots.changes_of(str(write.id)))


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
    is_file = before.source == BUILT_IN and call.probe.type == "filesystem"
    return {
        "changes": _change_rows(compared),
        "compared": compared is not None,
        "sides": sides,
        "is_file": is_file,
        "diff": _written(call, before.data, after.data) if is_file and compared and after else None,
    }


def _written(call: Call, before: dict[str, Any], after: dict[str, Any]) -> FileDiff | None:
    """A snapshot has no text of a long file, but the preview of a write that waited has."""
    if all("text" in state or not state["exists"] for state in (before, after)):
        return file_diff(before.get("text", ""), after.get("text", ""))
    data = Preview.objects.filter(call=call).values_list("data", flat=True).first()
    if call.status != Status.SUCCEEDED or not data or data["state"] != before:
        return None
    text = data.get("before", {}).get("text")
    return None if text is None else file_diff(text, data["text"])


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
        "rows": rows,
        "too_many": state["truncated"],
        "more": state.get("more"),
    }
    return {"table": table | {"deleted": bool(rows and not later), "unpredicted": after is None}}


def _file(data: dict[str, Any]) -> dict[str, Any]:
    state = data["state"]
    before = data.get("before", state).get("text")
    diff = file_diff(before or "", data["text"])
    is_comparable = MASK not in (before, data["text"]) and not data.get("restores_bytes")
    return {
        "diff": diff,
        "lost": diff.lost if is_comparable else 0,
        "is_file": True,
        "new_file": not state["exists"],
        "deletes": data.get("deletes"),
        "unreadable": state["exists"] and before is None,
        "restores_bytes": data.get("restores_bytes"),
        "cut": "before" not in data and len(data["text"]) >= _LONGEST_OLD_PREVIEW,
    }


def _pushed(view: dict[str, Any]) -> dict[str, Any]:
    kinds = {"create": _("new"), "advance": _("moves ahead"), "force": _("forced"), "delete": _("deleted")}
    commits = {
        side: [
            {name: shown(text) if isinstance(text, str) else text for name, text in one.items()}
            for one in view[side]
        ]
        for side in ("commits", "lost")
    }
    classes = {"+": "added", "-": "removed", "d": "file"}
    lines = (
        [(classes.get(line[:1], ""), shown(line)) for line in view["diff"].split("\n")]
        if view["diff"]
        else []
    )
    return view | commits | {"ref": shown(view["ref"]), "label": kinds[view["kind"]], "lines": lines}


def preview_for(user: User, call: Call) -> dict[str, Any] | None:
    preview = Preview.objects.filter(call=call).first()
    if preview is None or not _may_see(user, call, preview.source):
        return None
    later_writes = Call.objects.filter(
        status__in=(Status.SUCCEEDED, Status.UNKNOWN), updated_at__gt=preview.taken_at, resource=call.resource
    )
    return {"taken_at": preview.taken_at, "outdated": bool(call.resource) and later_writes.exists()} | shaped(
        preview
    )


def shaped(preview: Preview) -> dict[str, Any]:
    found = {"drift": [tuple(change.values()) for change in preview.changes or ()]}
    if preview.error:
        return found | {"error": shown(preview.error["message"])}
    data, state = preview.data, preview.data["state"]
    if picture := _picture(state, preview.source):
        return found | {"picture": picture, "url": shown(state["url"])}
    if "pushed" in data:
        return found | {"pushed": [_pushed(view) for view in data["pushed"]]}
    if preview.source == BUILT_IN:
        return found | (_rows(state, data.get("after")) if "rows" in state else _file(data))
    fields = state.items() if isinstance(state, dict) else [("", state)]
    return found | {"state": [(shown(name), shown(value, indent=2)) for name, value in fields]}
