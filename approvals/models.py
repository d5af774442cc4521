import uuid
from dataclasses import asdict, dataclass, field
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.actors import history
from audit.fields import JSONText


@dataclass(frozen=True)
class QuorumRule:
    """`quorum` votes from among these users and groups, which are given by id."""

    label: str
    users: list[int]
    groups: list[int]
    quorum: int
    confirms: bool = False  # it asks someone to confirm their own request, which no stand-in can do
    excluding: list[int] = field(default_factory=list)  # people for whom a step of the request is made

    def __str__(self) -> str:
        return f"{self.quorum} from {self.label}"

    def includes(self, user: Any) -> bool:
        is_named = user.pk in self.users or any(group.pk in self.groups for group in user.groups.all())
        return is_named and user.pk not in self.excluding

    def people(self, *, barring: list[int]) -> models.QuerySet[Any]:
        """`barring` are those whose request it is."""
        return _eligible(
            users=self.users,
            groups=self.groups,
            excluding=[] if self.confirms else [*barring, *self.excluding],
        )


class AbsenceQuerySet(models.QuerySet["Absence"]):
    def current(self) -> "AbsenceQuerySet":
        now = timezone.now()
        return self.filter(
            starts_at__lte=now, ends_at__gt=now, person__is_active=True, stand_in__is_active=True
        )


class Absence(models.Model):
    """While it lasts, the stand-in may cast this person's vote. A stand-in's own stand-in may not."""

    person = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    stand_in = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    announced = models.BooleanField(default=False, help_text="The stand-in was told what waited.")

    objects = AbsenceQuerySet.as_manager()

    class Meta:
        verbose_name, verbose_name_plural = _("stand-in"), _("stand-ins")
        ordering = ["starts_at"]

    def __str__(self) -> str:
        return f"{self.stand_in} for {self.person}"


def stood_in_for(user: Any) -> list[int]:
    return list(Absence.objects.current().filter(stand_in=user).values_list("person", flat=True))


def _naming(person: int) -> Q:
    by_name = Approval.reviewers.through.objects.filter(user=person).values("approval")
    by_group = Approval.reviewer_groups.through.objects.filter(group__user=person).values("approval")
    return Q(pk__in=by_name) | Q(pk__in=by_group)


def _unvoted_by(person: int) -> Q:
    votes = Review.objects.filter(approval=OuterRef("pk"), digest=OuterRef("digest"))
    return ~Q(Exists(votes.filter(Q(reviewer=person) | Q(on_behalf_of=person))))


def _own(person: int) -> Q:
    return Q(requester=person) | Q(asked_by=person, asked_by__isnull=False)


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def awaiting(self, user: Any) -> "ApprovalQuerySet":
        """Those that this person may decide now, for themselves or as a stand-in."""
        to_confirm = Q(is_confirmation=True) | Q(confirmer=user.pk, confirmer__isnull=False)
        decidable = _naming(user.pk) & (to_confirm | ~_own(user.pk))
        for absent in stood_in_for(user):
            decidable |= (
                _naming(absent)
                & _unvoted_by(absent)
                & ~_own(absent)
                & ~_own(user.pk)
                & Q(is_confirmation=False, takes_stand_ins=True)
            )
        return self.filter(
            decidable, _unvoted_by(user.pk), status=Approval.Status.PENDING, expires_at__gt=timezone.now()
        )

    def gained_through(self, absence: Absence) -> "ApprovalQuerySet":
        return self.filter(_naming(absence.person_id)).exclude(_naming(absence.stand_in_id))

    def concerning(self, user: Any) -> "ApprovalQuerySet":
        ways = (
            _naming(user.pk)
            | Q(requester=user)
            | Q(pk__in=Review.objects.filter(reviewer=user).values("approval"))
        )
        for absent in stood_in_for(user):
            ways |= _naming(absent) & Q(
                status=Approval.Status.PENDING, is_confirmation=False, takes_stand_ins=True
            )
        return self.filter(ways)


class Approval(models.Model):
    class Status(models.TextChoices):
        PENDING = "pending", _("Pending")
        APPROVED = "approved", _("Approved")
        REJECTED = "rejected", _("Rejected")
        EXPIRED = "expired", _("Expired")
        CANCELLED = "cancelled", _("Cancelled")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    digest = models.CharField(max_length=64)
    summary = models.TextField(_("summary"))
    requester = models.ForeignKey(
        settings.AUTH_USER_MODEL, verbose_name=_("requester"), on_delete=models.PROTECT, related_name="+"
    )
    asked_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        null=True,
        on_delete=models.PROTECT,
        related_name="+",
        help_text="For the requester.",
    )
    is_confirmation = models.BooleanField(help_text="The requester decides, not other people.")
    confirmer = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        null=True,
        on_delete=models.PROTECT,
        related_name="+",
        db_index=False,
        help_text="The requester, where they must confirm and other people must approve too.",
    )
    takes_stand_ins = models.BooleanField(default=True)
    quorum = models.PositiveSmallIntegerField(default=1)
    needs = JSONText(default=list, help_text="Each must be met. The reviewers are everyone they name.")
    reviewers = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="+", blank=True)
    reviewer_groups = models.ManyToManyField(Group, related_name="+", blank=True)
    status = models.CharField(_("status"), max_length=9, choices=Status, default=Status.PENDING.value)
    created_at = models.DateTimeField(_("asked"), default=timezone.now)
    expires_at = models.DateTimeField(_("expires"))
    escalates_at = models.DateTimeField(
        null=True, db_index=True, help_text="When more people are to be told."
    )
    history = history(excluded_fields=["escalates_at"])

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        verbose_name, verbose_name_plural = _("approval"), _("approvals")
        ordering = ["-created_at"]
        indexes = [models.Index(fields=["status", "expires_at"])]

    def __str__(self) -> str:
        return self.summary

    @property
    def is_overdue(self) -> bool:
        return self.expires_at <= timezone.now()

    def ask(self, needs: list[QuorumRule]) -> None:
        if (stored := [asdict(need) for need in needs]) != self.needs:
            self.needs, self.quorum = stored, max(need.quorum for need in needs)
            confirmers = [need.users[0] for need in needs if need.confirms]
            self.is_confirmation = len(confirmers) == len(needs)
            own = (self.requester_id, self.asked_by_id)
            self.confirmer_id = (
                None if self.is_confirmation else max(confirmers, key=own.__contains__, default=None)
            )
            self.save(update_fields=["needs", "quorum", "is_confirmation", "confirmer"])
            self.reviewers.set({user for need in needs for user in need.users})
            self.reviewer_groups.set({group for need in needs for group in need.groups})

    @property
    def barred(self) -> list[int]:
        """Those who may not approve it, since it is their request."""
        return (
            []
            if self.is_confirmation
            else [person for person in (self.requester_id, self.asked_by_id) if person]
        )

    def eligible(self) -> models.QuerySet[Any]:
        """The people who have a vote now. A superuser is no exception."""
        excluded = [person for person in self.barred if person != self.confirmer_id]
        return _eligible(
            users=self.reviewers.values("pk"), groups=self.reviewer_groups.all(), excluding=excluded
        )

    def is_for_confirming_by(self, person: Any) -> bool:
        return self.is_confirmation or person.pk == self.confirmer_id

    def takes(self, need: QuorumRule, voter: Any) -> bool:
        """Whether this person's vote would count towards that need."""
        return need.includes(voter) and (need.confirms or voter.pk not in self.barred)

    def _stands_for(self, need: QuorumRule, review: "Review") -> bool:
        people = {review.reviewer, review.voter}
        if not all(one.is_active for one in people):
            return False
        if review.on_behalf_of and any(one.pk in (*self.barred, *need.excluding) for one in people):
            return False
        return self.takes(need, review.voter)

    def counts(self, review: "Review") -> bool:
        """Whether a vote still stands: it is on this version, and its author may still decide."""
        return review.digest == self.digest and any(
            self._stands_for(QuorumRule(**need), review) for need in self.needs
        )

    def votes_for(self, needs: list[QuorumRule], digest: str) -> list[tuple[QuorumRule, int]]:
        """To read this for many approvals, prefetch the groups of each review's reviewer and `on_behalf_of`."""
        agreeing = [
            review
            for review in self.reviews.all()
            if review.decision == Review.Decision.APPROVE and review.digest == digest
        ]
        return [(need, sum(self._stands_for(need, review) for review in agreeing)) for need in needs]

    def progress(self) -> list[tuple[QuorumRule, int]]:
        return self.votes_for([QuorumRule(**need) for need in self.needs], self.digest)

    def is_met(self) -> bool:
        return bool(self.needs) and all(votes >= need.quorum for need, votes in self.progress())

    def tally(self) -> str:
        return "; ".join(f"{votes} of {need}" for need, votes in self.progress())

    @property
    def url(self) -> str:
        return settings.REACH_PUBLIC_URL + reverse("admin:approvals_approval_change", args=[self.pk])

    def reopen(self, digest: str) -> None:
        """Votes belong to a digest, so a new one starts from none."""
        self.status, self.digest = self.Status.PENDING.value, digest
        self.save(update_fields=["status", "digest", "expires_at"])

    def note_lapsed_votes(self) -> bool:
        """Returns whether one that had lapsed would count again."""
        votes = self.reviews.filter(digest=self.digest)
        lapsed = [vote.pk for vote in votes if not self.counts(vote)]
        votes.filter(pk__in=lapsed).update(lapsed=True)
        return bool(votes.filter(lapsed=True).exclude(pk__in=lapsed).update(lapsed=False))

    def close(self, status: "Approval.Status") -> None:
        self.note_lapsed_votes()
        self.status = status
        self.save(update_fields=["status"])


def _eligible(*, users: Any, groups: Any, excluding: list[int]) -> models.QuerySet[Any]:
    people = get_user_model().objects.filter(is_active=True)
    members = people.filter(groups__in=groups).values("pk")
    return people.filter(Q(pk__in=users) | Q(pk__in=members), ~Q(pk__in=excluding))


class Review(models.Model):
    class Decision(models.TextChoices):
        APPROVE = "approve", _("Approve")
        DENY = "deny", _("Deny")

    approval = models.ForeignKey(Approval, on_delete=models.PROTECT, related_name="reviews")
    reviewer = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    on_behalf_of = models.ForeignKey(
        settings.AUTH_USER_MODEL, null=True, on_delete=models.PROTECT, related_name="+"
    )
    standing = models.UUIDField(null=True, help_text="The standing approval that cast it.")
    decision = models.CharField(max_length=7, choices=Decision)
    digest = models.CharField(max_length=64)
    comment = models.TextField(blank=True)
    edited = models.BooleanField(default=False, help_text="It came with an edit of the request.")
    lapsed = models.BooleanField(default=False, help_text="It no longer counted when the request ended.")
    created_at = models.DateTimeField(default=timezone.now)
    history = history(excluded_fields=["lapsed"])

    class Meta:
        ordering = ["created_at"]
        constraints = [
            models.UniqueConstraint(fields=["approval", "reviewer", "digest"], name="one_vote_each")
        ]

    def __str__(self) -> str:
        return f"{self.reviewer}: {self.decision}"

    @property
    def voter(self) -> Any:
        """Whose vote it is."""
        return self.on_behalf_of or self.reviewer
