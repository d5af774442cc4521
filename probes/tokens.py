"""Access tokens, fetched once for all processes under a lease in the database.

This runs in the server, not the sandbox: a refresh token works once, and a child can be killed at any moment.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from agent_reach import ProbeError, exact_json
from audit.signing import signatures
from probes.connections import release_connection, retry_on_db_error
from probes.credentials import Identity, lapsed
from probes.kinds.base import Grant
from probes.kinds.http.auth import BotGrant
from probes.models import Token

FETCH_SECONDS = 10
_LEASE = timedelta(seconds=FETCH_SECONDS + 5)
_AHEAD_SECONDS = 60
_POLL_SECONDS = 0.05
_UNTIL_REFUSED = timedelta(days=3650)


def _row(identity: Identity) -> Token:
    """One that was made under an earlier secret key still holds the only live refresh token."""
    basis = exact_json.canonical([identity.probe.pk, identity.holder, identity.config.token_basis()])
    keys = signatures("token", basis)
    found = Token.objects.filter(key__in=keys).first()
    return found or Token.objects.get_or_create(key=keys[0], probe=identity.probe)[0]


def _too_slow() -> ProbeError:
    return ProbeError("Signing in to the target is taking too long. Try again.", code="timeout")


def access_token(identity: Identity, *, rejected: str, timeout: float, announce: Callable[[], object]) -> str:
    """`rejected` is a token that the target has just refused. `announce` commits the audit event."""
    if not identity.probe.pk:  # values that an admin is testing before saving them
        announce()
        return asyncio.run(_fetch(identity, None)).token
    row = _row(identity)
    rows, until = Token.objects.filter(pk=row.pk), time.monotonic() + timeout
    while True:
        now = timezone.now()
        if row.fresh_until > now and (token := row.secrets.get("access", "")) not in ("", rejected):
            return token
        if row.secrets.get("cannot_renew"):
            raise lapsed(identity.probe, "The user's sign-in at the target has ended.")
        unchanged = rows.filter(Q(leased_until__lte=now), sealed_secrets=row.sealed_secrets)
        if unchanged.update(leased_until=now + _LEASE):
            break
        if time.monotonic() > until:
            raise _too_slow()
        release_connection()
        time.sleep(_POLL_SECONDS)
        row = rows.first() or row

    lease = now + _LEASE
    try:
        announce()
        # That may have waited, and the lease may have passed to another process.
        if not rows.filter(leased_until=lease).update(leased_until=(lease := timezone.now() + _LEASE)):
            raise _too_slow()
        release_connection()
        grant = asyncio.run(_fetch(identity, row.secrets.get("refresh")))
        row.secrets = (
            row.secrets | {"access": grant.token} | ({"refresh": grant.refresh} if grant.refresh else {})
        )
        usable = timedelta(seconds=grant.lifetime - min(_AHEAD_SECONDS, grant.lifetime / 4))
        retry_on_db_error(lambda: rows.update(sealed_secrets=row.sealed_secrets, fresh_until=now + usable))
        return grant.token
    finally:
        rows.filter(leased_until=lease).update(leased_until=now)


def keep_unrenewable(identity: Identity, grant: Grant) -> None:
    """For a target that gives no refresh token. The access token serves while it lasts."""
    row = _row(identity)
    row.secrets = {"access": grant.token, "cannot_renew": "yes"}
    row.fresh_until = timezone.now() + (
        timedelta(seconds=grant.lifetime) if grant.states_lifetime else _UNTIL_REFUSED
    )
    row.save()


def discard(identity: Identity, token: str) -> None:
    """So that the next call does not try a token that the target has refused."""
    row = _row(identity) if identity.probe.pk else None
    if row and row.secrets.get("access") == token:
        Token.objects.filter(pk=row.pk, sealed_secrets=row.sealed_secrets).update(fresh_until=timezone.now())


async def _fetch(identity: Identity, refresh: str | None) -> Grant:
    kind = type(identity.probe.kind)(identity.probe.slug, identity.config)
    try:
        grant = await asyncio.wait_for(kind.fetch_token(refresh), FETCH_SECONDS)
    except TimeoutError:
        raise ProbeError("The target's sign-in service did not answer in time.", code="timeout") from None
    except ProbeError as error:
        if (
            identity.holder
            and identity.config.connects_accounts
            and error.details.get("credential") == "rejected"
        ):
            raise lapsed(identity.probe, "The target no longer accepts the user's sign-in.") from None
        raise
    if identity.holder and isinstance(grant, BotGrant):
        raise lapsed(identity.probe, "The stored credential is a bot's, and not this person's own.")
    return grant
