"""Messages: from a name to an address, the limits that prevent storms, and questions put to people."""

from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from agent_reach import ProbeError
from audit.models import Event
from probes.kinds.base import out_of_bounds
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.accounts.directory import address_of, people_named
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound import questions
from reach_platform.gateway.outbound.handlers.base import ProbeHandler
from reach_platform.gateway.outbound.send import send
from reach_platform.gateway.policy.decision import Decision


def _described(user: User) -> str:
    details = ", ".join(filter(None, [user.display_name, user.department.name if user.department else ""]))
    return f"{user.username} ({details})" if details else user.username


def recipient_of(action: Action, params: dict[str, Any]) -> User | None:
    if "to" not in params:
        return None
    config = action.probe.kind.config
    found = people_named(params["to"], config.recipients)
    if not found:
        raise out_of_bounds(
            "Nobody of that name may be sent messages here. Give a name or username, not an address."
        )
    if len(found) > 1:
        message = f"Several people have that name. Ask the user which: {'; '.join(map(_described, found))}."
        raise ProbeError(
            message,
            code="needs_clarification",
            details={"params": ["to"], "candidates": [u.username for u in found]},
        )
    if not (config.broadcasts or address_of(found[0], config.channel)):
        raise out_of_bounds(f"{found[0]} has no {config.channel} address in the directory. Tell the user.")
    return found[0]


class MessageHandler(ProbeHandler):
    def target(self, decision: Decision) -> str:
        place, params = super().target(decision), decision.params
        if "approval_id" in params:
            questions.open_question(
                params["approval_id"], decision.action.probe, decision.key.agent, decision.user
            )
        person = recipient_of(decision.action, params)
        return f"{place}, to {_described(person)}" if person else place

    def recipient_address(self, action: Action, params: dict[str, Any]) -> str:
        config = action.probe.kind.config
        people = [] if config.broadcasts else people_named(params.get("to", ""), config.recipients)
        return " ".join(address_of(person, config.channel) for person in people)

    def limits(self, decision: Decision) -> list[Limit]:
        if "text" not in decision.params:
            return []
        probe, agent, user = decision.action.probe, decision.key.agent, decision.user
        config = probe.kind.config
        person = None if config.broadcasts else recipient_of(decision.action, decision.params)
        return [
            Limit(
                f"to:{probe.pk}:{person and person.pk}",
                config.recipient_rate_limit,
                f"messages to {person or probe}",
            ),
            Limit(
                f"from:{probe.pk}:{agent.pk}:{user.pk}",
                config.sender_rate_limit,
                f"messages from {agent.slug}",
            ),
        ]

    def perform(self, call: Call, *, recorded: Event) -> Outcome:
        operation = call.action.definition["operation"]
        try:
            if operation == "revoke_approval":
                return self._withdraw(call, recorded)
            person = recipient_of(call.action, call.params)
        except ProbeError as error:
            return Outcome(None, Problem.of(error).as_json(), "", 0, callers_fault=True)
        question = questions.ask(call, person) if person and operation == "send_approval" else None
        config, text = call.probe.kind.config, call.params["text"]
        signature = (
            ""
            if call.action.overrides
            else _("— %(agent)s, for %(user)s") % {"agent": call.agent, "user": call.user}
        )
        lines = [f"{person.label}: {text}" if person and config.broadcasts else text, signature]
        message = {
            "id": str(call.id),
            "text": "\n".join(filter(None, lines)),
            "address": config.address or (address_of(person, config.channel) if person else ""),
            "link": question.url if question else "",
        }
        outcome = send(call, call.action, message, recorded=recorded)
        if question and outcome.error and outcome.error["code"] != "outcome_unknown":
            questions.withdraw(call, actor="gateway")
        return replace(outcome, result=outcome.result and outcome.result | {"to": person and person.username})

    def _withdraw(self, call: Call, recorded: Event) -> Outcome:
        asking = questions.open_question(call.params["approval_id"], call.probe, call.agent, call.user)
        if not questions.withdraw(asking, actor=f"agent:{call.agent.slug}"):
            raise out_of_bounds("That question has just been answered.")
        handle = (asking.result or {}).get("message_id")
        recalled = bool(handle) and not send(call, call.action, {"recall": handle}, recorded=recorded).error
        return Outcome({"withdrawn": True, "recalled": recalled}, None, "", 0)
