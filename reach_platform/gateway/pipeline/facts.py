"""Looking up all of an action's facts. Those that do not depend on one another are read side by side."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import connection

from audit import telemetry
from audit.redaction import Redactor
from probes.connections import release_connection
from probes.expressions import ExpressionError
from probes.models import Action
from probes.parameters import fit_params
from reach_platform.gateway.access import config
from reach_platform.gateway.access.assessment import Assessment, Facts
from reach_platform.gateway.access.risk import context_of
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.errors import Code, Problem, retry_advice
from reach_platform.gateway.fingerprints import likeness
from reach_platform.gateway.pipeline.attempt import Attempt
from reach_platform.gateway.pipeline.fact_read import FactRead, FactUnavailable
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.schema import Fact

MOST_EACH = 20
_MOST_AT_ONCE = 20


def look_up(attempt: Attempt, found: Assessment) -> Assessment:
    """Outside any transaction. The reads are recorded under the call's id, stored or not. Raises Conflict."""
    lookup = _Lookup(attempt, found)
    try:
        with telemetry.child_span("facts"):
            lookup.read_all()
    except FactUnavailable as error:
        message = f"Nothing ran, because the fact {error.fact}, which the rules need, could not be read. "
        message += retry_advice(error.cause)
        problem = Problem(Code.FACT_UNAVAILABLE, message, {"fact": error.fact, "cause": str(error.cause)})
        return found.denied(
            "facts", problem, notes={"fact_error": lookup.redactor(f"{error.fact}: {error.message}")}
        )
    doubts = [
        f"; call {call_id} used {name} too, and its outcome is unknown"
        for key, name in lookup.turns.items()
        for call_id in attempt.progress.unknown_writes.get(key, ())
    ]
    facts = Facts(
        lookup.values,
        tuple(sorted(lookup.sensitive)),
        tuple(lookup.turns),
        follows_unknown=bool(doubts),
        unmasked=frozenset(lookup.unmasked),
    )
    return found.passed("facts", f"read {', '.join(facts.values)}{''.join(doubts)}", facts=facts)


@dataclass
class _Lookup:
    attempt: Attempt
    found: Assessment
    values: dict[str, Any] = field(default_factory=dict)
    sensitive: set[str] = field(default_factory=set)  # rules see the real values; pages and logs do not
    turns: dict[str, str] = field(default_factory=dict)  # the name of the fact, by its turn's key
    unmasked: set[str] = field(default_factory=set)
    later: list[str] = field(default_factory=list)  # those that a step of a plan can read only in its turn

    @property
    def redactor(self) -> Redactor:
        return Redactor.for_params([*self.found.sensitive, *self.sensitive], [self.found.params, self.values])

    def read_all(self) -> None:
        action = self.found.action
        waiting = {name: Fact.model_validate(entry) for name, entry in action.facts.items()}
        readers = {fact.action: self._reader(name, fact) for name, fact in waiting.items()}
        self.sensitive = {name for reader in readers.values() for name in reader.sensitive}
        while waiting:
            ready = {name: fact for name, fact in waiting.items() if not _uses(fact, _above(name, waiting))}
            self._read_together(ready, readers)
            waiting = {name: fact for name, fact in waiting.items() if name not in ready}

    def _reader(self, name: str, fact: Fact) -> Action:
        reader = self.found.config.reader(fact.action)
        if reader and reader.withheld == Action.Withheld.UNSEEN:
            discover_tools(reader, self.found)
        if reader is None or reader.withheld:
            raise FactUnavailable(name, Code.UNKNOWN_ACTION, f"The read {fact.action} is not available.")
        return reader

    def _read_together(self, ready: dict[str, Fact], readers: dict[str, Action]) -> None:
        self.later += [name for name, fact in ready.items() if self._lacks_input(fact)]
        planned = {
            name: self._plan(name, fact, readers[fact.action])
            for name, fact in ready.items()
            if name not in self.later
        }
        self.later += [name for name, plan in planned.items() if any(map(self._will_change, plan or ()))]
        planned = {name: plan for name, plan in planned.items() if name not in self.later}
        wanted = [read for plan in planned.values() for read in plan or () if read]
        if self.found.action.is_write:
            self.turns |= {
                likeness(read.reader.name, read.params): read.fact for read in wanted if ready[read.fact].lock
            }
        outcomes = self.attempt.progress.reads
        self._run(list({read.key: read for read in wanted if read.key not in outcomes}.values()))
        for read in wanted:
            if unmasked := outcomes[read.key].unmasked:
                self.sensitive.update(unmasked["fields"])
                self.unmasked.add(read.fact)
        for name, plan in planned.items():
            results = [read and read.value_in(outcomes[read.key]) for read in plan or ()]
            self.values[name] = (
                results if plan is not None and ready[name].each else next(iter(results), None)
            )

    def _lacks_input(self, fact: Fact) -> bool:
        unknown = [f"params.{name}" for name in self.found.request.unknown]
        return _uses(fact, self.later) or any(reads(text, *unknown) for text in fact.expressions)

    def _will_change(self, read: FactRead | None) -> bool:
        in_plan = self.found.request.in_plan
        return bool(read and in_plan and likeness(read.reader.name, read.params) in in_plan.changed)

    def _plan(self, name: str, fact: Fact, reader: Action) -> list[FactRead | None] | None:
        """None, in the list or in its place, where there is nothing to look up."""
        context = replace(context_of(self.found), facts=self.values, unknown=())
        try:
            items = context.value_of(fact.each) if fact.each else [None]
            if items is None:
                return None
            if not isinstance(items, list) or len(items) > MOST_EACH:
                raise FactUnavailable(
                    name, Code.OUT_OF_BOUNDS, f"`each` must give a list of at most {MOST_EACH}."
                )
            given = [
                {key: context.value_of(text, item=item) for key, text in fact.params.items()}
                for item in items
            ]
        except ExpressionError as error:
            if _uses(fact, [other for other, value in self.values.items() if value is None]):
                return None
            raise FactUnavailable(
                name, Code.INVALID_PARAMS, f"Its parameters cannot be evaluated: {error}."
            ) from None
        required = reader.parameters.get("required", ())
        return [
            None
            if any(params.get(key, "") is None for key in required)
            else FactRead(name, reader, fit_params(reader.parameters, params))
            for params in given
        ]

    def _run(self, wanted: list[FactRead]) -> None:
        redact, along = self.redactor, self.attempt.before_a_read(tuple(self.turns))

        def run(read: FactRead) -> None:
            self.attempt.progress.reads[read.key] = read.run(self.attempt.call, redact, along)

        def run_on_thread(read: FactRead) -> None:
            try:
                run(read)
            finally:
                connection.close()

        if len(wanted) == 1:
            run(wanted[0])
        elif wanted:
            release_connection()
            with ThreadPoolExecutor(min(len(wanted), _MOST_AT_ONCE)) as threads:
                for future in [threads.submit(copy_context().run, run_on_thread, read) for read in wanted]:
                    future.result()


def discover_tools(action: Action, found: Assessment) -> None:
    """Asks a wrapped server what it offers. That makes a new revision, so the next attempt sees the tool."""
    if config.latest().revision == found.config.revision:
        tool_pins.discover_tools(action.probe, found.user)


def _above(name: str, facts: dict[str, Fact]) -> list[str]:
    names = list(facts)
    return names[: names.index(name)]


def _uses(fact: Fact, others: list[str]) -> bool:
    return any(reads(text, *(f"facts.{name}" for name in others)) for text in fact.expressions)
