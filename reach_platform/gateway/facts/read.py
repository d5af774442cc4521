"""One read for a fact: within its probe's limits and breaker, and after its audit event."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from agent_reach import ProbeError
from audit.chain import Unchanged
from audit.models import Event, Kind
from audit.redaction import Redactor
from audit.sql.statements import insert
from probes.models import Action
from probes.outbound import Outcome
from probes.parameters import validate_params
from reach_platform.gateway.errors import Code
from reach_platform.gateway.fingerprints import fingerprint
from reach_platform.gateway.limits import breaker, capacity, rate_limits
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.outbound.snapshots import is_absent
from reach_platform.gateway.state import record_event, redacted

ACTOR = "gateway"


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
        return fingerprint(self.reader.name, self.params)

    def run(self, call: Call, redact: Redactor) -> Outcome:
        """Raises FactUnavailable."""
        probe = self.reader.probe
        try:
            validate_params(self.reader.parameters, self.params)
            target = self.reader.address(self.params)
        except ProbeError as error:
            raise FactUnavailable(self.fact, error.code, error.message) from None
        if breaker.check_open(probe) or (breaker.is_open(probe) and not breaker.claim_trial(probe)):
            raise FactUnavailable(self.fact, Code.CIRCUIT_OPEN, f"The breaker of {probe} is open.")
        body = {"fact": self.fact, "action": self.reader.name, "params": self.params, "target": target}
        body = redacted(redacted(body, redact), Redactor.for_params(self.reader.sensitive, self.params))
        outcome = send(call, self.reader, self.params, recorded=self._record(call, body))
        if is_absent(self.reader, outcome):
            outcome = replace(outcome, result=None, error=None)
        failed = bool(outcome.error) and not outcome.callers_fault
        if failed:
            breaker.fact_hit(probe, failed=True).save()
        breaker.count(probe, failed=failed)
        if outcome.error:
            raise FactUnavailable(self.fact, outcome.error["code"], outcome.error["message"])
        return outcome

    def _record(self, call: Call, body: dict[str, Any]) -> Event:
        """It waits for room, since one fact with `each` can need more reads than a second allows."""
        limits, until = capacity.target_limits(self.reader), time.monotonic() + self.reader.timeout_seconds
        while True:
            first, *others = [*rate_limits.hits_on(limits), breaker.fact_hit(self.reader.probe)]
            changes = [
                insert(first, provided=capacity.rate_condition(self.reader, limits)),
                *map(insert, others),
            ]
            try:
                return record_event(call, Kind.FACT_REQUESTED, body, actor=ACTOR, changes=changes)
            except Unchanged:
                if not rate_limits.wait_for_room(limits, until=until):
                    message = f"The rate limit of {self.reader.probe} is used up."
                    raise FactUnavailable(self.fact, Code.RATE_LIMITED, message) from None
