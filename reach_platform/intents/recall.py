"""Finding, among the actions that a session may call, those that serve a request."""

import hashlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy
from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import Max

from probes.connections import release_connection
from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.calls import tool_list
from reach_platform.intents.embedding import PATIENCE, Embedder, loader
from reach_platform.intents.endpoint import ModelError
from reach_platform.intents.models import Vector
from reach_platform.intents.ranking import Ranking, spaced

logger = logging.getLogger(__name__)

_BATCH = 256
_PAUSE_AFTER_FAILURE = 30


def _parameter_words(schema: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(schema, dict) and depth < 4:
        yield from (str(choice) for choice in schema.get("enum", ())[:20])
        yield from _parameter_words(schema.get("items"), depth + 1)
        for name, inner in schema.get("properties", {}).items():
            yield f"{spaced(name)} {inner.get('description', '') if isinstance(inner, dict) else ''}"
            yield from _parameter_words(inner, depth + 1)


def _heading(action: Action) -> str:
    return " ".join(f"{spaced(action.name).strip()}. {action.title} {action.description}".split())


def _views(action: Action) -> list[str]:
    """The shortest and the fullest. Their mean stands for the action."""
    heading = _heading(action)
    return [action.description or heading, " ".join([heading, *_parameter_words(action.parameters)])]


def _stored(texts: set[str], embedder: Embedder) -> dict[str, Any]:
    """Only a text that is new, or new to this model, is embedded."""
    found: dict[str, Any] = {}
    ordered = sorted(texts, key=len)
    for at in range(0, len(ordered), _BATCH):
        batch = {
            hashlib.sha256(f"{embedder.name}\n{text}".encode(errors="replace")).hexdigest(): text
            for text in ordered[at : at + _BATCH]
        }
        known = {
            digest: bytes(data)
            for digest, data in Vector.objects.filter(pk__in=batch).values_list("pk", "data")
        }
        if new := [digest for digest in batch if digest not in known]:
            release_connection()
            made = dict(zip(new, (row.tobytes() for row in embedder([batch[d] for d in new])), strict=True))
            Vector.objects.bulk_create([Vector(d, data) for d, data in made.items()], ignore_conflicts=True)
            known |= made
        found |= {text: numpy.frombuffer(known[digest], dtype="float32") for digest, text in batch.items()}
    return found


class _Index:
    """Of every active action. Each search then looks only at those of its session."""

    def __init__(self, stamp: Any) -> None:
        columns = ("name", "title", "description", "parameters", "examples")
        actions = list(Action.objects.filter(is_active=True, probe__state="active").only(*columns))
        self.stamp, self.ids = stamp, [action.pk for action in actions]
        self.positions = {pk: at for at, pk in enumerate(self.ids)}
        self._texts = [(_views(action), action.examples) for action in actions]
        pairs = zip(actions, self._texts, strict=True)
        self.ranking = Ranking(
            [" ".join([_heading(action), views[1], *examples]) for action, (views, examples) in pairs]
        )
        self._filling, self._started = threading.Thread(), -float("inf")

    def wait_for_vectors(self, embedder: Embedder, patience: float) -> None:
        with _lock:
            due = time.monotonic() > self._started + _PAUSE_AFTER_FAILURE and not self._filling.is_alive()
            if self.ranking.vectors is None and due:
                self._filling = threading.Thread(target=self._fill, args=[embedder], daemon=True)
                self._started = time.monotonic()
                self._filling.start()
        if self._filling.is_alive():
            release_connection()
            self._filling.join(max(self._started + patience - time.monotonic(), 0))

    def _fill(self, embedder: Embedder) -> None:
        try:
            with _embedding:
                if self is not _index:
                    return
                vectors = _stored({text for views, more in self._texts for text in (*views, *more)}, embedder)
            rows, starts = list[Any](), list[int]()
            for views, examples in self._texts:
                starts.append(len(rows))
                rows += [sum(vectors[view] for view in views) / len(views), *(vectors[e] for e in examples)]
            self.ranking.vectors, self._texts = (numpy.array(rows), numpy.array(starts)), []
        except (ModelError, DatabaseError, ValueError) as error:
            logger.warning(
                "Search is lexical for now: the vectors could not be made (%s).", type(error).__name__
            )
        finally:
            connection.close()


_lock, _embedding = threading.Lock(), threading.Lock()
_index: _Index | None = None


def _current(ids: list[int]) -> _Index:
    global _index
    stamp = Action.history.aggregate(newest=Max("history_id"))["newest"]
    with _lock:
        if _index is None or _index.stamp != stamp or not _index.positions.keys() >= set(ids):
            _index = _Index(stamp)
        return _index


def search(
    session: Session,
    request: str,
    *,
    limit: int = 5,
    strictness: float | None = None,
    patience: float = PATIENCE,
) -> list[Action]:
    """Best first, and empty where nothing is close enough."""
    if not (ids := tool_list.offered_ids(session)):
        return []
    index = _current(ids)
    release_connection()
    if embedder := loader.get(patience):
        index.wait_for_vectors(embedder, patience)
    best = index.ranking.best(
        request,
        embedder,
        limit=limit,
        among=sorted(index.positions[pk] for pk in ids if pk in index.positions),
        strictness=settings.REACH_SEARCH_STRICTNESS if strictness is None else strictness,
    )
    found = {action.pk: action for action in tool_list.offered(session, among=[index.ids[at] for at in best])}
    return [found[index.ids[at]] for at in best if index.ids[at] in found]
