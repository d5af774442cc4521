"""Passing a running call's progress and questions on to the client that waits for it."""

from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from django.utils import timezone

from audit.models import Kind
from probes.connections import release_connection
from probes.sandbox.process import GRACE
from probes.sandbox.watching import LONGEST_ANSWER_WAIT, Watcher
from reach_platform.gateway import signals
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.gateway.state import ACTOR, record_event

# Set by a door for its request. A worker has none, so nothing can be added to a call that people have approved.
client: ContextVar[Watcher | None] = ContextVar("client", default=None)


def ask_to_stop(call: Call) -> None:
    signals.send("stop", call.pk)


class Relay(Watcher):
    def __init__(self, call: Call) -> None:
        self._call, self._client = call, client.get() or Watcher()
        # Cutting a write off would leave its outcome unknown.
        self.may_cancel = not call.write and (call.on_worker or call.probe.kind.relays)

    def _allow(self, seconds: float) -> None:
        """So that the sweep does not give the call up. Twice what is needed, so that few reports cause a write."""
        call, needed = self._call, timedelta(seconds=seconds + self._call.action.timeout_seconds + GRACE)
        if call.deadline and call.deadline < timezone.now() + needed:
            call.deadline = timezone.now() + 2 * needed
            Call.objects.filter(pk=call.pk, status=Status.RUNNING).update(deadline=call.deadline)
            release_connection()

    def _shown(self, said: dict[str, Any]) -> dict[str, Any]:
        shaping = shaping_for(self._call.action, self._call.user)
        return (
            said | shaping.outcome({"headers": {"message": said.get("message")}})["headers"]
            if shaping
            else said
        )

    def progress(self, said: dict[str, Any]) -> None:
        self._allow(0)
        self._client.progress(self._shown(said))

    def ask(self, question: dict[str, Any]) -> dict[str, Any] | None:
        call = self._call
        self._allow(LONGEST_ANSWER_WAIT)
        session_history.mark_labels(call.session_id, [call])
        # A form's defaults and choices can hold what a mask hides, and masking them would break the form.
        answer = None if shaping_for(call.action, call.user) else self._client.ask(question)
        # An answer goes out to the target. It may hold a password, so only its fields' names are kept.
        body = {
            "reason": question.get("message", "")[:2000],
            "status": answer["action"] if answer else "unanswered",
        }
        record_event(
            call,
            Kind.QUESTION_CHANGED,
            body | {"fields": list((answer or {}).get("content") or ())},
            actor=ACTOR,
        )
        release_connection()
        return answer

    def is_cancelled(self) -> bool:
        return self._client.is_cancelled() or bool(signals.take("stop", self._call.pk))
