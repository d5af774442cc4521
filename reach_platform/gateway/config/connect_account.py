"""A person connects their own account by signing in at the target: OAuth's code flow, with PKCE."""

import asyncio
import base64
import hashlib
import secrets
from typing import Any

import httpx

from agent_reach import ProbeError
from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes.credentials import identity_for, service_identity, target_digest
from probes.kinds.http.auth import BotGrant, request_token
from probes.models import Probe
from probes.tokens import FETCH_SECONDS, keep_unrenewable
from reach_platform.accounts.models import User
from reach_platform.gateway.config.user_credentials import store_credential


def begin(probe: Probe, redirect_uri: str) -> tuple[str, dict[str, str]]:
    """Where to send the person, and what their browser session must keep until they are back."""
    config, state, verifier = probe.kind.config, secrets.token_urlsafe(24), secrets.token_urlsafe(48)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    query = {
        "response_type": "code",
        "client_id": config.auth.client_id,
        "redirect_uri": redirect_uri,
        "scope": " ".join(config.auth.scope),
        "state": state,
        "code_challenge": challenge,
        "code_challenge_method": "S256",
    }
    given = config.oauth_resource | config.auth.authorization_params | {k: v for k, v in query.items() if v}
    kept = {"probe": probe.slug, "target": target_digest(probe), "state": state, "verifier": verifier}
    return str(httpx.URL(config.auth.authorization_endpoint, params=given)), kept


def finish(probe: Probe, user: User, *, code: str, verifier: str, redirect_uri: str) -> None:
    """Raises ProbeError."""
    config: Any = service_identity(probe).config
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": redirect_uri,
    }
    about = {"user": user.username, "probe": probe.slug}
    record(Kind.TOKEN_REQUESTED, {"personal": True}, actor=Actor.person(user).label, **about)
    asking = request_token(config.auth, config.oauth_resource | form, tls=config.tls, personal=True)
    try:
        grant = asyncio.run(asyncio.wait_for(asking, FETCH_SECONDS))
    except TimeoutError:
        raise ProbeError("The target's sign-in service did not answer in time.") from None
    if isinstance(grant, BotGrant):
        raise ProbeError(
            "The target gave only its bot's token. An administrator must add `user_scope` to `authorization_params`."
        )
    if isinstance(grant.refresh, str):
        store_credential(probe, user, {"auth.refresh_token": grant.refresh})
    else:  # what is stored then only names the token, and is never sent
        store_credential(probe, user, {"auth.refresh_token": secrets.token_urlsafe(32)})
        keep_unrenewable(identity_for(probe, user), grant)
