"""A person's long-term memory. Every function takes the person, and reads no one else's."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from agent_reach import exact_json
from audit.chain import record
from audit.models import Event, Kind
from audit.redaction import MASK, Redactor
from audit.signing import sign
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Memory, MemoryMark

LONGEST, MOST_ENTRIES, MOST_CALLS = 2000, 500, 500
_MOST_INDEXED = 2 * MOST_CALLS
SAME_AGAIN = re.compile(
    r"same as (?:the )?(?:last|before|previous|usual)|(?:as|like) (?:last time|before|usual)|the usual"
    r"|the same\b.{0,40}\b(?:again|last time)|[跟和与同照像按]上一?[次回]|老样子|老规矩|照旧|[跟和](?:之前|以前)一样",
    re.I,
)


def _store(rows: Iterable[Memory]) -> None:
    """One that is already there keeps its labels, and gains the new ones."""
    rows = list(rows)
    same = Memory.objects.filter(user__in={row.user_id for row in rows}, labels__isnull=False)
    earlier = dict(same.values_list("fingerprint", "labels"))
    for row in rows:
        row.labels = sorted({*(row.labels or ()), *earlier.get(row.fingerprint, ())}) or None
    Memory.objects.bulk_create(
        rows,
        update_conflicts=True,
        unique_fields=["user", "fingerprint"],
        update_fields=["updated_at", "labels", "sources"],
    )


def remember(
    user: User,
    text: str,
    *,
    actor: str,
    labels: list[str] | None = None,
    sources: Mapping[str, str] | None = None,
) -> Memory | Problem:
    if not 0 < len(text.strip()) <= LONGEST:
        return Problem(Code.BAD_REQUEST, f"text: A memory is 1 to {LONGEST} characters.")
    if user.memories.filter(action_name="").count() >= MOST_ENTRIES:
        return Problem(Code.BAD_REQUEST, f"A person has at most {MOST_ENTRIES} entries. Delete some first.")
    fingerprint = sign("memory", exact_json.dumps(text))
    with transaction.atomic():
        _store([Memory(user=user, fingerprint=fingerprint, text=text, labels=labels, sources=sources)])
        memory = user.memories.get(fingerprint=fingerprint)
        record(Kind.MEMORY_CHANGED, {"added": str(memory.id)}, actor=actor, user=user.username)
    return memory


def forget(user: User, ids: Iterable[UUID] | None, *, actor: str) -> int:
    """None forgets everything."""
    rows = of(user)
    with transaction.atomic():
        count = (rows if ids is None else rows.filter(pk__in=ids)).delete()[1].get(Memory._meta.label, 0)
        if count:
            record(Kind.MEMORY_CHANGED, {"deleted": count}, actor=actor, user=user.username)
    return count


def of(user: User) -> QuerySet[Memory]:
    index_recent_calls(user)
    return Memory.objects.filter(user=user)


def index_recent_calls(user: User) -> None:
    """Takes in the calls that have succeeded since the last reading, so that a call pays nothing for memory.

    It goes by audit events, since only those commit in the order of their numbers.
    """
    mark = MemoryMark.objects.filter(user=user)
    seen = mark.values_list("seq", flat=True).first() or 0
    succeeded = Event.objects.filter(user=user.username, kind=Kind.CALL_SUCCEEDED, seq__gt=seen)
    if not (events := dict(succeeded.order_by("-seq").values_list("seq", "call_id")[:_MOST_INDEXED])):
        return
    calls = Call.objects.filter(pk__in=events.values(), user=user, depth=1, undoes=None).order_by(
        "updated_at"
    )
    found = list(calls.values("user", "action", "params", "sensitive", "utterance", "context", "updated_at"))
    actions = Action.objects.only("name", "title", "sensitive").in_bulk({call["action"] for call in found})
    made = (_from_call(call, actions[call["action"]]) for call in found)
    latest = {memory.fingerprint: memory for memory in made if memory}
    with transaction.atomic():
        MemoryMark.objects.get_or_create(user=user)
        if first := mark.filter(seq=seen).update(seq=max(events)):
            _store(latest.values())
            of_calls = Memory.objects.filter(user=user).exclude(action_name="").values_list("pk", flat=True)
            Memory.objects.filter(pk__in=list(of_calls[MOST_CALLS:])).delete()
    if not first:
        index_recent_calls(user)  # another reader took some of them in


def _from_call(call: Mapping[str, Any], action: Action) -> Memory | None:
    redact = Redactor.for_params([*action.sensitive, *call["sensitive"]], call["params"])
    masked = redact(call["params"])
    params = {
        name: value for name, value in masked.items() if value != MASK and value == call["params"].get(name)
    }
    described = f"{action.title or action.name} {exact_json.dumps(params)}"
    if not params or len(described) > LONGEST:
        return None
    return Memory(
        user_id=call["user"],
        fingerprint=sign("memory", exact_json.canonical([action.name, params])),
        # Words about a sensitive value may spell it in ways that masking would miss.
        text=described if params != call["params"] else f"{described} {call['utterance']}"[:LONGEST].strip(),
        action_name=action.name,
        params=params,
        labels=((call["context"] or {}).get("session") or {}).get("labels"),
        sources=_kept_sources(params, (call["context"] or {}).get("sources", {})),
        updated_at=call["updated_at"],
    )


def _kept_sources(params: dict[str, Any], sources: dict[str, list[str]]) -> dict[str, str]:
    """Of the parameters whose every value came from the user or a trusted result."""
    safe = {
        name: min(found) for name, found in sources.items() if found and set(found) <= {"user", "trusted"}
    }
    values = {
        name: params[name] if isinstance(params[name], list) else [params[name]]
        for name in safe.keys() & params.keys()
    }
    return {
        str(one): safe[name] for name, items in values.items() for one in items if isinstance(one, str | int)
    }


def latest_call_of(user: User, action: Action) -> Memory | None:
    return of(user).filter(action_name=action.name).first()


def referred_to(user: User, *, action: Action, words: str) -> list[Memory]:
    """The last call like this one, if the words ask for the same again."""
    last = latest_call_of(user, action) if SAME_AGAIN.search(words) else None
    return [last] if last else []


def as_json(memory: Memory) -> dict[str, Any]:
    return {
        "id": str(memory.id),
        "text": memory.text,
        "action": memory.action_name or None,
        "params": memory.params,
        "updated_at": memory.updated_at.isoformat().replace("+00:00", "Z"),
    }
