"""All that a conversation has been given and has written, in order, ready to be searched.

Each process keeps the conversations that it has checked lately, and reads only what is new to them.
"""

import re
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple
from uuid import UUID

from audit.field_paths import parse_document
from audit.sql import Statement, db_uuid, run
from probes.models import Action
from reach_platform.gateway.models import Call, Memory, SourceRecord, Status
from reach_platform.gateway.policy.session_history import MOST_RECORDS, UNTRUSTED
from reach_platform.gateway.shaping.data import shape_data
from reach_platform.gateway.shaping.keep import kept_tree
from reach_platform.gateway.sources import addresses
from reach_platform.gateway.sources.checked import fields_under, texts_in
from reach_platform.gateway.sources.matching import (
    comparable,
    fields_of,
    lowered,
    needs_whole_field,
    place_in,
    spellings,
)

Source = Literal["user", "trusted", "untrusted", "none"]
Kind = SourceRecord.Kind

MOST_TEXT = 8_000_000  # characters of results, and again of writes, in one conversation
_MOST_CACHED, _MOST_CACHED_TEXT = 500, 32_000_000
_SHORTEST_SQUEEZED = 6
_WORD = re.compile(r"[^\W_]+")
_EXTENT = "SELECT count(*), max(id) FROM gateway_sourcerecord WHERE conversation = %s"


class Origin(NamedTuple):
    source: Source
    call: UUID | None = None  # whose result held the value


@dataclass(frozen=True)
class Sent:
    """What a call sent, in every form in which a target could give it back."""

    params: dict[str, Any]

    @cached_property
    def _text(self) -> str:
        texts = [text for value in self.params.values() for text in texts_in(value)]
        numbers = [str(one) for one in fields_of(self.params, with_names=False) if not isinstance(one, str)]
        return lowered("\n".join([*numbers, *(one for text in texts for one in addresses.readings(text))]))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(_WORD.findall(self._text))

    @cached_property
    def squeezed(self) -> str:
        return "".join(_WORD.findall(self._text))

    @cached_property
    def fields(self) -> frozenset[str]:
        sent = (
            one
            for field in fields_of(self.params, with_names=False)
            for one in addresses.readings(str(field))
        )
        return frozenset(comparable(one).lstrip("0") for one in sent)


@dataclass(frozen=True)
class Passage:
    """One result, or one memory."""

    position: int
    at: datetime
    text: str  # lowered, a field to a line
    call: UUID | None = None
    sent: Sent = field(default_factory=lambda: Sent({}))
    is_untrusted: bool = False
    is_result: bool = False  # of a call that succeeded
    trusted_fields: frozenset[str] = frozenset()
    kept_sources: dict[str, Source] = field(default_factory=dict)  # of a memory's values

    def has(self, forms: set[str]) -> bool:
        return any(place_in(self.text, form) is not None for form in forms)


def text_of(data: Any) -> str:
    return "\n".join(one if isinstance(one, str) else comparable(one) for one in fields_of(data))


def answer_of(call: Call) -> list[Any]:
    return [call.result, call.headers, call.error]


def _trusted_fields(action: Action, result: Any) -> list[Any]:
    paths, found = action.probe.kind.data_paths, list[Any]()
    tree = kept_tree(action.trusted_fields or (), paths)

    def collect(data: Any) -> None:
        found.extend(
            fields_under(parse_document(data) if isinstance(data, str) else data, tree, with_names=True)
        )

    shape_data(result, paths, collect)
    return found


def _result(record: SourceRecord, call: Call, *, may_trust: bool) -> Passage:
    is_untrusted = UNTRUSTED in (*(call.labels or ()), *call.action.all_labels)
    is_result = call.status == Status.SUCCEEDED
    data = answer_of(call) if is_untrusted else [call.result, call.headers] * is_result
    trusted = _trusted_fields(call.action, call.result) if is_untrusted else fields_of(data)
    return Passage(
        record.pk,
        record.at,
        lowered(text_of(data)),
        call.pk,
        Sent(call.params),
        is_untrusted,
        is_result,
        frozenset(map(comparable, trusted if is_result and may_trust else ())),
    )


def _memory(record: SourceRecord, memory: Memory) -> Passage:
    is_untrusted = UNTRUSTED in (memory.labels or ())
    return Passage(
        record.pk,
        record.at,
        lowered(memory.text),
        is_untrusted=is_untrusted,
        kept_sources={comparable(value): source for value, source in (memory.sources or {}).items()},
    )


class Conversation:
    def __init__(self, conversation: UUID, revision: int) -> None:
        """Labels and `trusted_fields` are read as of `revision`."""
        self.id, self.revision, self.lock = conversation, revision, threading.Lock()
        self._empty()

    def _empty(self) -> None:
        self.words: list[tuple[datetime, str]] = []  # the user's own
        self.passages: list[Passage] = []
        self.memories: dict[UUID, Memory] = {}
        self._said = ""
        self._confirmed: set[tuple[str, str]] = set()  # by action and value
        self._writes: list[tuple[int, Sent]] = []
        self._first_written: dict[str, int] = {}  # the position of the first write that had each word
        self._count = self._last = self._result_text = self._written_text = 0

    @property
    def size(self) -> int:
        return self._result_text + self._written_text

    def catch_up(self) -> None:
        with self.lock:
            [(count, last)] = run(Statement(_EXTENT, [db_uuid(self.id)]))
            if (count, last or 0) == (self._count, self._last):
                return
            records = SourceRecord.objects.filter(conversation=self.id, pk__lte=last or 0).order_by("pk")
            if self._count and records.filter(pk__lte=self._last).count() != self._count:
                self._empty()  # some were removed, or were committed late
            for record in (
                records.filter(pk__gt=self._last)
                .select_related("call", "memory")
                .prefetch_related("call__action__probe")
                .iterator(100)
            ):
                self._add(record)

    def _add(self, record: SourceRecord) -> None:
        self._count, self._last, call = self._count + 1, record.pk, record.call
        if record.memory:
            self.memories = self.memories | {record.memory.pk: record.memory}
            self._add_passage(_memory(record, record.memory))
        elif call is None:
            self.words = [*self.words, (record.at, record.text)]
            self._said += f"\n{lowered(record.text)}"
        elif record.kind == Kind.RESULT:
            self._add_passage(_result(record, call, may_trust=self._knows_all_writes))
        elif record.kind == Kind.CONFIRMED:
            self._confirmed |= {(call.action_name, comparable(held["value"])) for held in call.held_for or ()}
        elif self._knows_all_writes:
            self._writes = [*self._writes, (record.pk, sent := Sent(call.asked_params or call.params))]
            self._written_text += len(sent.squeezed)
            for word in sent.words:
                self._first_written.setdefault(word, record.pk)

    @property
    def _knows_all_writes(self) -> bool:
        """Past the bound, any later result could be something that it wrote itself."""
        return len(self._writes) < MOST_RECORDS and self._written_text < MOST_TEXT

    def _add_passage(self, passage: Passage) -> None:
        """Lists are replaced and never changed, so that other threads can search them without the lock."""
        passages, self._result_text = [*self.passages, passage], self._result_text + len(passage.text)
        while self._result_text > MOST_TEXT:
            self._result_text -= len(passages.pop(0).text)
        self.passages = passages

    def origin_of(self, value: Any, *, action: str = "", trusts_fields: bool = True) -> Origin:
        """The best source that it has."""
        forms = spellings(wanted := comparable(value))
        if (action, wanted) in self._confirmed or any(
            place_in(self._said, form) is not None for form in forms
        ):
            return Origin("user")
        for passage in self.passages:
            if (kept := passage.kept_sources.get(wanted)) in ("user", "trusted"):
                return Origin(kept)
            if self._vouches(passage, wanted, forms, trusts_fields) and not self._was_made(wanted, passage):
                return Origin("trusted", passage.call)
        found = (
            passage for passage in reversed(self.passages) if passage.is_untrusted and passage.has(forms)
        )
        return next((Origin("untrusted", passage.call) for passage in found), Origin("none"))

    def _vouches(self, passage: Passage, value: str, forms: set[str], trusts_fields: bool) -> bool:
        if passage.is_untrusted:
            return trusts_fields and not forms.isdisjoint(passage.trusted_fields)
        if not forms.isdisjoint(passage.trusted_fields):
            return True
        return bool(passage.trusted_fields) and not needs_whole_field(value) and passage.has(forms)

    def _was_made(self, value: str, passage: Passage) -> bool:
        """Whether the result could owe the value to its own call, or to an earlier write: whole, or in pieces."""
        sent = [passage.sent, *(write for position, write in self._writes if position < passage.position)]
        words = _WORD.findall(value)
        squeezed = "".join(words)
        if len(squeezed) >= _SHORTEST_SQUEEZED and any(squeezed in one.squeezed for one in sent):
            return True
        if needs_whole_field(value):
            return any(value.lstrip("0") in one.fields for one in sent)
        return all(
            word in passage.sent.words or self._first_written.get(word, passage.position) < passage.position
            for word in words
        )


_cached: OrderedDict[UUID, Conversation] = OrderedDict()
_cache_lock = threading.Lock()


def current(conversation: UUID, revision: int) -> Conversation:
    with _cache_lock:
        found = _cached.pop(conversation, None)
        if found is None or found.revision < revision:
            found = Conversation(conversation, revision)
        while len(_cached) >= _MOST_CACHED or sum(one.size for one in _cached.values()) > _MOST_CACHED_TEXT:
            _cached.popitem(last=False)
        _cached[conversation] = found
    found.catch_up()
    return found
