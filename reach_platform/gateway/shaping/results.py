"""Applying an action's `result` settings. Every outcome passes through `shape_outcome` before it is stored."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from audit.field_paths import FieldPaths
from audit.redaction import MASK
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.gateway.models import Call
from reach_platform.gateway.shaping.keep import keep
from reach_platform.gateway.shaping.mask import Masker


@dataclass(frozen=True)
class Shaping:
    keep: tuple[str, ...]
    mask: tuple[str, ...]
    detect: tuple[str, ...]
    data_paths: tuple[str, ...]

    def _masked(self, value: Any) -> Any:
        return Masker(self.mask, self.detect)(value) if self.mask or self.detect else value

    def hides(self, name: str) -> bool:
        if name == "*":
            return bool(self.keep or self.mask or self.detect)
        name = name.rpartition(".")[2]
        is_dropped = self.keep and not FieldPaths.by_last_name(self.keep).matches(name)
        return bool(is_dropped) or FieldPaths.by_last_name(self.mask).matches(name)

    def result(self, value: Any) -> Any:
        return self._masked(keep(value, self.keep, data_paths=self.data_paths) if self.keep else value)

    def error(self, error: dict[str, Any]) -> dict[str, Any]:
        message, details = error["message"], dict(error["details"])
        if self.keep and "body" in details:
            details["body"] = keep(details["body"], self.keep, data_paths=self.data_paths)
            # Either may quote the body whole.
            message = re.split(r'\{\s*"', message, maxsplit=1)[0]
            details.pop("message", None)
            if details["body"] != error["details"]["body"]:
                message += " Some fields of details.body are withheld."
        details = {name: self._masked(value) for name, value in details.items()}
        return error | {"message": self._masked(message), "details": details}

    def outcome(self, fields: dict[str, Any]) -> dict[str, Any]:
        steps: dict[str, Any] = {"result": self.result, "headers": self._masked, "error": self.error}
        return fields | {
            name: step(fields[name]) for name, step in steps.items() if fields.get(name) is not None
        }


def shaping_for(action: Action, user: User | None) -> Shaping | None:
    """An action adds to what its probe masks, and its `keep` replaces the probe's. `except_for` lifts its own part."""
    parts = [part for part in (action.probe.result, action.result) if part]
    if user and any("except_for" in part for part in parts):
        theirs = {grants.label(user), *map(grants.label, user.groups.all())}
        parts = [part for part in parts if theirs.isdisjoint(part.get("except_for", ()))]
    if not parts:
        return None
    kept = next((part["keep"] for part in reversed(parts) if part.get("keep")), ())
    mask, detect = (tuple(name for part in parts for name in part.get(key, ())) for key in ("mask", "detect"))
    return Shaping(tuple(kept), mask, detect, action.probe.kind.data_paths)


def shape_outcome(call: Call, fields: dict[str, Any]) -> dict[str, Any]:
    shaping = shaping_for(call.action, call.user)
    return shaping.outcome(fields) if shaping else fields


def params_for_agent(call: Call) -> dict[str, Any]:
    """The gateway works out an undo's parameters from unshaped data, so the agent gets only those that it gave."""
    if not call.undoes:
        return dict(call.params)
    write = call.undoes.action
    sources = [write, *Action.objects.filter(name=(write.snapshot or {}).get("action"))]
    if not any(shaping_for(action, call.user) for action in sources):
        return dict(call.params)
    given = list(call.undoes.params.values())
    return {name: value if value in given else MASK for name, value in call.params.items()}


@lru_cache(maxsize=1024)
def is_shown_masks(agent_id: int, revision: int) -> bool:
    """Whether any of its actions masks. Otherwise `***` is just text, as in Markdown."""
    probes = Probe.objects.filter(agents=agent_id)
    owners = (probes, Action.objects.filter(probe__in=probes))
    return any(rows.filter(result__isnull=False).exists() for rows in owners)
