"""The configuration at one revision. This is the gateway's only cache of it.

Each part is read when it is first needed, and may then be newer than the revision. Nothing rests on that:
every commit for a request claims that the revision is still the latest, and the request starts again if it is not.
"""

import time
from collections.abc import Callable, Hashable
from copy import copy
from datetime import datetime, timedelta
from typing import Any, TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import Q
from django.utils import timezone

from audit.sql import Statement, db_time, db_uuid, run
from probes.models import Action, Probe
from probes.units import seconds
from reach_platform.accounts import credentials, grants
from reach_platform.accounts.models import Agent, Key, Session, User
from reach_platform.gateway.claims import Current
from reach_platform.gateway.models import Suspension
from reach_platform.gateway.policy import catalogue, engine
from reach_platform.gateway.policy.schema import PolicyEntry

T = TypeVar("T")
_LIFETIME, _MOST_PARTS = 60, 5000
_TOKEN_LIFETIME = timedelta(seconds=5)  # an OAuth access token can be used this long past its end

_REVISION = "SELECT max(revision) FROM audit_head"
_HAS_CHANGED = "SELECT revision FROM audit_head WHERE revision <> %s"
_HAS_ENDED = """SELECT 1 FROM accounts_session session JOIN accounts_key key ON key.id = session.key_id
    WHERE session.id = %s AND (
        key.revoked_at IS NOT NULL OR key.expires_at <= %s OR session.token_hash IS NOT NULL AND session.expires_at <= %s
    )"""


class Config:
    def __init__(self) -> None:
        """One that no other thread sees, so it may be read in a transaction that changes the configuration."""
        [(self.revision,)] = run(Statement(_REVISION))
        self._parts: dict[Hashable, Any] = {}
        self._tokens: dict[Hashable, tuple[Session, datetime]] = {}
        self._read_at = time.monotonic()

    @property
    def is_worn_out(self) -> bool:
        return time.monotonic() > self._read_at + _LIFETIME or len(self._parts) > _MOST_PARTS

    def claims(self, session: Session | None) -> tuple[Current, ...]:
        """`session` is one that must not have ended. Time ends keys and sessions without a new revision."""
        unchanged = Current(Statement(_HAS_CHANGED, [self.revision]))
        if session is None:
            return (unchanged,)
        now = db_time(timezone.now())
        return unchanged, Current(Statement(_HAS_ENDED, [db_uuid(session.pk), now, now]))

    def once(self, name: Hashable, read: Callable[[], T]) -> T:
        if name not in self._parts:
            self._parts[name] = read()
        return self._parts[name]

    def authenticate(self, token: str, *, client_ip: str | None) -> Session | Key:
        """As `credentials.authenticate`, but only for a session that is given to the pipeline, which checks it again."""
        name, now = (credentials.hashed(token), client_ip), timezone.now()
        session, until = self._tokens.get(name, (None, now))
        if session and until > now:
            return session
        found = credentials.authenticate(token, client_ip=client_ip)
        if isinstance(found, Session):
            # A personal key's use must be noted now and then, which only authenticating does.
            noted_until = found.use_noted_until if found.key.user_id else found.expires_at
            self._tokens[name] = found, min(now + _TOKEN_LIFETIME, found.expires_at, noted_until)
            self._parts["session", found.pk] = found
        return found

    def session(self, session_id: UUID, *, client_ip: str | None) -> Session:
        """With its key, its agent and its user."""
        session = self.once(("session", session_id), lambda: credentials.find_session(pk=session_id))
        assert session  # none is ever deleted
        if session.client_ip != client_ip:
            session = copy(session)
            session.client_ip = client_ip
        return session

    def _action(self, name: str) -> Action | None:
        if not catalogue.ACTION_NAME.fullmatch(name):
            return None
        return self.once(("action", name), lambda: catalogue.live_actions().filter(name=name).first())

    def action(self, agent: Agent, name: str) -> Action | None:
        """One that the agent can name, whether or not its user may call it."""
        action = self._action(name)
        return (
            action
            if action and action.pk in self.once(("offered", agent.pk), lambda: _offered(agent))
            else None
        )

    def reader(self, name: str) -> Action | None:
        """For a snapshot or a fact, which the gateway reads whatever the grants are."""
        action = self._action(name)
        return action if action and not action.is_write else None

    def labels_of(self, name: str) -> list[str]:
        return self.once(
            ("labels", name), lambda: action.all_labels if (action := self._action(name)) else []
        )

    def names_of(self, user: User) -> list[str]:
        return self.once(("names", user.pk), lambda: grants.names_of(user))

    def may_call(self, user: User, action: Action) -> bool:
        callers = self.once(("callers", action.pk), lambda: set(grants.callers(action)))
        return not callers.isdisjoint(self.names_of(user))

    def acts_for(self, agent: Agent, user: User) -> bool:
        people = self.once(("acts for", agent.pk), lambda: set(grants.principals(agent, "use")))
        return not people.isdisjoint(self.names_of(user))

    def suspended_until(self, agent: Agent, user: User) -> datetime | None:
        until = self.once("suspensions", _suspensions).get((agent.pk, user.pk))
        return until if until and until > timezone.now() else None

    @property
    def policies(self) -> list[PolicyEntry]:
        return self.once("policies", engine.stored_policies)

    def shows_masks(self, agent: Agent) -> bool:
        masking = Q(result__isnull=False) | Q(actions__result__isnull=False)
        return self.once(("masks", agent.pk), lambda: agent.probes.filter(masking).exists())

    def caches_cleared_by(self, write: Action) -> set[int]:
        """Its probe and its snapshot's, where they cache anything."""
        reader = self.reader(write.snapshot["action"]) if write.snapshot else None
        return {write.probe_id, (reader or write).probe_id} & self.once("caching", _caching_probes)


def _offered(agent: Agent) -> set[int]:
    current = Agent.objects.only("slug", "uses").get(pk=agent.pk)  # the caller's copy may be older
    return set(catalogue.offered_to(current).order_by().values_list("pk", flat=True))


def _suspensions() -> dict[tuple[int, int], datetime]:
    rows = Suspension.objects.filter(until__gt=timezone.now()).order_by("until")
    return {(agent, user): until for agent, user, until in rows.values_list("agent", "user", "until")}


def _caching_probes() -> set[int]:
    by_probe = Probe.objects.exclude(cache_ttl="").values_list("pk", "cache_ttl")
    by_action = Action.objects.exclude(cache_ttl="").values_list("probe", "cache_ttl")
    return {probe for probe, ttl in (*by_probe, *by_action) if seconds(ttl)}


_shared: Config | None = None


def shared() -> Config:
    """Without asking the database, so it may be out of date. For requests, whose commits find that out."""
    config = _shared
    return config if config and not config.is_worn_out else renewed(config)


def renewed(outdated: Config | None) -> Config:
    """Threads that find the same one outdated share the next."""
    global _shared
    if _shared is None or _shared is outdated:
        _shared = Config()
    return _shared


def latest() -> Config:
    if connection.in_atomic_block:
        return Config()  # what this transaction has changed may never be committed
    config = shared()
    while run(Statement(_HAS_CHANGED, [config.revision])):
        config = renewed(config)
    return config
