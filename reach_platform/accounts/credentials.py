"""Keys and session tokens: made here, stored hashed, and recognised here."""

import hashlib
import ipaddress
import secrets
from datetime import datetime, timedelta
from uuid import NAMESPACE_URL, UUID, uuid4, uuid5

from django.db import transaction
from django.utils import timezone

from audit.chain import record
from audit.models import Kind
from probes.units import seconds
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, DirectoryKey, Key, OAuthToken, Session, User

_PERSONAL, _AGENT, _SESSION = "reach_pk_", "reach_ak_", "reach_st_"


OAUTH, _DIRECTORY = "reach_ot_", "reach_dk_"


class Refused(Exception):
    """The message says why, in words that the caller may see."""


def hashed(token: str) -> str:
    # A fast hash is enough: a token has 256 random bits.
    return hashlib.sha256(token.encode()).hexdigest()


def _address(given: str | None) -> str | None:
    try:
        return str(ipaddress.ip_address((given or "").partition("%")[0]))
    except ValueError:
        return None


def new_key_id() -> str:
    return secrets.token_hex(5)


def prefixes_of(key_id: str) -> list[str]:
    return [_PERSONAL + key_id, _AGENT + key_id]


def mint(key: Key, key_id: str = "") -> str:
    """Give an unsaved key its token, which is returned this once."""
    key.prefix = (_PERSONAL if key.user_id else _AGENT) + (key_id or new_key_id())
    token = f"{key.prefix}_{secrets.token_urlsafe(32)}"
    key.token, key.token_hash = token, hashed(token)
    return token


def mint_for_directory(key: DirectoryKey) -> str:
    key.prefix = _DIRECTORY + new_key_id()
    token = f"{key.prefix}_{secrets.token_urlsafe(32)}"
    key.token_hash = hashed(token)
    return token


def bearer_token(header: str) -> str | None:
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def key_problem(key: Key, user: User | None) -> str | None:
    """Why this agent may no longer act for this user. Expiry is left out: a waiting call outlives it."""
    if key.revoked_at:
        return "The key was revoked."
    if not key.agent.is_active:
        return f"The agent {key.agent.slug} is disabled."
    if user and not user.is_active:
        return f"The user {user.username} is disabled."
    return None


def session_problem(session: Session) -> str | None:
    """Why it can make no further request."""
    if fault := _unusable(session.key, session.user):
        return fault
    return "The session has ended. Open a new one." if session.expires_at <= timezone.now() else None


def _unusable(key: Key, user: User | None) -> str | None:
    return key_problem(key, user) or ("The key has expired." if key.status == "expired" else None)


def find_session(**matching: object) -> Session | None:
    """With its key, its agent and its user."""
    sessions = Session.objects.select_related("key__agent", "user__department").defer("key__agent__applied")
    session = sessions.filter(**matching).first()
    if session:
        session.agent = session.key.agent
    return session


def _key_behind(token_hash: str) -> str:
    """The hash of the connection that an OAuth access token stands for."""
    live = OAuthToken.objects.filter(
        pk=token_hash, kind=OAuthToken.Kind.ACCESS, expires_at__gt=timezone.now()
    )
    if (found := live.values_list("key__token_hash", flat=True).first()) is None:
        raise Refused("This access token is not known, or has expired.")
    return found


def authenticate(token: str, *, client_ip: str | None) -> Session | Key:
    """A session for a personal key or a session token; the key itself for an agent key."""
    token_hash, now, client_ip = hashed(token), timezone.now(), _address(client_ip)
    if token.startswith(_SESSION):
        session = find_session(token_hash=token_hash)
    elif token.startswith((_PERSONAL, OAUTH)):
        token_hash = _key_behind(token_hash) if token.startswith(OAUTH) else token_hash
        session = find_session(key__token_hash=token_hash, expires_at__gt=now)
    else:
        session = None
    key = session.key if session else Key.objects.filter(token_hash=token_hash).first()
    if key is None:
        raise Refused("This key or session token is not known.")

    user = session.user if session else key.user
    if fault := _unusable(key, user):
        _record_refusal(key, user.username if user else "", fault)
        raise Refused(fault)
    if session is None:
        return _open(key, user, client_ip=client_ip, token_hash=None) if user else key
    if fault := session_problem(session):
        raise Refused(fault)
    if key.user_id:  # such a session is shared by wherever the key is used
        session.client_ip = client_ip
        if session.use_noted_until <= now:
            session.used_at = now
            Session.objects.filter(pk=session.pk).update(used_at=now)
    return session


def open_session(
    *, key: Key, username: str, client_ip: str | None, continues: UUID | None = None, conversation: str = ""
) -> tuple[Session, str]:
    """It goes on with the conversation of the session `continues`, or with the one that its host calls `conversation`."""
    user = User.objects.filter(username=username, is_active=True).first()
    if user is None or not grants.acts_for(key.agent, user):
        # One answer for both, so that a key cannot be used to list people.
        fault = (
            f"The agent {key.agent.slug} may not act for that user. An administrator sets this in `acts_for`."
        )
        _record_refusal(key, username, fault)
        raise Refused(fault)
    earlier = key.agent.sessions.filter(pk=continues, user=user).first() if continues else None
    if continues and earlier is None:
        raise Refused("`continues` is not a session of this agent and user.")
    named = uuid5(NAMESPACE_URL, f"{key.agent_id} {user.pk} {conversation}") if conversation else None
    token, shared = _SESSION + secrets.token_urlsafe(32), earlier.conversation if earlier else named
    return _open(
        key, user, client_ip=_address(client_ip), token_hash=hashed(token), conversation=shared
    ), token


def renew(key: Key, session_id: UUID) -> Session:
    """For the user's next turn. A session that has ended stays so, since its token may have been left lying about."""
    session = find_session(pk=session_id, agent=key.agent, token_hash__isnull=False)
    if session is None or session_problem(session) or not grants.acts_for(key.agent, session.user):
        raise Refused("This agent has no such session, or it has ended. Open one that `continues` it.")
    session.expires_at = _expiry(session.key)
    session.save(update_fields=["expires_at"])
    return session


def _expiry(key: Key) -> datetime:
    expires_at = timezone.now() + timedelta(seconds=seconds(key.agent.session_ttl))
    return min(expires_at, key.expires_at or expires_at)


def _open(
    key: Key, user: User, *, client_ip: str | None, token_hash: str | None, conversation: UUID | None = None
) -> Session:
    with transaction.atomic():
        session = Session.objects.create(
            key=key,
            agent=key.agent,
            user=user,
            client_ip=client_ip,
            token_hash=token_hash,
            conversation=conversation or (key.user_id and _ongoing_conversation(key.agent, user)) or uuid4(),
            expires_at=_expiry(key),
        )
        body = {"session": str(session.id), "key": key.prefix, "client_ip": client_ip}
        record(
            Kind.SESSION_OPENED,
            body,
            actor=f"agent:{key.agent.slug}",
            agent=key.agent.slug,
            user=user.username,
        )
    return session


def _ongoing_conversation(agent: Agent, user: User) -> UUID | None:
    """That of their personal keys and connections, unless all have been idle for `session_ttl`."""
    User.objects.select_for_update(no_key=True).get(pk=user.pk)  # or two keys could each begin one
    latest = agent.sessions.filter(user=user, token_hash=None).order_by("-used_at").first()
    idle_since = timezone.now() - timedelta(seconds=seconds(agent.session_ttl))
    return latest.conversation if latest and latest.use_noted_until > idle_since else None


def _record_refusal(key: Key, username: str, reason: str) -> None:
    body = {"key": key.prefix, "reason": reason}
    record(Kind.ACCESS_REFUSED, body, actor=f"agent:{key.agent.slug}", agent=key.agent.slug, user=username)
