from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from agent_reach import exact_json
from audit.actors import history
from audit.fields import JSONText

FORMAT = 1
GENESIS = "0" * 64
BY_PEOPLE = models.Q(actor__startswith="user:")


class Kind(models.TextChoices):
    CALL_REFUSED = "call.refused"
    CALL_DRY_RUN = "call.dry_run"
    CALL_REPEATED = "call.repeated"
    CALL_DENIED = "call.denied"
    CALL_WAITING = "call.pending_approval"
    CALL_REVIEWED = "call.reviewed"
    CALL_QUEUED = "call.queued"
    CALL_REJECTED = "call.rejected"
    CALL_EXPIRED = "call.expired"
    CALL_CANCELLED = "call.cancelled"
    CALL_RUNNING = "call.running"
    CALL_ANSWERED = "call.answered"
    CALL_SUCCEEDED = "call.succeeded"
    CALL_FAILED = "call.failed"
    CALL_UNKNOWN = "call.unknown"
    CALL_ESCALATED = "call.escalated"
    UNDO_REFUSED = "undo.refused"
    UNDO_BATCH_STARTED = "undo.batch_started"  # only in logs that earlier releases wrote
    PLAN_ASKED = "plan.asked"
    PLAN_REPEATED = "plan.repeated"
    PLAN_CHECKED = "plan.checked"
    PLAN_REVIEWED = "plan.reviewed"
    PLAN_ESCALATED = "plan.escalated"
    PLAN_RUNNING = "plan.running"
    PLAN_PAUSED = "plan.paused"
    PLAN_FAILING = "plan.failing"
    PLAN_ENDED = "plan.ended"
    STANDING_GIVEN = "standing_approval.given"
    STANDING_WITHDRAWN = "standing_approval.withdrawn"
    STAND_IN_CHANGED = "stand_in.changed"
    REVIEW_REFUSED = "review.refused"
    SNAPSHOT_REQUESTED = "snapshot.requested"
    SNAPSHOT_TAKEN = "snapshot.taken"
    FACT_REQUESTED = "fact.requested"
    READ_RETRIED = "read.retried"
    TOKEN_REQUESTED = "token.requested"
    CREDENTIAL_CHANGED = "credential.changed"
    CHECK_REQUESTED = "check.requested"
    CHECK_FINISHED = "check.finished"
    CALL_DEFERRED = "call.deferred"
    BREAKER_OPENED = "breaker.opened"
    BREAKER_CLOSED = "breaker.closed"
    AGENT_SUSPENDED = "agent.suspended"
    SUSPENSION_LIFTED = "agent.reinstated"
    PROBE_SCORED = "probe.scored"
    ALERT_RAISED = "alert.raised"
    ALERT_DISMISSED = "alert.dismissed"
    QUESTION_CHANGED = "question.changed"
    PREVIEW_TAKEN = "preview.taken"
    SOCKET_REQUESTED = "socket.requested"
    NOTICE_REQUESTED = "notice.requested"
    NOTICE_SENT = "notice.sent"
    NOTICE_FAILED = "notice.failed"
    TOOLS_REQUESTED = "tools.requested"
    INTENT_RECEIVED = "intent.received"
    INTENT_ANSWERED = "intent.answered"
    MODEL_REQUESTED = "model.requested"
    MODEL_ANSWERED = "model.answered"
    MEMORY_CHANGED = "memory.changed"
    CALL_EDITED = "call.edited"
    SIGNED_IN = "person.signed_in"
    PROVIDER_REQUESTED = "provider.requested"
    EXPORTED = "records.exported"
    ARCHIVED = "audit.archived"
    PRUNED = "records.pruned"
    RESTORED = "records.restored"
    RESEALED = "secrets.resealed"
    MFA_CHECKED = "mfa.checked"
    MFA_CHANGED = "mfa.changed"
    CLIENT_REGISTERED = "client.registered"
    EVENT_REQUESTED = "event.requested"
    EVENT_DELIVERED = "event.delivered"
    EVENT_FAILED = "event.failed"
    SESSION_OPENED = "session.opened"
    SESSION_TURN = "session.turn"
    SESSION_CLEARED = "session.cleared"
    ACCESS_REFUSED = "access.refused"
    CONFIG_CHANGED = "config.changed"
    CHANGE_REQUESTED = "change.requested"
    CHANGE_DECIDED = "change.decided"


# These change what calls are decided on, so each makes a new revision: see `Head`.
REVISING = {
    Kind.CONFIG_CHANGED,
    Kind.CREDENTIAL_CHANGED,
    Kind.BREAKER_OPENED,
    Kind.BREAKER_CLOSED,
    Kind.AGENT_SUSPENDED,
    Kind.SUSPENSION_LIFTED,
    Kind.STANDING_WITHDRAWN,
    Kind.PROBE_SCORED,
}


class Event(models.Model):
    """One link of the chain. Names are copied in, so that they outlive what they name."""

    seq = models.BigIntegerField(_("number"), primary_key=True)
    format = models.PositiveSmallIntegerField(default=FORMAT)
    at = models.DateTimeField(_("time"), db_index=True)
    kind = models.CharField(max_length=40)
    actor = models.CharField(_("actor"), max_length=200)
    call_id = models.CharField(max_length=36, blank=True)
    trace_id = models.CharField(max_length=32, blank=True)
    user = models.CharField(_("user"), max_length=150, blank=True)
    agent = models.CharField(max_length=64, blank=True)
    probe = models.CharField(_("probe"), max_length=64, blank=True)
    digest = models.CharField(max_length=64)
    hash = models.CharField(max_length=64)

    class Meta:
        verbose_name, verbose_name_plural = _("audit event"), _("audit events")
        indexes = [models.Index(fields=[column, "seq"]) for column in ("kind", "user", "probe")]
        # Only people's: agents and the gateway make nearly every event, and would pay for the index.
        indexes += [models.Index(fields=["actor", "seq"], condition=BY_PEOPLE, name="by_people")]
        indexes += [models.Index(fields=[column]) for column in ("call_id", "trace_id")]

    def __str__(self) -> str:
        return f"#{self.seq} {self.kind}"

    def header(self) -> dict[str, Any]:
        """Everything outside the body that the keyed digest covers."""
        names = ("format", "kind", "actor", "call_id", "trace_id", "user", "agent", "probe")
        return {"at": self.at.isoformat(timespec="microseconds")} | {n: getattr(self, n) for n in names}

    def signed_text(self, body: str) -> str:
        return f"{exact_json.canonical(self.header())}\n{body}"

    def as_json(self, data: dict[str, Any]) -> dict[str, Any]:
        return {"seq": self.seq, **self.header(), "body": data, "digest": self.digest, "hash": self.hash}

    def as_line(self, body: str) -> str:
        """`as_json` as text, without encoding the body again."""
        start = exact_json.dumps({"seq": self.seq, **self.header()})[:-1]
        return f'{start},"body":{body},"digest":"{self.digest}","hash":"{self.hash}"}}'

    @property
    def data(self) -> dict[str, Any]:
        """The body. A missing or damaged one reads as empty; `verify` is what reports it."""
        try:
            return dict(exact_json.loads(self.body.text))
        except (Body.DoesNotExist, ValueError, TypeError):
            return {}


class Body(models.Model):
    event = models.OneToOneField(
        Event, primary_key=True, on_delete=models.DO_NOTHING, db_constraint=False, related_name="body"
    )
    text = models.TextField()

    def __str__(self) -> str:
        return f"body of #{self.pk}"


class Head(models.Model):
    """The single row that every append goes through, which is what keeps the chain from forking."""

    seq = models.BigIntegerField(default=0)
    hash = models.CharField(max_length=64, default=GENESIS)
    revision = models.BigIntegerField(default=0, help_text="The event that last changed any configuration.")

    def __str__(self) -> str:
        return f"head at #{self.seq}"


class Checkpoint(models.Model):
    """A signed head. Links are plain hashes, so only this or the mirror shows a relinked chain."""

    seq = models.BigIntegerField(primary_key=True)
    hash = models.CharField(max_length=64)
    root = models.CharField(
        max_length=64, default="", db_default="", help_text="Empty where the signature is an HMAC."
    )
    signature = models.CharField(max_length=128)

    def __str__(self) -> str:
        return f"checkpoint at #{self.seq}"


class Tile(models.Model):
    """Up to 256 hashes of the Merkle tree: of events at level 0, and of the full tiles below at any other."""

    id = models.BigIntegerField(
        primary_key=True, help_text="Its place in its level, times 8, plus the level."
    )
    count = models.PositiveSmallIntegerField()
    hashes = models.BinaryField()

    def __str__(self) -> str:
        return f"tile {self.id}"


class Snapshot(models.Model):
    """The business data that a write touches. Saved before and after, so its history is the pair."""

    class Stage(models.TextChoices):
        BEFORE = "before"
        AFTER = "after"

    call_id = models.CharField(max_length=36, unique=True)
    source = models.CharField(max_length=64, help_text="The action that read the data.")
    stage = models.CharField(max_length=6, choices=Stage)
    data = JSONText(null=True)
    error = JSONText(null=True)
    history = history(history_user_id_field=models.BigIntegerField(null=True))

    def __str__(self) -> str:
        return f"snapshot of call {self.call_id}"
