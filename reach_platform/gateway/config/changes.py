"""Every change to configuration, from any door: one transaction, with history and audit events."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Model
from django.utils import timezone

from audit.actors import Actor, acting_as
from audit.chain import record_many
from audit.models import Kind
from probes.models import Action, Probe
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Agent, DirectoryKey, Key, User
from reach_platform.gateway import locks, notifications
from reach_platform.gateway.config import owner_limits, proposals, stale, stranded
from reach_platform.gateway.config.change import Change, recorded_state
from reach_platform.gateway.config.diff import SECRET, SETS, State, differences, label_of, state_of
from reach_platform.gateway.models import ProbeHealth
from reach_platform.gateway.review import absences, voiding


@dataclass
class Changes:
    made: list[Change] = field(default_factory=list)  # complete when the block ends
    ended_calls: int = 0  # known once it has committed
    _watched: list[tuple[Model, State]] = field(default_factory=list)

    def watch(self, row: Model) -> None:
        """Call before saving the row."""
        stored = _stored(row)
        self._watched.append((row, recorded_state(stored) if stored else {}))

    def add(self, row: Model, before: State, after: State) -> None:
        """In place of `watch`, for a row that was written in bulk."""
        if differences(before, after):
            self.made.append(Change(row, before, after))

    @property
    def new_keys(self) -> list[Key]:
        """With their tokens."""
        return [row for row, before in self._watched if isinstance(row, Key) and not before]

    @property
    def affecting_calls(self) -> list[Model]:
        """No waiting call rests on a row that is new, unless that is a policy or a department."""
        return [
            c.row
            for c in self.made
            if not (c.created and isinstance(c.row, Probe | Action | Agent | Key | User))
        ]

    def record(self, actor: Actor) -> None:
        first: dict[tuple[type, Any], tuple[Model, State]] = {}
        for row, before in self._watched:
            first.setdefault((type(row), row.pk), (row, before))
        for row, before in first.values():
            if not (stored := _stored(row)):
                continue
            if actor.user and not before:
                owner_limits.give_to_team(stored, actor.user)
            if differences(before, after := recorded_state(stored)):
                _explain_in_history(stored, before, after)
                self.made.append(Change(stored, before, after))
        for change in self.made if actor.user else ():
            owner_limits.check(change, actor.user)
        reading = stale.current_reading() if self.made and actor.user else None  # the gateway reads afresh
        if reading:
            reading.check([change.as_body() for change in self.made])
        for slug in sorted({_subjects(change.row).get("probe", "") for change in self.made} - {""}):
            probe = Probe.objects.get(slug=slug)
            ProbeHealth.objects.update_or_create(probe=probe, defaults={"check_due_at": timezone.now()})
        for change in self.made:
            if isinstance(change.row, User) and "addresses" in change.keys and not change.created:
                notifications.notify_of_chat_ids(change.row, change.before["addresses"])
        if self.affecting_calls:
            absences.end_lapsed(actor=actor)
        record_many(
            Kind.CONFIG_CHANGED, [(c.as_body(), _subjects(c.row)) for c in self.made], actor=actor.label
        )
        if reading:
            reading.saved()

        def end_void_calls() -> None:
            self.ended_calls = voiding.end_void_calls(self.affecting_calls, actor=actor)
            if self.affecting_calls:
                stranded.raise_alerts()

        transaction.on_commit(end_void_calls, robust=True)


_together: ContextVar[list[Changes] | None] = ContextVar("changes made together", default=None)


@contextmanager
def changing(actor: Actor, *, is_approved: bool = False) -> Iterator[Changes]:
    """For a person in the admin, this raises ChangeRefused or WaitsForReview, having changed nothing."""
    with nullcontext() if is_approved else as_one_request(actor), transaction.atomic(), acting_as(actor):
        locks.hold("configuration")
        changes = Changes()
        yield changes
        changes.record(actor)
        if (together := _together.get()) is not None:
            together.append(changes)


@contextmanager
def as_one_request(actor: Actor) -> Iterator[None]:
    """Where a person's changes are not direct, those made in this block are judged, and wait, as one."""
    if settings.REACH_CHANGES == "direct" or not actor.user or _together.get() is not None:
        yield
        return
    token = _together.set(blocks := list[Changes]())
    try:
        with transaction.atomic():
            yield
            made = [change for changes in blocks for change in changes.made]
            if proposal := proposals.unless_direct(made, actor.user):
                transaction.set_rollback(True)
    finally:
        _together.reset(token)
    if proposal:
        raise proposals.WaitsForReview(proposal.submit(), [key for one in blocks for key in one.new_keys])


def _stored(row: Model) -> Model | None:
    return type(row)._default_manager.filter(pk=row.pk).first() if row.pk else None


def _explain_in_history(row: Any, before: State, after: State) -> None:
    """Grants and secrets are not columns of the history table, so the reason names them."""
    notes = [
        _describe_list(row, key, before, after) if key in SETS else f"{label_of(key)} changed"
        for key in before | after
        if (key in SETS or key.startswith(SECRET))
        and before.get(key) != after.get(key)
        and (before or after[key])
    ]
    if notes and (latest := row.history.first()):
        latest.history_change_reason = "; ".join(notes)
        latest.save(update_fields=["history_change_reason"])


def _describe_list(row: Any, key: str, before: State, after: State) -> str:
    """By who is in effect on it, since an action without a list of its own has its probe's."""
    inherited = state_of(row.probe)[key] if isinstance(row, Action) else []
    was, now = (inherited if state.get(key) is None else state[key] for state in (before, after))
    said = f"{key}: {', '.join(now) or 'none'}" + " (inherited from the probe)" * (after[key] is None)
    gained = sorted(set(now) - set(was))
    return f"{said}. Access widened to {', '.join(gained)}" if before and gained else said


def _subjects(row: Model) -> dict[str, str]:
    if isinstance(row, Probe | Action):
        return {"probe": (row.probe if isinstance(row, Action) else row).slug}
    if isinstance(row, Key):
        return {"agent": row.agent.slug, "user": row.user.username if row.user else ""}
    return (
        {"agent": row.slug}
        if isinstance(row, Agent)
        else {"user": row.username}
        if isinstance(row, User)
        else {}
    )


def issue_key(key: Key, *, actor: Actor, key_id: str = "") -> str:
    with changing(actor) as changes:
        changes.watch(key)
        token = credentials.mint(key, key_id)
        key.save()
    return token


def issue_directory_key(key: DirectoryKey, *, actor: Actor) -> str:
    with changing(actor) as changes:
        changes.watch(key)
        token = credentials.mint_for_directory(key)
        key.save()
    return token


def revoke_key(key: Key | DirectoryKey, *, actor: Actor) -> None:
    with changing(actor) as changes:
        changes.watch(key)
        key.revoked_at = key.revoked_at or timezone.now()
        key.save()
