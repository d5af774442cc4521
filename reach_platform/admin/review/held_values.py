"""The values for which a call waits, each with the passage of untrusted text that it stands in."""

from typing import Any

from django.utils.translation import gettext as _

from audit.timeline import shown
from reach_platform.gateway.access.stored_results import outcomes_today
from reach_platform.gateway.models import Call
from reach_platform.gateway.sources import addresses
from reach_platform.gateway.sources.conversation import text_of
from reach_platform.gateway.sources.matching import comparable, lowered, place_in, spellings

_AROUND = 200


def _passage(text: str, value: Any) -> list[str]:
    """What stands before it, the value as it is written there, and what follows."""
    for form in spellings(comparable(value)):
        if (start := place_in(lowered(text), form)) is not None:
            end = start + len(form)
            return [
                *map(
                    shown, (text[max(start - _AROUND, 0) : start], text[start:end], text[end : end + _AROUND])
                )
            ]
    return []


def _sentence(value: Any, read: Call | None) -> str:
    is_address = addresses.addresses_in(str(value)) == [value]
    if read is None:
        return _(
            "The user did not give this, and it is in no trusted result. Nobody knows where the agent got it."
        )
    if is_address:
        return _("This address appears only in text that the agent read, and that outsiders can write.")
    return _("This value appears only in text that the agent read, and that outsiders can write.")


def held_rows(call: Call) -> list[dict[str, Any]]:
    held = call.held_for or []
    reads = list(Call.objects.filter(pk__in={one["call"] for one in held} - {None}))
    answers = zip(reads, outcomes_today(reads), strict=True)
    texts = {
        str(read.pk): (read, text_of(read.redactor(list((answer or {}).values()))))
        for read, answer in answers
    }
    rows = []
    for one in held:
        read, text = texts.get(one["call"], (None, ""))
        rows.append(
            {
                "param": shown(one["param"]),
                "value": shown(one["value"]),
                "sentence": _sentence(one["value"], read),
                "read": read and (read.action.title or read.action_name),
                "passage": _passage(text, one["value"]),
            }
        )
    return rows
