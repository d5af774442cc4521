"""Telling people of a change that waits for a second person, and of what became of it."""

from collections.abc import Callable, Iterable

from django.db.models import Q
from django.utils.translation import gettext as _

from approvals.models import Approval
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.gateway import notifications
from reach_platform.gateway.policy import teams


def notify_reviewers(approval: Approval) -> None:
    people = list(approval.eligible()[: notifications.MOST_RECIPIENTS])
    _tell(approval, people, lambda: _("Approval needed: %s"))


def notify_asker(approval: Approval) -> None:
    _tell(approval, [approval.requester], lambda: f"{approval.get_status_display()}: %s")


def _tell(approval: Approval, people: Iterable[User], wording: Callable[[], str]) -> None:
    """`wording` has a place for the summary."""

    def text() -> str:
        return wording() % f"{_('A change of configuration')}\n{approval.summary}\n{approval.requester.label}"

    for via in _channels(approval.requester):
        notifications.post(via, people, text, approval.url)


def _channels(asker: User) -> list[Probe]:
    """Those that carry notices already. A group, or another team's channel, must not learn what is changed."""
    is_named = Q(slug__in=Probe.objects.values("notify_via")) | Q(
        slug__in=Action.objects.values("notify_via")
    )
    names = grants.names_of(asker)
    return [
        via
        for via in Probe.objects.filter(is_named, type="message", state=Probe.State.ACTIVE)
        if not (via.kind.config.broadcasts or teams.are_apart(teams.owners_of(via), names))
    ]
