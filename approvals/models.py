import uuid
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db import models
from django.db.models import Q
from django.utils import timezone

from audit.actors import history


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def addressed_to(self, user: Any) -> "ApprovalQuerySet":
        """Those that name this person, or a group of theirs, as a reviewer."""
        by_name = Approval.reviewers.through.objects.filter(user=user).values("approval")
        by_group = Approval.reviewer_groups.through.objects.filter(group__user=user).values("approval")
        return self.filter(Q(pk__in=by_name) | Q(pk__in=by_group))

    def awaiting(self, user: Any) -> "ApprovalQuerySet":
        return (
            self.addressed_to(user)
            .filter(status=Approval.Status.PENDING, expires_at__gt=timezone.now())
            .exclude(reviews__reviewer=user)
            .exclude(requester=user, is_confirmation=False)
        )

    def concerning(self, user: Any) -> "ApprovalQuerySet":
        reviewed = Review.objects.filter(reviewer=user).values("approval")
        return self.addressed_to(user) | self.filter(Q(requester=user) | Q(pk__in=reviewed))


class Approval(models.Model):
    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"
        EXPIRED = "expired"
        CANCELLED = "cancelled"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    digest = models.CharField(max_length=64)
    summary = models.TextField()
    requester = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    is_confirmation = models.BooleanField(help_text="The requester decides, not other people.")
    quorum = models.PositiveSmallIntegerField(default=1)
    reviewers = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="+", blank=True)
    reviewer_groups = models.ManyToManyField(Group, related_name="+", blank=True)
    status = models.CharField(max_length=9, choices=Status, default=Status.PENDING.value)
    created_at = models.DateTimeField("asked", default=timezone.now)
    expires_at = models.DateTimeField("expires")
    history = history()

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        ordering = ["-created_at"]
        indexes = [models.Index(fields=["status", "expires_at"])]

    def __str__(self) -> str:
        return self.summary

    @property
    def is_overdue(self) -> bool:
        return self.expires_at <= timezone.now()

    def eligible(self) -> models.QuerySet[Any]:
        """The people whose vote counts now. A superuser is no exception."""
        return eligible(
            users=self.reviewers.all(),
            groups=self.reviewer_groups.all(),
            excluding=None if self.is_confirmation else self.requester_id,
        )

    def votes(self) -> int:
        return self.reviews.filter(
            decision=Review.Decision.APPROVE, digest=self.digest, reviewer__in=self.eligible()
        ).count()

    def close(self, status: "Approval.Status") -> None:
        self.status = status
        self.save(update_fields=["status"])


def eligible(*, users: Any, groups: Any, excluding: int | None) -> models.QuerySet[Any]:
    people = get_user_model().objects.filter(is_active=True)
    members = people.filter(groups__in=groups).values("pk")
    return people.filter(Q(pk__in=[user.pk for user in users]) | Q(pk__in=members), ~Q(pk=excluding))


class Review(models.Model):
    class Decision(models.TextChoices):
        APPROVE = "approve"
        DENY = "deny"

    approval = models.ForeignKey(Approval, on_delete=models.PROTECT, related_name="reviews")
    reviewer = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    decision = models.CharField(max_length=7, choices=Decision)
    digest = models.CharField(max_length=64)
    comment = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    history = history()

    class Meta:
        ordering = ["created_at"]
        constraints = [
            models.UniqueConstraint(fields=["approval", "reviewer", "digest"], name="one_vote_each")
        ]

    def __str__(self) -> str:
        return f"{self.reviewer}: {self.decision}"
