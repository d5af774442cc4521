"""Putting the credential on a request, and obtaining OAuth tokens."""

import base64
import hashlib
import hmac
import re
import time
from dataclasses import replace
from urllib.parse import quote, unquote_plus, urlencode

import httpx

from agent_reach import ProbeError
from probes.kinds.base import Grant
from probes.kinds.http import paths
from probes.kinds.http.config import Auth, OAuthClient, Tls
from probes.kinds.http.plan import Plan, fits_header
from probes.kinds.http.transport import exchange_once
from probes.sandbox import progress

_DEFAULT_LIFETIME = 3600


class BotGrant(Grant):
    """Its token acts as the app, whoever signed in, so it must never serve as a person's own."""


def signed(planned: Plan, auth: Auth) -> Plan:
    headers, url = {}, planned.url
    if auth.type in ("bearer", "oauth2"):
        headers["Authorization"] = f"Bearer {progress.current.get().token or auth.main_secret}"
    elif auth.type == "basic":
        headers["Authorization"] = f"Basic {auth.basic}"
    elif auth.type == "hmac":
        headers = _signature(planned, auth)
    elif auth.query:
        url = with_query_value(url, auth.query, auth.main_secret)
    elif auth.type == "api_key" and not auth.field:
        headers[auth.key_header] = auth.main_secret
    require_sendable(headers)
    return replace(planned, url=url, headers=planned.headers | headers)


def require_sendable(credential_headers: dict[str, str]) -> None:
    if not all(map(fits_header, credential_headers.values())):
        raise ProbeError(
            "The credential has a character that a header cannot carry. It must be entered again in the "
            "admin. Tell the user; repeating the call will not help.",
            callers_fault=True,
        )


def with_query_value(url: httpx.URL, name: str, value: str) -> httpx.URL:
    """httpx's own method would encode the rest again, and so turn a separating comma into part of a value."""
    others = [
        pair
        for pair in url.query.decode().split("&")
        if pair and unquote_plus(pair.partition("=")[0]) != name
    ]
    return url.copy_with(query="&".join([*others, urlencode({name: value}, quote_via=quote)]).encode())


def _signature(planned: Plan, auth: Auth) -> dict[str, str]:
    body = planned.content or b""
    parts = {
        "timestamp": str(int(time.time())),
        "method": planned.method,
        "path": planned.url.raw_path.decode(),
        "body": body.decode(errors="surrogateescape"),
        "body_sha256": hashlib.sha256(body).hexdigest(),
    }
    text = paths.PLACEHOLDER.sub(lambda match: parts[match[1]], auth.signs)
    digest = hmac.digest(auth.main_secret.encode(), text.encode(errors="surrogateescape"), "sha256")
    signature = digest.hex() if auth.encoding == "hex" else base64.b64encode(digest).decode()
    named = {"X-Key-Id": auth.key_id} if auth.key_id else {}
    return {auth.key_header: signature, "X-Timestamp": parts["timestamp"], **named}


async def fetch_token(
    auth: OAuthClient,
    refresh: str | None,
    *,
    tls: Tls | None = None,
    personal: bool = False,
    extra: dict[str, str] | None = None,
) -> Grant:
    if auth.refresh_token:
        form = {
            "grant_type": "refresh_token",
            "refresh_token": refresh or auth.refresh_token.get_secret_value(),
        }
    else:
        form = {"grant_type": "client_credentials", "scope": " ".join(auth.scope)}
    return await request_token(auth, (extra or {}) | form, tls=tls, personal=personal)


async def request_token(auth: OAuthClient, form: dict[str, str], *, tls: Tls | None, personal: bool) -> Grant:
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    if auth.client_auth == "basic" and auth.client_secret:
        headers["Authorization"] = f"Basic {auth.client_basic}"
    else:
        secret = auth.client_secret.get_secret_value() if auth.client_secret else ""
        form |= {"client_id": auth.client_id or "", "client_secret": secret}
    content = urlencode(auth.token_params | {name: value for name, value in form.items() if value}).encode()
    answer = await exchange_once(Plan("POST", httpx.URL(auth.token_endpoint or ""), headers, content), tls)

    said = answer.payload if isinstance(answer.payload, dict) else {}
    # Slack puts its bot's tokens at the top, and those of the person who signed in here.
    if personal and isinstance(theirs := said.get("authed_user"), dict) and theirs.get("access_token"):
        said = theirs
    if answer.status == 200 and isinstance(token := said.get("access_token"), str) and token:
        lifetime = str(said.get("expires_in")).partition(".")[0][:9]
        grant = BotGrant if said.get("token_type") == "bot" else Grant
        return grant(
            token,
            int(lifetime) if lifetime.isdecimal() else _DEFAULT_LIFETIME,
            said.get("refresh_token"),
            lifetime.isdecimal(),
        )
    # Only the error's code: the rest of the answer may repeat a token.
    code = said["error"] if re.fullmatch("[a-z_]{1,32}", str(said.get("error", ""))) else "no token"
    # GitHub and Slack refuse inside an HTTP 200.
    is_refusal = answer.status in (400, 401, 403) or (
        answer.status == 200 and (said.get("error") or said.get("ok") is False)
    )
    if not is_refusal or code in ("ratelimited", "temporarily_unavailable", "server_error"):
        raise ProbeError(f"The target's sign-in service answered {answer.status} ({code}). Try again later.")
    raise ProbeError(
        f"The target's sign-in service refused the credential ({code}). It must be entered again in the "
        "admin. Tell the user; repeating the call will not help.",
        details={"credential": "rejected"},
        callers_fault=personal,
    )
