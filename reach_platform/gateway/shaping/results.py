"""Applying an action's `result` settings. Every outcome passes through `shape_outcome` before it is stored."""

import re
from dataclasses import dataclass, replace
from typing import Any

from audit.field_paths import FieldPaths
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call
from reach_platform.gateway.shaping.data import (
    WITHHELD,
    Unshapeable,
    field_outside_json,
    require_maskable,
    shape_data,
)
from reach_platform.gateway.shaping.keep import keep, kept_tree
from reach_platform.gateway.shaping.mask import Masker

_FIELDS_BEGIN = re.compile(r"""[{\[]\s*+["'{\[]|"[^"\n]*+"\s*+:|<[\w?!]""")
_SOME_WITHHELD = " Some fields of the answer are withheld."
_UNSHAPEABLE = Problem(
    Code.UPSTREAM_ERROR,
    "The answer is withheld. Some of its fields must be hidden, and that is possible only in whole JSON. "
    "Tell the user to ask an administrator about this action's `result` setting.",
    {"reason": "unshapeable"},
)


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
        is_dropped = self.keep and not FieldPaths(one.rpartition(".")[2] for one in self.keep).matches(name)
        return bool(is_dropped) or FieldPaths.by_last_name(self.mask).matches(name)

    def result(self, value: Any) -> Any:
        """What a model gets of it: the shaped result, or the reason why there is none."""
        shaped = self.outcome({"result": value})
        return shaped.get("error") or shaped["result"]

    def _kept(self, data: Any) -> Any:
        """Raises Unshapeable."""
        if self.keep:
            return keep(data, kept_tree(self.keep, self.data_paths))
        require_maskable(data, self.mask)
        return data

    def selected(self, result: Any) -> Any:
        """Before masking. A part that cannot be shaped is withheld. Raises Unshapeable if no other is left."""
        withheld = list[bool]()

        def shape(data: Any) -> Any:
            try:
                data = self._kept(data)
            except Unshapeable:
                data = WITHHELD
            withheld.append(data == WITHHELD)
            return data

        result = shape_data(result, self.data_paths, shape)
        if withheld and all(withheld):
            raise Unshapeable
        return result

    def _in_error(self, data: Any) -> Any:
        """A reason in plain words stays, or nobody could correct the call."""
        try:
            return self._kept(data)
        except Unshapeable:
            is_plain = self.keep and isinstance(data, str) and self._before_fields(data) == data
            return data if is_plain else WITHHELD

    def _before_fields(self, text: str) -> str:
        text = _FIELDS_BEGIN.split(text, maxsplit=1)[0] if self.keep else text
        return field_outside_json(self.mask).split(text, maxsplit=1)[0]

    def error(self, error: dict[str, Any]) -> dict[str, Any]:
        """Twice, since masking can turn text into JSON, and cutting can leave a value that is then detected."""
        return self._error(self._error(error))

    def _error(self, error: dict[str, Any]) -> dict[str, Any]:
        message, details = error["message"], dict(error["details"])
        if "body" in details:
            details["body"] = shape_data(details["body"], self.data_paths, self._in_error)
            # Either message may quote the body whole.
            message = self._before_fields(message)
            if "message" in details:
                details["message"] = self._before_fields(str(details["message"]))
            if details["body"] != error["details"]["body"]:
                message = message.removesuffix(_SOME_WITHHELD) + _SOME_WITHHELD
        details = {name: self._masked(value) for name, value in details.items()}
        return error | {"message": self._masked(message), "details": details}

    def outcome(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Shaping it again changes nothing."""
        try:
            if fields.get("result") is not None:
                fields = fields | {"result": self.selected(fields["result"])}
        except Unshapeable:
            fields = fields | {"result": None, "error": _UNSHAPEABLE.as_json()}
        steps: dict[str, Any] = {"result": self._masked, "headers": self._masked, "error": self.error}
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


def failed_if_unshapeable(call: Call, outcome: Outcome) -> Outcome:
    """As with an answer that is too large: a read has failed, and a write has `completed`."""
    if outcome.error or not (shaping := shaping_for(call.action, call.user)):
        return outcome
    try:
        shaping.selected(outcome.result)
    except Unshapeable:
        error = replace(_UNSHAPEABLE, details=_UNSHAPEABLE.details | {"completed": True})
        return replace(outcome, result=None, error=error.as_json(), callers_fault=True)
    return outcome
