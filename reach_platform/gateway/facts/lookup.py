"""Looking up all of an action's facts. Those that do not depend on one another are read side by side."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace

from django.db import connection

from audit import telemetry
from audit.redaction import Redactor
from probes.connections import release_connection
from probes.expressions import ExpressionError
from probes.models import Action
from probes.outbound import Outcome
from probes.parameters import fit_params
from reach_platform.gateway.access.checks import context_of
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.errors import Code, Problem, retry_advice
from reach_platform.gateway.facts import turns
from reach_platform.gateway.facts.read import FactRead, FactUnavailable
from reach_platform.gateway.fingerprints import likeness
from reach_platform.gateway.limits import capacity, rate_limits
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.decision import Decision, Facts
from reach_platform.gateway.policy.expression_text import reads
from reach_platform.gateway.policy.schema import Fact

MOST_EACH = 20
_MOST_AT_ONCE = 20


def look_up(call: Call, decision: Decision, *, outer: Call | None = None) -> None:
    """Sets `decision.facts`, or its problem. Outside any transaction. Raises OutOfTurn.

    `call` need not be stored. The reads are recorded under its id.
    """
    lookup = _Lookup(call, context_of(decision), Facts(), outer)
    try:
        with telemetry.child_span("facts"):
            lookup.read_all(decision.action)
    except FactUnavailable as error:
        decision.fact_error = lookup.redactor(f"{error.fact}: {error.message}")
        message = f"Nothing ran, because the fact {error.fact}, which the rules need, could not be read. "
        message += retry_advice(error.cause)
        decision.conclude(
            "facts", Problem(Code.FACT_UNAVAILABLE, message, {"fact": error.fact, "cause": str(error.cause)})
        )
    else:
        decision.facts = lookup.facts
        doubts = (
            f"; call {call_id} used {lookup.names[key]} too, and its outcome is unknown"
            for key, call_id in lookup.facts.unknown_writes.items()
        )
        decision.conclude("facts", f"read {', '.join(lookup.facts.values)}{''.join(doubts)}")


@dataclass
class _Lookup:
    call: Call
    context: PolicyContext
    facts: Facts
    outer: Call | None
    names: dict[str, str] = field(default_factory=dict)  # of facts, by the likeness of each read

    @property
    def redactor(self) -> Redactor:
        hidden = [*self.call.action.sensitive, *self.facts.sensitive]
        return Redactor.for_params(hidden, [self.call.params, self.facts.values])

    def read_all(self, action: Action) -> None:
        waiting = {name: Fact.model_validate(entry) for name, entry in action.facts.items()}
        readers = {fact.action: self._reader(name, fact) for name, fact in waiting.items()}
        self.facts.sensitive = sorted({name for reader in readers.values() for name in reader.sensitive})
        while waiting:
            ready = {name: fact for name, fact in waiting.items() if not _uses(fact, _above(name, waiting))}
            self._read_together(ready, readers)
            waiting = {name: fact for name, fact in waiting.items() if name not in ready}
        own = capacity.target_limits(action)
        if any(limit in own for reader in readers.values() for limit in capacity.target_limits(reader)):
            # Or a call's own facts could use up the room that it needs, every time.
            rate_limits.wait_for_room(own, until=time.monotonic() + action.timeout_seconds)

    def _reader(self, name: str, fact: Fact) -> Action:
        reader = catalogue.find_reader(fact.action)
        if reader and reader.withheld == Action.Withheld.UNSEEN:
            tool_pins.discover_tools(reader.probe, self.call.user)
            reader = catalogue.find_reader(fact.action)
        if reader is None or reader.withheld:
            raise FactUnavailable(name, Code.UNKNOWN_ACTION, f"The read {fact.action} is not available.")
        return reader

    def _read_together(self, ready: dict[str, Fact], readers: dict[str, Action]) -> None:
        planned = {name: self._plan(name, fact, readers[fact.action]) for name, fact in ready.items()}
        wanted = [read for plan in planned.values() for read in plan or () if read]
        if self.call.write:
            locked = {
                read.key: likeness(read.reader.name, read.params) for read in wanted if ready[read.fact].lock
            }
            self.names |= {locked[read.key]: read.fact for read in wanted if read.key in locked}
            new_turns = set(locked.values()) - self.facts.last_writes.keys()
            turns.note_last_writes(self.facts, new_turns, outer=self.outer)
            for key, turn in locked.items():
                if turn in new_turns:  # if it was read for a fact with `lock: false`, that was out of turn
                    self.facts.outcomes.pop(key, None)
        new = {read.key: read for read in wanted if read.key not in self.facts.outcomes}
        self.facts.outcomes |= zip(new, self._run(list(new.values())), strict=True)
        for name, plan in planned.items():
            results = [read and self.facts.outcomes[read.key].result for read in plan or ()]
            self.facts.values[name] = None if plan is None else results if ready[name].each else results[0]

    def _plan(self, name: str, fact: Fact, reader: Action) -> list[FactRead | None] | None:
        """None, in the list or in its place, where there is nothing to look up."""
        context = replace(self.context, facts=self.facts.values, unknown=())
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
            if _uses(fact, [other for other, value in self.facts.values.items() if value is None]):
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

    def _run(self, wanted: list[FactRead]) -> list[Outcome]:
        redact = self.redactor
        if len(wanted) < 2:
            return [read.run(self.call, redact) for read in wanted]

        def run_on_thread(read: FactRead) -> Outcome:
            try:
                return read.run(self.call, redact)
            finally:
                connection.close()

        release_connection()
        with ThreadPoolExecutor(min(len(wanted), _MOST_AT_ONCE)) as threads:
            running = [threads.submit(copy_context().run, run_on_thread, read) for read in wanted]
            return [future.result() for future in running]


def _above(name: str, facts: dict[str, Fact]) -> list[str]:
    names = list(facts)
    return names[: names.index(name)]


def _uses(fact: Fact, others: list[str]) -> bool:
    return any(reads(text, *(f"facts.{name}" for name in others)) for text in fact.expressions)
