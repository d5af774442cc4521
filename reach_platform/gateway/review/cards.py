"""What a card in Slack or Feishu shows of a request, and whether that is enough to decide it by."""

from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agent_reach import exact_json
from approvals.models import Approval, Review
from audit.redaction import MASK
from audit.timeline import shown
from probes.kinds.message.config import VOTE_SECRETS
from probes.models import Action, Probe
from reach_platform.accounts import mfa
from reach_platform.accounts.models import User
from reach_platform.gateway.access.config import latest
from reach_platform.gateway.access.stored_results import may_read_whole
from reach_platform.gateway.models import OPEN_PLAN, UNFINISHED, Call, Notice, Plan, Preview, Status
from reach_platform.gateway.outbound.snapshots import BUILT_IN
from reach_platform.gateway.policy.reasons import reasons_of
from reach_platform.gateway.review import plan_terms, step_previews
from reach_platform.gateway.review.holds import why
from reach_platform.gateway.review.twins import LIVE, twins_known_to
from reach_platform.gateway.summaries import headline_of, leading_params, plan_summary

_LONGEST = 2800  # characters. A section in Slack takes 3,000.


@dataclass(frozen=True)
class Card:
    title: str
    lines: list[str]
    note: str = ""
    takes_votes: bool = False

    def as_json(self) -> dict[str, Any]:
        words = {"approve": _("Approve"), "deny": _("Deny"), "open": _("Open"), "reason": _("Reason")}
        return vars(self) | {"words": words}


class _NeedsThePage(Exception):
    """The message says why."""


def is_asked_to_take_votes(via: Probe) -> bool:
    in_chat = Q(approve_in_chat=True) | Q(approve_in_chat=None, probe__approve_in_chat=True)
    through_it = Q(notify_via=via.slug) | Q(notify_via="", probe__notify_via=via.slug)
    by_probe = Probe.objects.filter(approve_in_chat=True, notify_via=via.slug)
    return by_probe.exists() or Action.objects.filter(in_chat, through_it).exists()


def needs_socket(via: Probe) -> bool:
    config, secrets = via.kind.config, via.secrets
    if config.channel == "slack":
        return "app_token" in secrets
    return bool(config.has_cards and not secrets.keys() & VOTE_SECRETS and find_spec("lark_oapi"))


def hears_presses(via: Probe) -> bool:
    return bool(via.secrets.keys() & VOTE_SECRETS) or needs_socket(via)


def states_of(cards: QuerySet[Notice]) -> dict[Any, str]:
    """For each card, text that changes whenever it would look different. It ends in a full stop once it cannot."""
    columns = [
        f"{work}__{name}"
        for work in ("call", "plan")
        for name in ("status", "approval__status", "approval__digest")
    ]
    rows = cards.values_list("pk", *columns).annotate(
        Count("call__approval__reviews"), Count("plan__approval__reviews")
    )
    unfinished = {*UNFINISHED, *OPEN_PLAN}
    return {pk: " ".join(map(str, rest)) + "." * unfinished.isdisjoint(rest) for pk, *rest in rows}


def update_outdated() -> None:
    sent = Notice.objects.filter(is_card=True, status=Notice.Status.SENT)
    if earlier := dict(sent.values_list("pk", "shown")):
        outdated = [pk for pk, state in states_of(sent).items() if state != earlier.get(pk, state)]
        sent.filter(pk__in=outdated).update(status=Notice.Status.PENDING, attempts=0, due_at=timezone.now())


def card_of(notice: Notice, *, voter: User | None = None) -> Card:
    """`voter` is whoever has pressed a button. Until then, that is taken to be its recipient."""
    work = notice.call or notice.plan
    assert work and work.approval
    approval, voter = work.approval, voter or notice.recipient
    title = plan_summary(work) if isinstance(work, Plan) else headline_of(work)
    who = _("%(agent)s, for %(user)s") % {"agent": work.agent, "user": work.user.label}
    cast = approval.reviews.filter(digest=approval.digest).select_related("reviewer")
    votes = [f"{vote.reviewer.label}: {_decision(vote)}" for vote in cast]
    if approval.status != Approval.Status.PENDING:
        return Card(title, [who, *votes], str(work.get_status_display()))
    if approval.digest != notice.digest:
        return Card(title, [who], _("This request has changed since you opened it. Read it again."))
    if notice.recipient and not Approval.objects.awaiting(notice.recipient).filter(pk=approval.pk).exists():
        return Card(title, [who, *votes], str(work.get_status_display()))
    try:
        details = (
            _of_plan(work, notice.recipient) if isinstance(work, Plan) else _of_call(work, notice.recipient)
        )
        lines = [who, *details, *votes]
        if len("\n".join(lines)) > _LONGEST:
            raise _NeedsThePage(_("This is more than a card can show. Open it to decide."))
    except _NeedsThePage as reason:
        return Card(title, [who], str(reason))
    obstacle = _obstacle(work, notice.via, voter, lines)
    return Card(title, lines, obstacle, takes_votes=not obstacle)


def _decision(vote: Review) -> str:
    return _("approved") if vote.decision == Review.Decision.APPROVE else _("denied")


def _obstacle(work: Call | Plan, via: Probe, voter: User | None, lines: list[str]) -> str:
    config = via.kind.config
    if any(MASK in line for line in lines):
        return _("Some values are masked here. Open it to decide.")
    has_factor = (
        voter and (mfa.has_factor(voter) or mfa.is_required(voter)) and not config.counts_as_second_factor
    )
    if has_factor or any(action.setting("fresh_mfa") for action in work.actions):
        return _("This needs your second factor. Open it to decide.")
    is_allowed = all(action.setting("approve_in_chat") for action in work.actions) and hears_presses(via)
    is_known = voter is None or config.channel in voter.addresses
    return "" if is_allowed and is_known else _("Open it to decide.")


def _text(value: Any) -> str:
    """On one line, so that no value can pose as another line of the card."""
    is_plain = isinstance(value, str) and value and value == " ".join(value.split())
    return shown(value if is_plain else exact_json.dumps(value)).replace("\u2028", " ").replace("\u2029", " ")


def _of_call(call: Call, reader: User | None) -> list[str]:
    preview = Preview.objects.filter(call=call).exclude(seal="").first()
    lines = _details(call, preview, reader, call)
    if reader is None:
        # A group is shown no more than a plain notice would show it.
        has_twin = (
            call.write and Call.objects.twins_of(call).filter(status__in=(*LIVE, Status.REJECTED)).exists()
        )
        if (
            preview
            or call.held_for
            or has_twin
            or set(lines[: len(call.params)]) != set(leading_params(call))
        ):
            raise _NeedsThePage(_("Not everyone who sees this card may see its details. Open it to decide."))
        return lines
    others = {twin.status for twin in twins_known_to(reader, [call])[call.pk]}
    lines += [f"⚠ {_('rejected before')}"] * (Status.REJECTED in others)
    lines += [f"⚠ {_('asked twice')}"] * (call.write and not others.isdisjoint(LIVE))
    return lines + [f"{_('Reason')}: {_text(call.redactor(call.reason))}"] * bool(call.reason)


def _of_plan(plan: Plan, reader: User | None) -> list[str]:
    steps, lines, today = plan.live_steps, [], latest()
    for step, found in zip(steps, plan_terms.each_requirement(plan, steps, timedelta.max), strict=True):
        is_theirs = reader and (reader == step.user or any(need.includes(reader) for need in found.needs))
        is_granted = (
            reader and not step.links and not step.action.has_snapshot and today.may_call(reader, step.action)
        )
        if not (is_theirs or is_granted):
            raise _NeedsThePage(_("Not everyone who sees this card may see its details. Open it to decide."))
        call = step.as_call()
        call.created_at = plan.created_at
        lines.append(f"{step.position + 1}. {step.action.title or step.action.name}")
        lines += _details(call, step_previews.preview_of(step), reader, step)
        lines += [
            f"{_text(name)} ← {_text(link)} {_text(step.bounds[name]) if name in step.bounds else ''}"
            for name, link in step.links.items()
        ]
    return lines


def _details(call: Call, preview: Preview | None, reader: User | None, held: Any) -> list[str]:
    """`held` is the call or the step, whichever says why it waits."""
    if call.undoes_id or (call.has_snapshot and not preview):
        raise _NeedsThePage(_("Open it to decide."))
    lines = [f"{_text(name)}: {_text(value)}" for name, value in call.redactor(call.params).items()]
    if preview and (
        reader != call.user or (preview.source != BUILT_IN and may_read_whole(call, preview.source))
    ):
        lines += _changes(preview)
    rules = (call.context or {}).get("rules", [])
    lines += [f"• {_text(why(reason, call, rules))}" for reason in reasons_of(held)]
    unknown = _("value of unknown origin")
    return lines + [
        f"⚠ {unknown}: {_text(one['param'])} = {_text(call.redactor(one['value']))}"
        for one in call.held_for or ()
    ]


def _changes(preview: Preview) -> list[str]:
    """A file, a push and a screenshot are for the page."""
    state = None if preview.error or preview.changes else preview.data["state"]
    if preview.source != BUILT_IN and state is not None:
        fields = state.items() if isinstance(state, dict) else [("", state)]
        return [f"{_('The current state')}:", *(f"  {_text(name)}: {_text(value)}" for name, value in fields)]
    after = state and "rows" in state and preview.data.get("after")
    if (
        not (state and after)
        or state["truncated"]
        or state.get("more")
        or len(after["rows"]) not in (0, len(state["rows"]))
    ):
        raise _NeedsThePage(_("This is more than a card can show. Open it to decide."))
    if not after["rows"]:
        return [f"− {_text(row)}" for row in state["rows"]]
    key = state["columns"][0]
    return [
        f"{_text(key)} {_text(row[key])}, {_text(name)}: {_text(row[name])} → {_text(new.get(name))}"
        for row, new in zip(state["rows"], after["rows"], strict=True)
        for name in state["columns"]
        if new.get(name) != row[name]
    ]
