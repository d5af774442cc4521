"""The source of each value of a call, and which values hold it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from probes.models import Action
from reach_platform.gateway.models import Call
from reach_platform.gateway.sources import addresses, numbers
from reach_platform.gateway.sources.checked import Checked, addresses_of
from reach_platform.gateway.sources.conversation import Conversation, Origin, Source
from reach_platform.gateway.sources.matching import comparable, fields_of

MOST_VALUES = 1000  # of one call. Any further value has no source.
MOST_HELD = 100
_SAFE = ("user", "trusted")


@dataclass(frozen=True)
class Provenance:
    sources: dict[str, list[str]] = field(default_factory=dict)  # by parameter
    held_for: list[dict[str, Any]] = field(default_factory=list)  # as the API gives it
    is_unexpected: bool = False  # a write that the user's request does not need

    @property
    def held_params(self) -> list[str]:
        return list(dict.fromkeys(held["param"] for held in self.held_for))

    @classmethod
    def of_stored(cls, call: Call) -> "Provenance":
        """As it was when the call was asked. What an approver has typed since is a person's own."""
        context, asked = call.context or {}, call.asked_params or call.params
        edited = {name for name, value in call.params.items() if asked.get(name) != value}
        held = [
            one
            for one in call.held_for or ()
            if one["param"] not in edited or str(one["value"]) in str(call.params[one["param"]])
        ]
        typed = {name: ["user"] for name in edited - {one["param"] for one in held}}
        return cls(context.get("sources", {}) | typed, held, context.get("is_unexpected", False))


def _supplied(schema: Any) -> Iterator[Any]:
    """The values that a schema itself names, at any depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from _supplied(item)
    elif isinstance(schema, dict):
        yield from fields_of([schema.get(key) for key in ("enum", "default", "const")], with_names=False)
        inner = [schema.get(key) for key in ("items", "anyOf", "oneOf", "allOf")]
        yield from _supplied(
            [*inner, *schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        )


@dataclass
class Tracer:
    conversation: Conversation
    action: Action
    labels: Collection[str]  # that the session has seen
    approved: Collection[str] = ()  # values that a person has let through, in the call that makes this one
    _found: dict[Checked, Origin] = field(default_factory=dict)

    def origin_of(self, checked: Checked) -> Origin:
        if checked not in self._found and len(self._found) < MOST_VALUES:
            self._found[checked] = self._search(*checked)
        return self._found.get(checked, Origin("none"))

    def _search(self, param: str, value: Any) -> Origin:
        # An attacker can be a mail's sender, so such fields do not vouch for where private data goes.
        trusts_fields = not ("private" in self.labels and "external" in self.action.risks)
        origin = self.conversation.origin_of(value, action=self.action.name, trusts_fields=trusts_fields)
        if origin.source == "user" or comparable(value) in self.approved or self._was_said(value):
            return Origin("user")
        schema = self.action.parameters
        own = [schema["properties"].get(param), {"$defs": schema.get("$defs", {})}]
        return Origin("trusted") if comparable(value) in map(comparable, _supplied(own)) else origin

    def _was_said(self, value: Any) -> bool:
        """A number may be said as 1,200 or as twelve hundred."""
        return not isinstance(value, str) and any(
            Decimal(str(value)) in numbers.heard(words) for _, words in self.conversation.words
        )

    def held_for(self, values: list[Checked]) -> list[dict[str, Any]]:
        origins = ((checked, self.origin_of(checked)) for checked in values)
        return [
            {"param": param, "value": value, "source": source, "call": call and str(call)}
            for (param, value), (source, call) in origins
            if source not in _SAFE
        ][:MOST_HELD]

    def sources_of(self, param: str, value: Any) -> list[str]:
        values = [*fields_of(value, with_names=False), *addresses_of(self.action, value)]
        return sorted({self.origin_of(Checked(param, one)).source for one in values if str(one).strip()})


def kept_sources(conversation: Conversation, text: str) -> dict[str, Source]:
    """For a memory: those of its words and addresses that have a source."""
    values = {text, *addresses.addresses_in(text), *(word.strip(".,;:!?()'\"") for word in text.split())} - {
        ""
    }
    found: dict[str, Source] = {
        comparable(value): conversation.origin_of(value, trusts_fields=False).source for value in values
    }
    return {value: source for value, source in found.items() if source in _SAFE}
