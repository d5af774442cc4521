"""Tracing a call's values to the user's words, the session, or the user's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from django.utils import timezone, translation
from django.utils.translation import gettext as _

from audit.field_paths import FieldPaths
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.grounding import numbers
from reach_platform.gateway.grounding.evidence import Evidence, Value, values_to_ground
from reach_platform.gateway.memory import memories
from reach_platform.gateway.models import Call, Note, Status

_RESULTS_READ = 30
_MOST_TRACED = 100


@dataclass(frozen=True)
class Origins:
    invented: list[str]
    remembered: list[str]


def trace(action: Action, params: dict[str, Any], *, words: str, user: User, session_id: UUID) -> Origins:
    """The session is read only for what the words leave open."""
    now = timezone.now().astimezone(user.zone)
    known = Evidence(now).hear(words)
    values = values_to_ground(action.parameters, FieldPaths(action.computed or ()).remove_from(params))
    left = known.unexplained(values)
    recalled = memories.recalled_for(user, session_id, action=action, words=words)
    if left or recalled:
        kept = Evidence(now)
        for note in Note.objects.filter(session=session_id).values_list("value", flat=True):
            kept.hear(note) if isinstance(note, str) else kept.see(note)
        earlier = Call.objects.filter(session_id=session_id, status=Status.SUCCEEDED)
        for result in earlier.values_list("result", flat=True)[: _RESULTS_READ if left else 0]:
            kept.see(result)
        left, known.text = _left(left, kept), known.text + kept.text

    from_memory = Evidence(now)
    for memory in recalled:
        from_memory.see(memory.params) if memory.action_name else from_memory.hear(memory.text)
    invented = {value.param for value in (*_left(left, from_memory), *known.misused(values))}
    remembered = {value.param for value in left} | {
        name
        for name, value in params.items()
        if isinstance(value, str) and _only_in(from_memory, known, numbers.plain(value).strip())
    }
    return Origins([n for n in params if n in invented], [n for n in params if n in remembered - invented])


def origins_of(call: Call) -> list[tuple[Value, Literal["words", "result", "agent"]]]:
    """Where each number and date of a stored call came from, for its approvers."""
    asked = call.created_at.astimezone(call.user.zone)
    words, results = Evidence(asked).hear(call.utterance), Evidence(asked)
    earlier = Call.objects.filter(session_id=call.session_id, status=Status.SUCCEEDED, updated_at__lte=asked)
    for result in earlier.values_list("result", flat=True)[:_RESULTS_READ]:
        results.see(result)
    return [
        (
            value,
            "words"
            if words.accounts_for(value.value, value.label)
            else "result"
            if results.accounts_for(value.value, value.label)
            else "agent",
        )
        for value in values_to_ground(call.action.parameters, call.asked_params or call.params)[:_MOST_TRACED]
    ]


def _left(values: list[Value], known: Evidence) -> list[Value]:
    return [value for value in values if not known.accounts_for(value.value, value.label)]


def _only_in(memory: Evidence, known: Evidence, text: str) -> bool:
    return bool(text) and text in memory.text and text not in known.text


def question_about(action: Action, names: Sequence[str], *, words: str, user: User) -> str:
    properties = action.parameters.get("properties", {})
    schemas: dict[str, Any] = {
        name: properties[name] if isinstance(properties.get(name), dict) else {} for name in names
    }
    labels = [
        str(schema.get("title") or schema.get("description") or name.replace("_", " "))
        .partition(". ")[0]
        .rstrip(".。")[:80]
        for name, schema in schemas.items()
    ]
    with translation.override(user.language_for(words)):
        return _("Could you tell me: %s?") % _("; ").join(labels)


def clarification(action: Action, names: list[str], *, words: str, user: User) -> Problem:
    question = question_about(action, names, words=words, user=user)
    return Problem(
        Code.NEEDS_CLARIFICATION,
        f"Nothing ran: the user did not give the value of {', '.join(names)}. Do not guess. "
        f"Ask them, and call again with their answer added to the utterance: {question}",
        {"params": names, "question": question},
    )
