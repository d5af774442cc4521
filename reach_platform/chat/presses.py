"""Turning a press into an ordinary vote. Its vendor's signature has been checked."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connection
from django.utils import translation
from django.utils.translation import gettext as _

from approvals.models import Review
from audit.chain import record
from audit.models import Kind
from probes.models import Probe
from reach_platform.accounts.directory import people_with_chat_id
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Notice
from reach_platform.gateway.review import cards, decisions, votes

_PATIENCE = 2  # seconds. Both vendors show an error after three.
_voters = ThreadPoolExecutor(4, "press")


@dataclass(frozen=True)
class Press:
    card: str
    message_id: str
    workspaces: list[str]
    person_ids: list[str]
    decision: Review.Decision
    reason: str


def listening(slug: str) -> Probe | None:
    probes = Probe.objects.filter(type="message", state=Probe.State.ACTIVE).exclude(
        health__tripped_by_hand=True
    )
    probe = probes.filter(slug=slug).first()
    return probe if probe and probe.kind.config.has_cards else None


def vote_in_time(via: Probe, press: Press, *, refuse_later: Callable[[str], None]) -> tuple[bool, str] | None:
    """Whether it counted, and what to tell whoever pressed. None if it is still being counted."""

    def count() -> tuple[bool, str]:
        with closing(connection):
            return _vote(via, press)

    def report(late: Future[tuple[bool, str]]) -> None:
        has_counted, said = late.result()
        if not has_counted:
            with closing(connection):
                refuse_later(said)

    connection.close()  # or those who wait could hold every connection of the pool
    counting = _voters.submit(count)
    if wait([counting], _PATIENCE).done:
        return counting.result()
    counting.add_done_callback(report)
    return None


def _vote(via: Probe, press: Press) -> tuple[bool, str]:
    people = people_with_chat_id(via.kind.config.channel, press.person_ids)
    person = people[0] if len(people) == 1 else None
    with translation.override(person.language_for() if person else settings.LANGUAGE_CODE):
        notice = _card_pressed(via, press)
        if refusal := _refusal(notice, press, person):
            body = {
                "decision": press.decision,
                "cast_from": "chat",
                "ids": press.person_ids,
                "reason": refusal,
            }
            record(
                Kind.REVIEW_REFUSED,
                body,
                actor=f"user:{person.username}" if person else "chat",
                probe=via.slug,
            )
            return False, refusal
        assert notice and person
        work = notice.call or notice.plan
        assert work and work.approval_id
        answer = decisions.review(
            approval_id=work.approval_id,
            reviewer=person,
            decision=press.decision,
            digest=notice.digest,
            origin=decisions.VoteOrigin(via.kind.config.channel, preview=True),
            comment=press.reason.replace("\0", "").strip()[: decisions.LONGEST_COMMENT],
        )
        if isinstance(answer, Problem):
            return False, answer.message
        return True, _("You approved this.") if press.decision == Review.Decision.APPROVE else _(
            "You denied this."
        )


def _card_pressed(via: Probe, press: Press) -> Notice | None:
    with suppress(ValidationError):  # not an id
        return Notice.objects.filter(
            pk=press.card, via=via, message_id=press.message_id, takes_votes=True
        ).first()
    return None


def _refusal(notice: Notice | None, press: Press, person: User | None) -> str:
    if notice is None or (notice.workspace and set(notice.workspace).isdisjoint(press.workspaces)):
        return _(
            "This is not the card that the gateway sent, so nothing was done. It may have been forwarded."
        )
    if person is None:
        return _(
            "Your chat id does not belong to one person in the gateway, so nothing was done. Ask an administrator."
        )
    if notice.recipient not in (None, person):
        return _("This card was sent to someone else, so nothing was done.")
    work = notice.call or notice.plan
    assert work and work.approval
    if objection := votes.objection(work, work.approval, reviewer=person, digest=notice.digest):
        return objection.message
    card = cards.card_of(notice, voter=person)
    return "" if card.takes_votes else card.note
