"""Carrying a request in words as far as it can go: to its end, to a question, or to an approval."""

import secrets
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from agent_reach import exact_json
from audit.chain import record
from audit.models import Kind
from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway import locks
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls import queries, tool_list
from reach_platform.gateway.calls.serializers import call_as_json
from reach_platform.gateway.calls.submit import dry_run, submit
from reach_platform.gateway.errors import UNKNOWN_ACTION, Code, Problem
from reach_platform.gateway.limits import rate_limits
from reach_platform.gateway.memory import notes
from reach_platform.gateway.memory.memories import SAME_AGAIN
from reach_platform.gateway.models import UNFINISHED, Call, Status
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.sources.grounding import question_about
from reach_platform.gateway.waiting import LONGEST_WAIT
from reach_platform.intents import memory_search, recall
from reach_platform.intents.endpoint import ModelError
from reach_platform.intents.llm import MOST_STEPS, NONE, Model
from reach_platform.intents.models import Intent
from reach_platform.intents.routes import NOTHING_FOUND
from reach_platform.intents.slots import Filled, fill

RATE, MOST_TURNS = "30/m", 8
_NO_MODEL = (
    "No language model is configured, so these are only the actions that may fit. To have the parameters "
    "filled in, set REACH_LLM_URL, REACH_LLM_MODEL and REACH_LLM_KEY to an OpenAI-compatible endpoint."
)
_MESSAGES = {
    "waiting": "A step is waiting. Tell the user, and once it has ended send `continues` with this id.",
    "ready": "Nothing ran. To run this, send `continues` with this id, and `execute`.",
    "needs_clarification": "Ask the user the question, and send their reply with `continues`.",
    "not_enabled": NOTHING_FOUND,
    "no_model": _NO_MODEL,
}


def run_intent(
    session: Session, *, text: str = "", execute: bool = False, continues: UUID | None = None, **tracing: Any
) -> dict[str, Any] | Problem:
    intent = _claim(session, text.strip(), continues, tracing.get("trace_id") or secrets.token_hex(16))
    if isinstance(intent, Problem):
        return intent
    run = _IntentRun(intent, session, execute, tracing)
    try:
        return run.answer(text.strip())
    finally:
        intent.busy_until = timezone.now()
        intent.save()


def _claim(session: Session, text: str, continues: UUID | None, trace_id: str) -> Intent | Problem:
    now, limit = timezone.now(), rate_limits.Limit(f"intents:{session.user_id}", RATE, "requests in words")
    with transaction.atomic():
        locks.hold(limit.key)
        own = Intent.objects.filter(agent=session.agent, user=session.user)
        new = Intent(agent=session.agent, user=session.user, trace_id=trace_id, busy_until=now)
        if (intent := own.filter(pk=continues).first() if continues else new) is None:
            return Problem(Code.NOT_FOUND, "There is no such intent for this agent and user.")
        if not (text or intent.turns):
            return Problem(Code.BAD_REQUEST, "text: Give the user's words.", {"fields": ["text"]})
        if text and len(intent.turns) >= MOST_TURNS:
            return Problem(Code.BAD_REQUEST, f"A request takes at most {MOST_TURNS} turns. Begin a new one.")
        if intent.busy_until > now:
            return rate_limits.retry_later(Code.RATE_LIMITED, "This request is still being worked on.", 1)
        if problem := rate_limits.check_limits([limit]):
            return problem
        rate_limits.use([limit])
        longest_step = 3 * settings.REACH_LLM_TIMEOUT + LONGEST_WAIT
        intent.busy_until = now + timedelta(seconds=MOST_STEPS * longest_step)
        intent.save()
    return intent


@dataclass
class _IntentRun:
    intent: Intent
    session: Session
    execute: bool
    tracing: dict[str, Any]
    calls: list[dict[str, Any]] = field(default_factory=list)
    told: dict[str, Any] = field(default_factory=dict)

    def answer(self, text: str) -> dict[str, Any] | Problem:
        intent = self.intent
        if text:
            self._add_turn(text)
        try:
            outcome = self._advance()
        except ModelError as error:
            outcome = error.problem
        usage = {"prompt_tokens": intent.prompt_tokens, "completion_tokens": intent.completion_tokens}
        if isinstance(outcome, Problem):
            self._record(Kind.INTENT_ANSWERED, {"outcome": outcome.code, **usage})
            return Problem(
                outcome.code,
                outcome.message,
                outcome.details | {"intent": str(intent.id), "calls": self.calls},
            )
        self._record(Kind.INTENT_ANSWERED, {"outcome": outcome, "kind": intent.kind, **usage})
        return {
            "id": str(intent.id),
            "trace_id": intent.trace_id,
            "kind": intent.kind or None,
            "status": outcome,
            "calls": self.calls,
            "clarification": None,
            "candidates": [],
            "message": _MESSAGES.get(outcome),
            "usage": usage,
        } | self.told

    def _record(self, kind: Kind, body: dict[str, Any]) -> None:
        intent, agent = self.intent, self.session.agent.slug
        subjects = {"trace_id": intent.trace_id, "user": self.session.user.username, "agent": agent}
        record(kind, {"intent": str(intent.id)} | body, actor=f"agent:{agent}", **subjects)

    def _add_turn(self, text: str) -> None:
        intent = self.intent
        asked = intent.draft and intent.draft.get("question")
        intent.turns.append({"text": text} | ({"answers": asked} if asked else {}))
        intent.draft = intent.draft and {"action": intent.draft["action"]}
        # Which words are a sensitive value is known only later. The call's own event then has them, masked.
        offered = catalogue.offered_to(self.session.agent)
        guarded = any(offered.order_by().values_list("sensitive", flat=True).distinct())
        self._record(Kind.INTENT_RECEIVED, {"length": len(text)} if guarded else {"utterance": text})

    def _advance(self) -> str | Problem:
        intent = self.intent
        if not settings.REACH_LLM_URL:
            found = recall.search(self.session, intent.words)
            self.told["candidates"] = [catalogue.as_tool(action) for action in found]
            return "no_model" if found else "not_enabled"
        if not intent.kind:
            plan = Model(intent).classify()
            steps = [step[:1000] for step in plan.steps if step.strip()] if plan.kind == "multi_step" else []
            intent.kind, intent.steps = plan.kind, steps or [""]
        for number, step in enumerate(intent.steps):
            if number == len(intent.calls) and (stopped := self._start(step or intent.words, number)):
                return stopped
            if (call := queries.fetch(self.session, UUID(intent.calls[number]))) is None:
                return Problem(Code.NOT_FOUND, "A call of this request is no longer stored. Begin a new one.")
            self.calls.append(told := call_as_json(call))
            if call.status != Status.SUCCEEDED:
                return "waiting" if call.status in UNFINISHED else "stopped"
            if number + 1 < len(intent.steps) and isinstance(
                kept := self._note(call, told["result"], number), Problem
            ):
                return kept
        self.session.notes.filter(key__startswith=self._note_prefix).delete()
        return "done"

    @property
    def _note_prefix(self) -> str:
        return f"{str(self.intent.id)[:8]}.step"

    def _note(self, call: Call, result: Any, number: int) -> dict[str, Any] | Problem:
        value = {"action": call.action_name, "result": call.redactor(result)}
        if len((text := exact_json.dumps(value)).encode()) > notes.LARGEST:
            value = {"cut_short": text[: notes.LARGEST // 6]}
        return notes.keep(self.session, f"{self._note_prefix}{number + 1}", value)

    def _start(self, step: str, number: int) -> str | Problem | None:
        """None once the step has its call."""
        intent, action = self.intent, self._action(step)
        if not isinstance(action, Action):
            return action
        # What was shown as ready is what runs.
        filled = Filled(**intent.draft["filled"]) if "filled" in intent.draft else self._fill(step, action)
        intent.draft["filled"] = asdict(filled)
        shown = {"action": action.name, "remembered": filled.remembered, "confidence": filled.confidence}
        shown["params"] = filled.params | dict.fromkeys(filled.unclear)
        if filled.unclear:
            question = question_about(action, filled.unclear, words=intent.words, user=intent.user)
            intent.draft["question"] = question
            self.told["clarification"] = {"question": question, "fields": filled.unclear} | shown
            return "needs_clarification"

        call_request = CallRequest(
            self.session,
            action.name,
            filled.params,
            utterance=intent.words,
            metadata={"intent": str(intent.id)},
            idempotency_key=f"reach-intent:{intent.id}:{number}",
            remembered=tuple(filled.remembered),
            trace_id=intent.trace_id,
            **{name: value for name, value in self.tracing.items() if name != "trace_id"},
        )
        answer = submit(call_request) if self.execute else dry_run(call_request)
        if isinstance(answer, Problem):
            return answer
        if isinstance(answer, Call):
            intent.calls, intent.draft = [*intent.calls, str(answer.id)], None
            intent.save()
            return None
        self.calls.append(
            shown | {"decision": answer.outcome, "error": answer.problem and answer.problem.as_json()}
        )
        return "ready"

    def _action(self, step: str) -> Action | str | Problem:
        intent = self.intent
        if intent.draft:
            named = Action.objects.filter(name=intent.draft["action"]).values_list("pk", flat=True)
            return next(iter(tool_list.offered(self.session, among=list(named))), UNKNOWN_ACTION)
        found = recall.search(self.session, step, limit=10)
        if not found and SAME_AGAIN.search(intent.words):
            names = [m.action_name for m in memory_search.recall(self.session, intent.words, limit=3)]
            found = tool_list.offered(
                self.session, among=list(Action.objects.filter(name__in=names).values_list("pk", flat=True))
            )
        candidates = [action for action in found if not (intent.kind == "query" and action.is_write)][:5]
        if not candidates or (name := Model(intent).choose(step, candidates)) == NONE:
            return "not_enabled"
        chosen = next((action for action in candidates if action.name == name), None)
        intent.draft = chosen and {"action": name}
        return chosen or UNKNOWN_ACTION

    def _fill(self, step: str, action: Action) -> Filled:
        guesses = {}
        if action.parameters.get("properties"):
            request = f"{step} {' '.join(action.parameters['properties'])}"
            guesses = Model(self.intent).extract(
                step,
                action,
                notes=memory_search.relevant_notes(self.session, request, always=self._note_prefix),
                memories=[
                    m.text for m in memory_search.recall(self.session, step, limit=3, entries_only=True)
                ],
            )
        return fill(action, guesses, session=self.session, words=self.intent.words)
