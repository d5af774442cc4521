"""What REST and MCP both offer of search and memory. The heavy libraries load on first use."""

from typing import Any
from uuid import UUID

from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.memory import memories
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.sources import conversation
from reach_platform.gateway.sources.provenance import kept_sources

LONGEST_REQUEST = 2000
NOTHING_FOUND = "No such capability is enabled. Tell the user; do not guess the name of a tool."


def search(session: Session, query: str, limit: int | None = None) -> list[Action]:
    from reach_platform.intents import recall

    return recall.search(session, query, limit=min(int(limit or 5), 100))


def recall_memories(session: Session, query: str | None = None, limit: int | None = None) -> dict[str, Any]:
    from reach_platform.intents import memory_search

    found = memory_search.recall(session, query, limit=int(limit or (5 if query else 50)))
    return {"memories": [memories.as_json(memory) for memory in found]}


def remember(session: Session, text: str) -> dict[str, Any] | Problem:
    actor, labels = f"agent:{session.agent.slug}", session_history.labels_of(session)
    given = conversation.current(session.conversation, config.latest().revision)
    memory = memories.remember(
        session.user, text, actor=actor, labels=labels, sources=kept_sources(given, text)
    )
    return memory if isinstance(memory, Problem) else memories.as_json(memory)


def forget(session: Session, id: UUID | str) -> dict[str, Any] | Problem:
    deleted = memories.forget(session.user, [UUID(str(id))], actor=f"agent:{session.agent.slug}")
    return {"deleted": deleted} if deleted else Problem(Code.NOT_FOUND, "This user has no such memory.")
