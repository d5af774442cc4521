"""A tool call that its client follows: progress, a server's questions, the approval link, and cancelling."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID, uuid4

import mcp_types as types
from django.core import signing
from pydantic import ValidationError

from probes.sandbox.watching import LONGEST_ANSWER_WAIT, Watcher
from reach_platform.accounts.models import Session
from reach_platform.gateway import signals, waiting
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.outbound import relay
from reach_platform.mcp import tasks
from reach_platform.mcp.results import Told
from reach_platform.runtime.threads import Threads

Answer = Told | Problem
_PAUSE = 0.1
_SALT = "reach.input"
_LAPSED = Problem(
    Code.BAD_REQUEST, "This requestState is not one of this session's, or is too old. Call again without it."
)


@dataclass(frozen=True)
class Question:
    """Its answer comes in another request, perhaps to another process."""

    id: str
    params: dict[str, Any]
    call_id: str
    is_link: bool = False  # to the approval page. The answer says only whether the user opened it.


def modes_of(capabilities: Any) -> frozenset[str]:
    """How a client can put a question to its user."""
    offered = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    if not isinstance(offered, dict):
        return frozenset()
    return frozenset(offered.keys() & {"form", "url"} or {"form"})


def send_answer(session: Session, question_id: str, answer: Any) -> None:
    try:
        checked = types.ElicitResult.model_validate(answer).model_dump(
            mode="json", include={"action", "content"}, exclude_none=True
        )
    except ValidationError:
        checked = {"action": "cancel"}
    signals.send("answer", session.pk, question_id, value=checked)


def await_answer(session: Session, question_id: str, is_wanted: Callable[[], bool]) -> dict[str, Any] | None:
    until = time.monotonic() + LONGEST_ANSWER_WAIT
    while time.monotonic() < until and is_wanted() and not waiting.stopping.is_set():
        if answer := signals.take("answer", session.pk, question_id):
            return dict(answer)
        time.sleep(_PAUSE)
    return None


class LiveCall(Watcher):
    """The pipeline's thread calls its `Watcher` methods, and the event loop reads `events`."""

    def __init__(self, session: Session, modes: frozenset[str], stop_key: tuple[Any, ...] = ()) -> None:
        self.session, self.modes, self._stop_key = session, modes, stop_key
        self._loop, self._said = asyncio.get_running_loop(), asyncio.Queue[dict[str, Any] | Question]()
        self.is_gone = self.is_handed_over = False  # its client has left; or will come back in a new request

    def progress(self, said: dict[str, Any]) -> None:
        if not self.is_handed_over:
            self._loop.call_soon_threadsafe(self._said.put_nowait, said)

    def ask(self, question: dict[str, Any]) -> dict[str, Any] | None:
        poll = waiting.long_poll.get()
        if question.get("mode", "form") not in self.modes or not poll:
            return None
        asked = Question(f"reach-{uuid4().hex}", question, str(poll.call_id))
        if self.is_handed_over:
            signals.send("question", asked.call_id, value=vars(asked))
        else:
            self._loop.call_soon_threadsafe(self._said.put_nowait, asked)
        return await_answer(self.session, asked.id, lambda: not self.is_gone)

    def is_cancelled(self) -> bool:
        return self.is_gone or bool(self._stop_key and signals.take(*self._stop_key))

    async def events(
        self, threads: Threads, work: Callable[[], Answer]
    ) -> AsyncIterator[dict[str, Any] | Question | Answer]:
        """Progress and questions, and last the answer."""

        def followed() -> Answer:
            earlier = relay.client.set(self)
            try:
                return work()
            finally:
                relay.client.reset(earlier)

        running = asyncio.ensure_future(threads.run(followed, if_cut_off=partial(Told, is_work=True)))
        while not (running.done() and self._said.empty()):
            hearing = asyncio.ensure_future(self._said.get())
            try:
                await asyncio.wait([running, hearing], return_when=asyncio.FIRST_COMPLETED)
            finally:
                hearing.cancel()
            if hearing.done() and not hearing.cancelled():
                yield hearing.result()
        yield running.result()

    def link_for(self, answer: Answer) -> Question | None:
        if (
            isinstance(answer, Problem)
            or "url" not in self.modes
            or answer.data.get("status") != "pending_approval"
        ):
            return None
        name, message = (
            f"reach-{uuid4().hex}",
            "This waits for a person's approval. Open its page to decide, or to follow it.",
        )
        params = {
            "mode": "url",
            "url": answer.data["approval"]["url"],
            "message": message,
            "elicitationId": name,
        }
        return Question(name, params, answer.data["id"], is_link=True)


def after_link(session: Session, call_id: str, answer: Any) -> Answer:
    """It is never a vote. A user who has opened the page is given a while to decide there."""
    has_opened = isinstance(answer, dict) and answer.get("action") == "accept"
    return tasks.find(session, call_id, cancel=False, wait=waiting.LONGEST_WAIT * has_opened)


def as_input_required(session: Session, question: Question) -> dict[str, Any]:
    state = signing.dumps([str(session.pk), question.id, question.call_id, question.is_link], salt=_SALT)
    asked = {
        "method": "elicitation/create",
        "params": {k: v for k, v in question.params.items() if k != "elicitationId"},
    }
    return {"resultType": "input_required", "inputRequests": {"reach": asked}, "requestState": state}


def resume(session: Session, state: Any, answer: Any) -> Answer | Question:
    """For a client that comes back with its user's answer. The call has been running all along."""
    try:
        owner, question_id, call_id, is_link = signing.loads(str(state), salt=_SALT, max_age=3600)
    except signing.BadSignature:
        return _LAPSED
    if owner != str(session.pk):
        return _LAPSED
    if is_link:
        return after_link(session, call_id, answer)
    send_answer(session, question_id, answer)
    while (
        not waiting.while_running(UUID(call_id), until=time.monotonic() + _PAUSE)
        and not waiting.stopping.is_set()
    ):
        if following := signals.take("question", call_id):
            return Question(**following)
    return tasks.find(session, call_id, cancel=False)
