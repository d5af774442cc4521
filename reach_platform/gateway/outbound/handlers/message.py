"""Messages: from a name to an address, the limits that prevent storms, and questions put to people."""

from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from agent_reach import ProbeError
from audit.append import Entry
from probes.kinds.base import out_of_bounds
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.accounts.directory import address_of, people_named
from reach_platform.accounts.models import Session, User
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits.rate_limits import Limit, using
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound import questions
from reach_platform.gateway.outbound.handlers.base import ProbeHandler, Send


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
    def target(self, action: Action, params: dict[str, Any], session: Session) -> str:
        place = action.address(params)
        if "approval_id" in params:
            questions.open_question(params["approval_id"], action.probe, session.agent, session.user)
        person = recipient_of(action, params)
        return f"{place}, to {_described(person)}" if person else place

    def recipient_address(self, action: Action, params: dict[str, Any]) -> str:
        config = action.probe.kind.config
        people = [] if config.broadcasts else people_named(params.get("to", ""), config.recipients)
        return " ".join(address_of(person, config.channel) for person in people)

    def limits(self, action: Action, params: dict[str, Any], session: Session) -> Entry:
        if "text" not in params:
            return Entry()
        probe, agent, config = action.probe, session.agent, action.probe.kind.config
        person = None if config.broadcasts else recipient_of(action, params)
        recipient, sender = (
            f"to:{probe.pk}:{person and person.pk}",
            f"from:{probe.pk}:{agent.pk}:{session.user_id}",
        )
        return using(
            [
                Limit(recipient, config.recipient_rate_limit, f"messages to {person or probe}"),
                Limit(sender, config.sender_rate_limit, f"messages from {agent.slug}"),
            ]
        )

    def perform(self, call: Call, send: Send) -> Outcome:
        operation = call.action.definition["operation"]
        try:
            if operation == "revoke_approval":
                return self._withdraw(call, send)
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
        outcome = send(message)
        if question and outcome.error and outcome.error["code"] != "outcome_unknown":
            questions.withdraw(call, actor="gateway")
        return replace(outcome, result=outcome.result and outcome.result | {"to": person and person.username})

    def _withdraw(self, call: Call, send: Send) -> Outcome:
        asking = questions.open_question(call.params["approval_id"], call.probe, call.agent, call.user)
        if not questions.withdraw(asking, actor=f"agent:{call.agent.slug}"):
            raise out_of_bounds("That question has just been answered.")
        handle = (asking.result or {}).get("message_id")
        recalled = bool(handle) and not send({"recall": handle}).error
        return Outcome({"withdrawn": True, "recalled": recalled}, None, "", 0)
