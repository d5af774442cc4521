import uuid
from datetime import timedelta
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from approvals.models import Approval
from audit.fields import JSONText
from audit.redaction import Redactor
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, Key, Session, User


class Status(models.TextChoices):
    DENIED = "denied", _("Denied")
    PENDING_APPROVAL = "pending_approval", _("Pending approval")
    REJECTED = "rejected", _("Rejected")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")
    QUEUED = "queued", _("Queued")
    RUNNING = "running", _("Running")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")
    UNKNOWN = "unknown", _("Unknown")


UNFINISHED = (Status.PENDING_APPROVAL, Status.QUEUED, Status.RUNNING)
CANCELLABLE = (Status.PENDING_APPROVAL, Status.QUEUED)
# For each state, those it can be reached from.
REACHED_FROM = {
    Status.PENDING_APPROVAL: (Status.QUEUED,),  # for a new reason, or because its preview is stale
    Status.DENIED: UNFINISHED,  # from `running` only for an undo that finds a later change
    Status.REJECTED: (Status.PENDING_APPROVAL,),
    Status.EXPIRED: CANCELLABLE,
    Status.CANCELLED: UNFINISHED,  # from `running` only for a read
    Status.QUEUED: (Status.PENDING_APPROVAL,),
    Status.RUNNING: (Status.QUEUED,),
    Status.SUCCEEDED: (Status.RUNNING, Status.UNKNOWN),
    Status.FAILED: (Status.PENDING_APPROVAL, Status.QUEUED, Status.RUNNING, Status.UNKNOWN),
    Status.UNKNOWN: (Status.RUNNING,),
}


def of_concern_to(user: User) -> Q:
    concerning = Approval.objects.concerning(user)
    return Q(user=user) | Q(approval__in=concerning) | Q(question__in=concerning)


class CallQuerySet(models.QuerySet["Call"]):
    def of_session(self, session: Session) -> "CallQuerySet":
        return self.filter(agent=session.agent_id, user=session.user_id).select_related("approval")

    def visible_to(self, user: User) -> "CallQuerySet":
        return self if user.sees_everything else self.filter(of_concern_to(user))

    def behind(self, approval_id: uuid.UUID) -> "CallQuerySet":
        return self.filter(Q(approval=approval_id) | Q(question=approval_id))

    def with_fingerprint(self, *fingerprints: str) -> "CallQuerySet":
        """By what was asked, or by what an approver made of it."""
        wanted = [fingerprint for fingerprint in fingerprints if fingerprint]
        return self.filter(
            Q(fingerprint__in=wanted) | Q(edited_fingerprint__in=wanted, edited_fingerprint__gt="")
        )

    def like(self, *calls: "Call") -> "CallQuerySet":
        """Those that ask the same as one of these, however they spell it. They are among them."""
        prints = [text for call in calls for text in (call.fingerprint, call.edited_fingerprint)]
        alike = self.filter(likeness__in=[call.likeness for call in calls], likeness__gt="")
        return self.with_fingerprint(*prints) | alike

    def twins_of(self, call: "Call") -> "CallQuerySet":
        """The same call by anyone, through any agent, in the last week: two colleagues may ask for one refund."""
        same = self.like(call).exclude(pk=call.pk)
        return same.filter(updated_at__gt=timezone.now() - timedelta(days=7)).order_by("-updated_at")

    def locked(self) -> "CallQuerySet":
        """A call's row lock also guards its approval. Related rows are read later, so they are fresh."""
        return self.select_for_update(no_key=True)


class Call(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    trace_id = models.CharField(max_length=32)
    depth = models.PositiveSmallIntegerField(default=1, help_text="Above 1 for a call that a probe made.")
    # No constraints on these five: checking one locks a row that every concurrent call shares, and none is deleted.
    agent = models.ForeignKey(
        Agent, verbose_name=_("agent"), on_delete=models.PROTECT, related_name="calls", db_constraint=False
    )
    user = models.ForeignKey(
        User,
        verbose_name=_("user"),
        on_delete=models.PROTECT,
        related_name="calls",
        db_index=False,
        db_constraint=False,
    )
    key = models.ForeignKey(
        Key, on_delete=models.PROTECT, related_name="+", db_index=False, db_constraint=False
    )
    session_id = models.UUIDField()
    client_ip = models.GenericIPAddressField(null=True, blank=True)

    probe = models.ForeignKey(
        Probe,
        verbose_name=_("probe"),
        on_delete=models.PROTECT,
        related_name="calls",
        db_index=False,
        db_constraint=False,
    )
    action = models.ForeignKey(
        Action,
        verbose_name=_("action"),
        on_delete=models.PROTECT,
        related_name="calls",
        db_index=False,
        db_constraint=False,
    )
    action_name = models.CharField(_("action"), max_length=64)
    write = models.BooleanField()
    params = JSONText()
    sensitive = JSONText(default=list, help_text="The fields that were sensitive when it was asked.")
    asked_params = JSONText(null=True, help_text="What the agent asked for, where an approver edited that.")
    edited_by = models.CharField(max_length=150, blank=True)
    fingerprint = models.CharField(max_length=64)
    edited_fingerprint = models.CharField(max_length=64, blank=True, default="")
    likeness = models.CharField(
        max_length=64,
        blank=True,
        default="",
        help_text="Of a write: the same where only the spelling differs.",
    )
    resource = models.CharField(
        max_length=64, blank=True, default="", help_text="A digest of the record that it changes."
    )
    context = JSONText(null=True, help_text="What the policies saw, besides the parameters.")
    facts = JSONText(null=True, help_text="What its action's facts read. No agent gets these.")
    labels = JSONText(null=True, help_text="Those of its action, and of the calls nested in it.")
    binding = models.CharField(
        max_length=64, blank=True, default="", help_text="Signs the terms of its approval."
    )
    target = models.TextField(blank=True)
    # An agent's text may hold NUL, so it is stored as JSON too.
    reason = JSONText(default=str)
    utterance = JSONText(default=str)
    metadata = JSONText(default=dict)

    status = models.CharField(_("status"), max_length=16, choices=Status)
    approval = models.OneToOneField(Approval, null=True, on_delete=models.PROTECT, related_name="call")
    round = models.PositiveSmallIntegerField(default=1, help_text="Rises each time it goes back for review.")
    question = models.OneToOneField(Approval, null=True, on_delete=models.PROTECT, related_name="asking_call")
    holds = JSONText(default=list, help_text="Why it waits for people.")
    remembered = JSONText(default=list, help_text="The parameters that came from the user's memory.")
    held_for = JSONText(
        null=True, help_text="Its values that came from neither the user nor a trusted result."
    )
    result = JSONText(null=True)
    headers = JSONText(null=True, help_text="The target's `response_headers`.")
    http = JSONText(null=True, help_text="The status, media type and links of the target's answer.")
    is_undelivered = models.BooleanField(
        default=False, help_text="The program that asked has not got its answer."
    )
    pruned = models.BooleanField(default=False, help_text="Whether its result was removed for its age.")
    error = JSONText(null=True)
    # Set while the after-snapshot is taken, so that a crash then does not lose the answer.
    answered_as = models.CharField(max_length=16, choices=Status, blank=True)
    duration_ms = models.PositiveIntegerField(_("latency, ms"), null=True)
    result_bytes = models.PositiveIntegerField(null=True)
    target_failed = models.BooleanField(null=True, help_text="Empty unless it was sent.")
    on_worker = models.BooleanField(default=False)
    scrubbed = models.BooleanField(default=False, help_text="Whether a secret was taken out of its answer.")
    cached = models.BooleanField(default=False)
    cached_at = models.DateTimeField(null=True, help_text="When the answer that it shares was asked for.")
    cache_key = models.CharField(
        max_length=64, blank=True, help_text="Set where others may reuse its result."
    )
    undoable = models.BooleanField(default=False)
    undo_blocker = models.CharField(
        max_length=20, blank=True, default="", help_text="Why it cannot be undone, as foreseen or as found."
    )
    undone_by = models.UUIDField(null=True)
    undoes = models.ForeignKey(
        "self", null=True, on_delete=models.PROTECT, related_name="undos", db_index=False
    )
    restores = models.BooleanField(
        default=False, help_text="An undo that puts back recorded rows or content."
    )
    plan = models.ForeignKey(
        "Plan", null=True, on_delete=models.PROTECT, related_name="calls", db_index=False
    )
    asked_by = models.ForeignKey(
        User,
        null=True,
        on_delete=models.PROTECT,
        related_name="+",
        db_index=False,
        help_text="In the admin, in place of the agent.",
    )
    created_at = models.DateTimeField(_("asked"), default=timezone.now, db_index=True)
    updated_at = models.DateTimeField(_("updated"), default=timezone.now)
    deadline = models.DateTimeField(null=True)

    repeated = False  # not stored: it is being given as the answer to a request that repeats it

    objects = CallQuerySet.as_manager()

    class Meta:
        verbose_name, verbose_name_plural = _("call"), _("calls")
        ordering = ["-created_at"]
        indexes = [
            models.Index(fields=["user", "agent", "created_at"]),
            models.Index(fields=["fingerprint", "user"]),
            models.Index(
                fields=["edited_fingerprint"], condition=Q(edited_fingerprint__gt=""), name="edited"
            ),
            models.Index(fields=["likeness"], condition=Q(likeness__gt=""), name="alike"),
            models.Index(fields=["status", "updated_at"]),
            models.Index(fields=["probe", "updated_at"]),
            models.Index(fields=["action", "created_at"]),
            models.Index(fields=["trace_id"]),
            models.Index(fields=["cache_key"], condition=Q(cache_key__gt=""), name="cacheable"),
            models.Index(fields=["probe"], condition=Q(status="running"), name="in_flight"),
            models.Index(fields=["session_id", "created_at"]),
            models.Index(fields=["undoes"], condition=Q(undoes__isnull=False), name="undoing"),
            models.Index(fields=["plan"], condition=Q(plan__isnull=False), name="in_plan"),
        ]

    def __str__(self) -> str:
        return f"{self.action_name} {str(self.id)[:8]}"

    def get_status_display(self) -> str:  # type: ignore[no-redef]
        """An undo that met a later change is stored as denied, though nobody forbade it."""
        is_conflict = self.status == Status.DENIED and self.error and self.error["code"] == "changed_since"
        return str(_("Conflict") if is_conflict else Status(self.status).label)

    @property
    def has_snapshot(self) -> bool:
        return self.restores or self.action.has_snapshot

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def actions(self) -> list[Action]:
        """As `Plan.actions`."""
        return [self.action]

    def is_like(self, other: "Call") -> bool:
        """As `CallQuerySet.like`."""
        ours = {self.fingerprint, self.edited_fingerprint, self.likeness} - {""}
        return not ours.isdisjoint({other.fingerprint, other.edited_fingerprint, other.likeness})

    @property
    def redactor(self) -> Redactor:
        return Redactor.for_params(
            [*self.action.sensitive, *self.sensitive], [self.params, self.asked_params]
        )

    def for_those_involved(self, value: Any) -> Any:
        """Its agent and approvers get real values, except of an undo: the gateway worked those out, unseen."""
        return self.redactor(value) if self.undoes_id else value


class IdempotencyKey(models.Model):
    """Several keys can lead to one call: a repeat of a waiting call joins it, whatever its key."""

    digest = models.CharField(max_length=64, primary_key=True)  # of the agent, the user and the key
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return self.digest
