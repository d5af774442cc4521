"""Grounding: whether a call's numbers and dates have a source, however they were written there."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from django.utils import timezone, translation
from django.utils.translation import gettext as _

from audit.field_paths import FieldPaths
from probes.models import Action
from reach_platform.accounts.models import Session, User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.memory import memories
from reach_platform.gateway.models import Call, Note
from reach_platform.gateway.sources import conversation, numbers
from reach_platform.gateway.sources.conversation import Conversation
from reach_platform.gateway.sources.evidence import Evidence, Value, values_to_ground

_RESULTS_READ, _TURNS_READ = 30, 10
_MOST_TRACED = 100


@dataclass(frozen=True)
class Origins:
    invented: list[str]
    remembered: list[str]


def _with_results(known: Evidence, given: Conversation, until: datetime) -> Evidence:
    results = [passage for passage in given.passages if passage.is_result and passage.at <= until]
    return known.see([passage.text for passage in results[-_RESULTS_READ:][::-1]])


def _with_words(known: Evidence, given: Conversation, until: datetime) -> Evidence:
    for words in [words for at, words in given.words if at <= until][-_TURNS_READ:]:
        known.hear(words)
    return known


def trace(action: Action, params: dict[str, Any], *, words: str, session: Session, revision: int) -> Origins:
    """Earlier words and results are searched only for what these words leave open."""
    now, given = (
        timezone.now().astimezone(session.user.zone),
        conversation.current(session.conversation, revision),
    )
    known = Evidence(now).hear(words)
    values = values_to_ground(action.parameters, FieldPaths(action.computed or ()).remove_from(params))
    left = known.unexplained(values)
    recalled = [*given.memories.values(), *memories.referred_to(session.user, action=action, words=words)]
    if left or recalled:
        kept = _with_words(Evidence(now), given, now)
        for note in Note.objects.filter(session=session).values_list("value", flat=True):
            kept.hear(note) if isinstance(note, str) else kept.see(note)
        if left:
            _with_results(kept, given, now)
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


def origins_of(call: Call, revision: int) -> list[tuple[Value, Literal["words", "result", "agent"]]]:
    """Where each number and date of a stored call came from, for its approvers."""
    asked = call.created_at.astimezone(call.user.zone)
    given = conversation.current(Session.objects.get(pk=call.session_id).conversation, revision)
    words = _with_words(Evidence(asked).hear(call.utterance), given, asked)
    results = _with_results(Evidence(asked), given, asked)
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
