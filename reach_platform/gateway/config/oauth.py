"""MCP clients and their connections: registration, codes, and tokens that rotate."""

import secrets
import time
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Agent, Key, OAuthClient, OAuthToken, User
from reach_platform.gateway import locks, notifications
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.config.changes import changing, issue_key, revoke_key
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.limits import rate_limits
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import Alert

LIFETIMES: dict[str, timedelta] = {
    OAuthToken.Kind.CODE: timedelta(minutes=5),
    OAuthToken.Kind.ACCESS: timedelta(hours=1),
    OAuthToken.Kind.REFRESH: timedelta(days=30),
}
LOOPBACK = ("127.0.0.1", "::1", "localhost")
_GRACE_SECONDS = 30
_UNUSED_FOR = timedelta(days=1)
# A browser would run or display these itself, where any other scheme is handed to an app.
_BROWSER_SCHEMES = ("javascript", "data", "vbscript", "file", "blob", "about", "ftp", "ws", "wss")


def destination(redirect_uri: str) -> str:
    """What REACH_OAUTH_CLIENTS names: a host, `localhost`, or an app's scheme with its colon."""
    parts = urlsplit(redirect_uri)
    if parts.scheme not in ("http", "https"):
        return f"{parts.scheme}:"
    return "localhost" if parts.hostname in LOOPBACK else parts.hostname or ""


def redirect_fault(redirect_uri: str) -> str | None:
    parts, allowed = urlsplit(redirect_uri), settings.REACH_OAUTH_CLIENTS
    in_the_clear = parts.scheme == "http" and parts.hostname not in LOOPBACK
    if in_the_clear or parts.scheme in _BROWSER_SCHEMES or "#" in redirect_uri or "@" in parts.netloc:
        return "A redirect address must be https, loopback or an app's own scheme, with no user or fragment."
    if allowed and destination(redirect_uri) not in allowed:
        return f"An administrator has not allowed clients at {destination(redirect_uri)}."
    return None


def registration_fault(redirect_uris: list[str]) -> str | None:
    """Some clients register several addresses at once. The one that is used is checked again then."""
    faults = [*map(redirect_fault, redirect_uris)]
    return None if None in faults else next(iter(faults), "Give `redirect_uris`.")


def row_id(client_id: str) -> str:
    """A client whose id is the address of its own description may have one of any length."""
    return credentials.hashed(client_id) if "://" in client_id else client_id.replace("\0", "")


def count_registration(client_ip: str) -> Problem | None:
    limits = [
        Limit(f"register:{client_ip}", "600/h", "registrations"),
        Limit("register", "3000/h", "registrations"),
    ]
    with transaction.atomic():
        locks.hold("register")
        if not (problem := rate_limits.check_limits(limits)):
            rate_limits.use(limits)
    return problem


def register(metadata: dict[str, Any]) -> None:
    secret = metadata.pop("client_secret", None)
    name = " ".join("".join(filter(str.isprintable, metadata.get("client_name", ""))).split())[:100]
    with transaction.atomic():
        fields = {
            "name": name or "MCP client",
            "metadata": metadata,
            "secrets": {"client_secret": secret} if secret else {},
        }
        client = OAuthClient.objects.update_or_create(id=row_id(metadata["client_id"]), defaults=fields)[0]
        body = {"client": client.id, "name": client.name, "redirect_uris": metadata["redirect_uris"]}
        record(Kind.CLIENT_REGISTERED, body, actor="oauth")


def usable_client(client_id: str) -> OAuthClient | None:
    client = OAuthClient.objects.filter(pk=row_id(client_id), is_blocked=False).first()
    return None if client is None or registration_fault(client.metadata["redirect_uris"]) else client


def set_blocked(client: OAuthClient, *, blocked: bool, actor: Actor) -> None:
    with changing(actor) as changes:
        changes.watch(client)
        client.is_blocked = blocked
        client.save()
        for key in client.keys.filter(revoked_at=None) if blocked else ():
            changes.watch(key)
            key.revoked_at = timezone.now()
            key.save()


def _issue(kind: str, client_id: str, key: Key | None, request: dict[str, Any]) -> str:
    token = credentials.OAUTH + secrets.token_urlsafe(32)
    OAuthToken.objects.create(
        token_hash=credentials.hashed(token),
        kind=kind,
        client_id=client_id,
        key=key,
        request=request,
        expires_at=timezone.now() + LIFETIMES[kind],
    )
    return token


def issue_code(client: OAuthClient, request: dict[str, Any], *, user: User, agent: Agent) -> str:
    return _issue(OAuthToken.Kind.CODE, client.id, None, request | {"user": user.pk, "agent": agent.pk})


def _matching(token: str) -> QuerySet[OAuthToken]:
    return OAuthToken.objects.filter(pk=credentials.hashed(token), expires_at__gt=timezone.now())


def find(kind: str, token: str) -> OAuthToken | None:
    return _matching(token).filter(kind=kind).select_related("client").first()


def exchange(token: str) -> tuple[str, str] | None:
    """A code or a refresh token, once, for a new access token and refresh token.

    Two processes of one client refresh together, so a refresh token works again for a moment. Later it is refused, but
    the connection stays, since an idle process of that client would otherwise end it. A code's second use ends it.
    """
    with transaction.atomic():
        if (given := _matching(token).select_for_update().first()) is None:
            return None
        is_refresh = given.kind == OAuthToken.Kind.REFRESH
        if not given.is_used or (
            is_refresh and time.time() < given.request.get("used_at", 0) + _GRACE_SECONDS
        ):
            return _rotate(given)
    if given.key and is_refresh:
        said = f"An old refresh token of {given.key.user} for {given.client} was presented again."
        said += f" Revoke {given.key.prefix} if it was stolen."
        notifications.raise_once(Alert.Kind.SIGN_IN, None, said)
    elif given.key:
        revoke_key(given.key, actor=Actor("oauth: token used twice"))
    return None


def _rotate(given: OAuthToken) -> tuple[str, str] | None:
    asked, client = given.request, given.client
    key = given.key or Key(
        agent_id=asked["agent"], user_id=asked["user"], client=client, name=client.name, self_made=True
    )
    assert key.user
    if identity_problem(key, key.user):
        return None
    key.expires_at = timezone.now() + LIFETIMES[OAuthToken.Kind.REFRESH]
    if key.pk:
        Key.objects.filter(pk=key.pk).update(expires_at=key.expires_at)
    else:
        issue_key(key, actor=Actor.person(key.user))
    given.key, given.is_used, given.request = key, True, {"used_at": time.time()} | asked
    given.save()
    kept = {"scopes": asked["scopes"]}
    return _issue(OAuthToken.Kind.ACCESS, client.id, key, kept), _issue(
        OAuthToken.Kind.REFRESH, client.id, key, kept
    )


def revoke(token: str) -> None:
    if (given := _matching(token).first()) and given.key:
        revoke_key(given.key, actor=Actor("oauth"))


def prune() -> None:
    OAuthToken.objects.filter(expires_at__lt=timezone.now()).delete()
    unused = OAuthClient.objects.filter(keys=None, tokens=None, is_blocked=False)
    unused.filter(created_at__lt=timezone.now() - _UNUSED_FOR).delete()
