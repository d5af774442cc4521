import uuid
from functools import cached_property

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from approvals.models import Approval
from audit.fields import JSONText
from audit.redaction import Redactor
from probes.models import Action
from reach_platform.accounts.models import Agent, Session, User
from reach_platform.gateway.models.calls import Call, Status


class PlanStatus(models.TextChoices):
    PENDING_APPROVAL = "pending_approval", _("Pending approval")
    RUNNING = "running", _("Running")
    PAUSED = "paused", _("Paused")  # nobody knows the outcome of one of its calls
    HELD = "held", _("A step waits for approval")  # a call, such as an undo, has a request of its own
    SUCCEEDED = "succeeded", _("Succeeded")
    ROLLED_BACK = "rolled_back", _("Rolled back")
    STOPPED = "stopped", _("Stopped")
    DENIED = "denied", _("Denied")
    REJECTED = "rejected", _("Rejected")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")


UNDER_WAY = (PlanStatus.RUNNING, PlanStatus.PAUSED, PlanStatus.HELD)
OPEN_PLAN = (PlanStatus.PENDING_APPROVAL, *UNDER_WAY)


class PlanQuerySet(models.QuerySet["Plan"]):
    def of_session(self, session: Session) -> "PlanQuerySet":
        return self.filter(agent=session.agent_id, user=session.user_id, asked_by=None)

    def visible_to(self, user: User) -> "PlanQuerySet":
        if user.sees_everything:
            return self
        by_call = Call.objects.filter(plan__isnull=False).visible_to(user).values("plan")
        return self.filter(
            Q(user=user) | Q(approval__in=Approval.objects.concerning(user)) | Q(pk__in=by_call)
        )

    def locked(self) -> "PlanQuerySet":
        """A plan's row lock also guards its steps and its approval."""
        return self.select_for_update(no_key=True)


class Plan(models.Model):
    """Several calls in order, with one decision."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    trace_id = models.CharField(max_length=32)
    agent = models.ForeignKey(Agent, verbose_name=_("agent"), on_delete=models.PROTECT, related_name="+")
    user = models.ForeignKey(User, verbose_name=_("user"), on_delete=models.PROTECT, related_name="+")
    asked_by = models.ForeignKey(
        User,
        null=True,
        on_delete=models.PROTECT,
        related_name="+",
        help_text="In the admin, in place of the agent.",
    )
    undoes = models.ForeignKey("self", null=True, on_delete=models.PROTECT, related_name="undos")
    reason = JSONText(_("reason"), default=str)
    utterance = JSONText(default=str)
    metadata = JSONText(default=dict)
    rolls_back = models.BooleanField(default=True, help_text="Whether a failure puts its writes back.")
    fingerprint = models.CharField(max_length=64, blank=True, db_index=True)
    key_digest = models.CharField(max_length=64, blank=True, help_text="Of its idempotency key.")
    is_exposed = models.BooleanField(
        default=False, help_text="Whether its session had read untrusted text when it was first checked."
    )

    status = models.CharField(_("status"), max_length=16, choices=PlanStatus, db_index=True)
    approval = models.OneToOneField(Approval, null=True, on_delete=models.PROTECT, related_name="plan")
    round = models.PositiveSmallIntegerField(default=0, help_text="Rises each time that its rest is checked.")
    error = JSONText(null=True, help_text="Once this is set, no further step starts.")
    ends_as = models.CharField(max_length=16, blank=True, help_text="After an error, if it wrote nothing.")
    created_at = models.DateTimeField(_("asked"), default=timezone.now, db_index=True)
    updated_at = models.DateTimeField(_("updated"), default=timezone.now)
    deadline = models.DateTimeField(null=True, help_text="When to try a step again that met a limit.")

    repeated = False  # not stored: it is being given as the answer to a request that repeats it

    objects = PlanQuerySet.as_manager()

    class Meta:
        verbose_name, verbose_name_plural = _("plan"), _("plans")
        ordering = ["-created_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["key_digest"], condition=Q(key_digest__gt=""), name="one_plan_each"
            )
        ]

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} {str(self.id)[:8]}"

    @property
    def has_ended(self) -> bool:
        return self.status not in OPEN_PLAN

    @cached_property
    def all_steps(self) -> list["PlanStep"]:
        related = ("action__probe", "user__department", "session", "undoes__action__probe")
        return list(self.steps.order_by("position").prefetch_related(*related))

    @property
    def live_steps(self) -> list["PlanStep"]:
        return [step for step in self.all_steps if not step.left_out]

    @property
    def decided_steps(self) -> list["PlanStep"]:
        """Those whose people decide this round: the rest, or if none of those needs anyone, all."""
        held = [step for step in self.live_steps if step.holds]
        return [step for step in held if step.round == self.round] or held

    @property
    def actions(self) -> list[Action]:
        """Those whose settings govern its approval."""
        return list(dict.fromkeys(step.action for step in self.decided_steps or self.live_steps))

    @cached_property
    def redactor(self) -> Redactor:
        fields = [name for step in self.all_steps for name in (*step.action.sensitive, *step.sensitive)]
        return Redactor.for_params(list(dict.fromkeys(fields)), [step.params for step in self.all_steps])


class PlanStep(models.Model):
    plan = models.ForeignKey(Plan, on_delete=models.CASCADE, related_name="steps")
    position = models.PositiveSmallIntegerField()
    name = models.CharField(max_length=64)
    # Chosen in advance, so that a second try at a step or its undo finds the first.
    call_id = models.UUIDField(default=uuid.uuid4, unique=True)
    undo_call_id = models.UUIDField(default=uuid.uuid4)

    session = models.ForeignKey(Session, on_delete=models.PROTECT, related_name="+", db_index=False)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+", db_index=False)
    client_ip = models.GenericIPAddressField(null=True, blank=True)
    action = models.ForeignKey(Action, on_delete=models.PROTECT, related_name="+", db_index=False)
    params = JSONText(default=dict, help_text="With the linked values that were known when it was checked.")
    links = JSONText(default=dict, help_text="By parameter, the path in an earlier step's result.")
    bounds = JSONText(default=dict)
    sensitive = JSONText(default=list)
    undoes = models.ForeignKey(Call, null=True, on_delete=models.PROTECT, related_name="+", db_index=False)
    undo_kind = JSONText(default=dict, help_text="Of a step that undoes: how, as in `request.Undo`.")
    left_out = models.CharField(max_length=20, blank=True, help_text="Why that write cannot be undone.")

    round = models.PositiveSmallIntegerField(default=0, help_text="In which it was last checked.")
    digest = models.CharField(max_length=64, blank=True, help_text="That the votes of that round name.")
    terms = models.CharField(max_length=64, blank=True, help_text="Signs what would be sent, and how.")
    target = models.TextField(blank=True)
    holds = JSONText(default=list, help_text="Why it needs people.")
    held_for = JSONText(null=True)
    context = JSONText(null=True)
    preview = JSONText(null=True, help_text="The fields of a Preview.")
    undo_blocker = models.CharField(max_length=20, blank=True)
    undo_terms = models.CharField(max_length=64, blank=True)
    undo_holds = JSONText(default=list, help_text="Why its undo would need people.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["plan", "position"], name="one_step_each")]

    def __str__(self) -> str:
        return self.name

    @property
    def unknown(self) -> tuple[str, ...]:
        """The parameters that are filled in later."""
        return tuple(name for name in self.links if name not in self.params)

    def as_call(self) -> Call:
        """Not to be stored. It is the call as far as that is known, for previews and pages."""
        plan, action = self.plan, self.action
        return Call(
            id=self.call_id,
            trace_id=plan.trace_id,
            plan=plan,
            agent=plan.agent,
            user=self.user,
            asked_by=plan.asked_by,
            key_id=self.session.key_id,
            session_id=self.session_id,
            client_ip=self.client_ip,
            probe=action.probe,
            action=action,
            action_name=action.name,
            write=action.is_write,
            params=self.params,
            sensitive=self.sensitive,
            target=self.target,
            utterance=plan.utterance,
            status=Status.PENDING_APPROVAL,
            holds=self.holds,
            held_for=self.held_for,
            context=self.context,
            remembered=(self.context or {}).get("remembered", []),
            undoes=self.undoes,
            restores=self.undo_kind.get("restores", False),
            undo_blocker=self.undo_blocker,
        )
