"""One read for a fact: within its probe's limits and breaker, and after its audit event."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from agent_reach import ProbeError
from audit.append import Conflict, Entry
from audit.chain import commit
from audit.models import Event, Kind
from audit.redaction import Redactor
from audit.sql import insert
from probes.models import Action
from probes.outbound import Outcome
from probes.parameters import validate_params
from reach_platform.gateway.errors import Code
from reach_platform.gateway.limits import breaker, capacity, rate_limits
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.outbound.snapshots import is_absent, read_key
from reach_platform.gateway.state import event_of, redacted


class FactUnavailable(Exception):
    def __init__(self, fact: str, cause: str, message: str) -> None:
        """`message` may quote a fact, so it is for the audit log alone."""
        self.fact, self.cause, self.message = fact, cause, message


@dataclass(frozen=True)
class FactRead:
    fact: str
    reader: Action
    params: dict[str, Any]

    @cached_property
    def key(self) -> str:
        return read_key(self.reader, self.params)

    def run(self, call: Call, redact: Redactor, along: Entry) -> Outcome:
        """Raises FactUnavailable if it cannot be sent, or the Conflict of `along`."""
        probe = self.reader.probe
        try:
            validate_params(self.reader.parameters, self.params)
            target = self.reader.address(self.params)
        except ProbeError as error:
            raise FactUnavailable(self.fact, error.code, error.message) from None
        body = {"fact": self.fact, "action": self.reader.name, "params": self.params, "target": target}
        body = redacted(redacted(body, redact), Redactor.for_params(self.reader.sensitive, self.params))
        outcome = send(call, self.reader, self.params, recorded=self._record(call, body, along), as_fact=True)
        if is_absent(self.reader, outcome):
            outcome = replace(outcome, result=None, error=None)
        failed = bool(outcome.error) and not outcome.callers_fault
        if failed:
            breaker.fact_use(probe, failed=True).save()
        breaker.count(probe, failed=failed)
        return outcome

    def value_in(self, outcome: Outcome) -> Any:
        """Raises FactUnavailable. A rule that sums a part of a fact would pass a cap."""
        if outcome.error:
            raise FactUnavailable(self.fact, outcome.error["code"], outcome.error["message"])
        if outcome.scrubbed and outcome.result is not None:  # a rule would compare with ***
            message = f"Text that matches a secret of {self.reader.probe} was removed from the answer."
            raise FactUnavailable(self.fact, Code.UPSTREAM_ERROR, message)
        kind = self.reader.probe.kind
        if outcome.result is not None and kind.is_partial(self.reader.defined, self.params, outcome.result):
            raise FactUnavailable(self.fact, Code.RESULT_TOO_LARGE, "The read gave only a part of its data.")
        return outcome.unmasked["result"] if outcome.unmasked else outcome.result

    def _record(self, call: Call, body: dict[str, Any], along: Entry) -> Event:
        """It waits for room, since one fact with `each` can need more reads than a second allows."""
        probe, limits = self.reader.probe, capacity.target_limits(self.reader)
        until = time.monotonic() + self.reader.timeout_seconds
        while True:
            passing, room = breaker.passing(probe), rate_limits.using(limits)
            counted = Entry(changes=(insert(breaker.fact_use(probe)),))
            try:
                return commit(along + passing + room + counted + event_of(call, Kind.FACT_REQUESTED, body))
            except Conflict as conflict:
                if conflict.claim in along.claims:
                    raise
                if conflict.claim in passing.claims:
                    raise FactUnavailable(
                        self.fact, Code.CIRCUIT_OPEN, f"The breaker of {probe} is open."
                    ) from None
            if not rate_limits.wait_for_room(limits, until=until):
                raise FactUnavailable(self.fact, Code.RATE_LIMITED, f"The rate limit of {probe} is used up.")
