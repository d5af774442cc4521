"""A caller's session and actions, remembered for a few seconds so that a call need not read them.

Nothing is decided on memory alone. The statement that stores a call also checks that none of it has changed, and
whatever else a request leads to is done again on a fresh reading. So a revocation holds from the next call.
"""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db import connection
from django.utils import timezone

from audit.sql.statements import Statement, all_hold, run
from probes.units import seconds
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Key, Session
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.policy.catalogue import ResolvedAction

_SECONDS, _MOST_SESSIONS, _MOST_ACTIONS = 5, 500, 20

_UNCHANGED = """EXISTS (
    SELECT 1 FROM audit_head head, accounts_session session, accounts_key, gateway_standing standing
    WHERE head.revision = %s AND session.id = %s AND session.expires_at > %s AND accounts_key.id = session.key_id
    AND revoked_at IS NULL AND (accounts_key.expires_at IS NULL OR accounts_key.expires_at > %s)
    AND standing.probe_id = %s AND trial_at IS NULL AND earned = %s AND (last_fault_at IS NULL OR last_fault_at <= %s)
    AND (cache_epoch = %s OR %s) AND NOT EXISTS (
        SELECT 1 FROM gateway_suspension
        WHERE agent_id = session.agent_id AND user_id = session.user_id AND "until" > %s
    )
)"""


class Stale(Exception):
    """Nothing has been stored. Start again from `reread`."""


@dataclass
class _Known:
    session: Session
    revision: int
    actions: dict[str, ResolvedAction] = field(default_factory=dict)


@dataclass(frozen=True)
class _Origin:
    known: _Known
    reread: Callable[[], Session | Key] | None  # None where the session has just been read


_known: dict[str, _Known] = {}
_cleared_at = 0.0


def authenticate(token: str, *, client_ip: str | None) -> Session | Key:
    """As `credentials.authenticate`, for a session that is given to `submit` or `dry_run` and to nothing else."""
    global _cleared_at
    if time.monotonic() > _cleared_at + _SECONDS or len(_known) > _MOST_SESSIONS:
        _known.clear()
        _cleared_at = time.monotonic()
    name, read = f"{credentials.hashed(token)} {client_ip}", partial(_read, token, client_ip)
    known = _known.get(name)
    is_usable = known and (not known.session.key.user_id or known.session.use_noted_until > timezone.now())
    return _with_origin(known, partial(read, name)) if known and is_usable else read(name)


def _read(token: str, client_ip: str | None, name: str) -> Session | Key:
    _known.pop(name, None)
    # The revision is read first, so that it is never newer than the session.
    [(revision,)] = run(Statement("SELECT max(revision) FROM audit_head", []))
    found = credentials.authenticate(token, client_ip=client_ip)
    if isinstance(found, Key):
        return found
    _known[name] = known = _Known(found, revision)
    return _with_origin(known, None)


def _with_origin(known: _Known, reread: Callable[[], Session | Key] | None) -> Session:
    session = copy(known.session)
    vars(session)["origin"] = _Origin(known, reread)
    return session


def _origin(session: Session) -> _Origin | None:
    return vars(session).get("origin")


def is_remembered(session: Session) -> bool:
    return bool((origin := _origin(session)) and origin.reread)


def require_fresh(session: Session) -> None:
    if is_remembered(session):
        raise Stale


def reread(session: Session) -> Session | Problem:
    if not ((origin := _origin(session)) and origin.reread):
        return session
    try:
        found = origin.reread()
    except credentials.Refused as refused:
        return Problem(Code.UNAUTHENTICATED, str(refused))
    assert isinstance(found, Session)
    return found


def find(session: Session, name: str) -> ResolvedAction | None:
    """As `catalogue.find`. Raises Stale."""
    origin = _origin(session)
    if origin and origin.reread and (resolved := origin.known.actions.get(name)):
        return resolved
    resolved = catalogue.find(session.agent, session.user, name)
    if origin and resolved and _is_ordinary(resolved) and resolved.revision == origin.known.revision:
        if len(origin.known.actions) < _MOST_ACTIONS:
            origin.known.actions[name] = resolved
    else:
        require_fresh(session)
    return resolved


def _is_ordinary(resolved: ResolvedAction) -> bool:
    action = resolved.action
    return resolved.granted and not (
        resolved.suspended_until or action.withheld or action.probe.standing.trial_at
    )


def unchanged(session: Session, resolved: ResolvedAction) -> list[Statement]:
    """The SQL condition under which what was remembered still holds, if anything was."""
    if not is_remembered(session):
        return []
    action, standing = resolved.action, resolved.action.probe.standing
    as_time, is_sqlite = connection.ops.adapt_datetimefield_value, connection.vendor == "sqlite"
    now, skips_cache = as_time(timezone.now()), action.is_write or not seconds(action.setting("cache_ttl"))
    values: list[Any] = [
        resolved.revision,
        session.id.hex if is_sqlite else session.id,
        now,
        now,
        action.probe_id,
    ]
    values += [standing.earned, as_time(standing.last_fault_at), standing.cache_epoch, skips_cache, now]
    return [Statement(_UNCHANGED, values)]


def confirm(session: Session, resolved: ResolvedAction) -> None:
    """Checks that condition at once. Raises Stale."""
    if not all_hold(unchanged(session, resolved)):
        raise Stale
