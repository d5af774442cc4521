"""Which of a person's memories, and of a session's notes, bear on a request."""

import contextlib
import hashlib
from typing import Any

import numpy
from django.db.models import Q

from agent_reach import exact_json
from probes.connections import release_connection
from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.calls import tool_list
from reach_platform.gateway.memory import memories
from reach_platform.gateway.models import Memory
from reach_platform.gateway.policy import session_history
from reach_platform.intents.embedding import PATIENCE, Embedder, loader
from reach_platform.intents.endpoint import ModelError
from reach_platform.intents.ranking import Ranking, spaced


def recall(session: Session, request: str | None, *, limit: int, entries_only: bool = False) -> list[Memory]:
    """Without a request, the newest. An agent learns nothing of actions that it may not call."""
    own = memories.of(session.user)
    among = Action.objects.filter(name__in=own.values("action_name")).values_list("pk", flat=True)
    names = [] if entries_only else [action.name for action in tool_list.offered(session, among=list(among))]
    found = list(own.filter(Q(action_name="") | Q(action_name__in=names)))
    if request and found:
        ranking = Ranking([memory.text for memory in found])
        release_connection()
        if embedder := loader.get(PATIENCE):
            with contextlib.suppress(ModelError):
                ranking.vectors = _vectors(found, embedder), numpy.arange(len(found))
        latest = [memory for memory in found if memory.action_name][
            : bool(memories.SAME_AGAIN.search(request))
        ]
        found = list(
            dict.fromkeys([*(found[at] for at in ranking.best(request, embedder, limit=limit)), *latest])
        )
    session_history.mark_memories(session.id, found[:limit])
    return found[:limit]


def _vectors(found: list[Memory], embedder: Embedder) -> Any:
    model = hashlib.sha256(embedder.name.encode()).hexdigest()
    if new := [memory for memory in found if memory.vector_model != model]:
        for memory, row in zip(new, embedder([spaced(memory.text) for memory in new]), strict=True):
            memory.vector, memory.vector_model = row.tobytes(), model
        Memory.objects.bulk_update(new, ["vector", "vector_model"], batch_size=100)
    return numpy.array([numpy.frombuffer(memory.vector or b"", dtype="float32") for memory in found])


def relevant_notes(session: Session, request: str, *, always: str, limit: int = 5) -> dict[str, Any]:
    """Those that share words with the request, and those whose key starts with `always`."""
    notes = list(session.notes.all())
    ranking = Ranking([f"{note.key} {exact_json.dumps(note.value)}" for note in notes])
    chosen = [notes[at] for at in ranking.best(request, None, limit=limit, strictness=0.5)]
    chosen = [note for note in notes if note in chosen or note.key.startswith(always)]
    session_history.mark_labels(session.id, chosen)
    return {note.key: note.value for note in chosen}
