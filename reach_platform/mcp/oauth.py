"""The OAuth server for `/mcp`. The MCP SDK speaks the protocol; the gateway's database holds the state."""

import json
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.db import DatabaseError
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils import translation
from django.utils.translation import gettext as _
from mcp.server.auth import provider as sdk
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull
from mcp.shared.auth import OAuthToken as TokenAnswer
from pydantic import AnyUrl
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from reach_platform.accounts import oauth_urls
from reach_platform.accounts.models import OAuthToken
from reach_platform.gateway.config import client_documents, oauth
from reach_platform.runtime.exchange import replaying

OnThread = Callable[..., Awaitable[Any]]
Kind = OAuthToken.Kind
_LARGEST_REGISTRATION = 16 * 1024
_WRONG_RESOURCE = "Tokens are issued only for this gateway's /mcp."


def _without_loopback_port(uri: AnyUrl) -> Any:
    parts = urlsplit(str(uri))
    parts = parts._replace(path=parts.path or "/")
    return parts._replace(netloc=parts.hostname or "") if parts.hostname in oauth.LOOPBACK else parts


class _Client(OAuthClientInformationFull):
    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Scopes grant nothing here: the person's grants decide. So any that a client sends by habit is accepted."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """A desktop client listens on whichever port is free (RFC 8252)."""
        registered = map(_without_loopback_port, self.redirect_uris or ())
        if not (redirect_uri and _without_loopback_port(redirect_uri) in registered):
            redirect_uri = super().validate_redirect_uri(redirect_uri)
        if fault := oauth.redirect_fault(str(redirect_uri)):
            raise InvalidRedirectUriError(fault)
        return redirect_uri


class _Provider(
    sdk.OAuthAuthorizationServerProvider[sdk.AuthorizationCode, sdk.RefreshToken, sdk.AccessToken]
):
    def __init__(self, on_thread: OnThread) -> None:
        self._on_thread = on_thread

    async def get_client(self, client_id: str) -> _Client | None:
        client = await self._on_thread(oauth.usable_client, client_id)
        return client and _Client.model_validate(client.metadata | client.secrets)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        if fault := oauth.registration_fault([*map(str, client_info.redirect_uris or ())]):
            raise sdk.RegistrationError("invalid_redirect_uri", fault)
        await self._on_thread(oauth.register, client_info.model_dump(mode="json", exclude_none=True))

    async def authorize(self, client: OAuthClientInformationFull, params: sdk.AuthorizationParams) -> str:
        if not oauth_urls.is_our_resource(params.resource):
            raise sdk.AuthorizeError("invalid_target", _WRONG_RESOURCE)
        return oauth_urls.consent_url(params.model_dump(mode="json") | {"client_id": client.client_id})

    async def _load(self, kind: str, token: str, shape: Any) -> Any:
        if (row := await self._on_thread(oauth.find, kind, token)) is None:
            return None
        own = {
            "code": token,
            "token": token,
            "client_id": row.client.metadata["client_id"],
            "expires_at": int(row.expires_at.timestamp()),
        }
        return shape.model_validate(row.request | own)

    async def load_authorization_code(
        self, client: Any, authorization_code: str
    ) -> sdk.AuthorizationCode | None:
        return await self._load(Kind.CODE, authorization_code, sdk.AuthorizationCode)

    async def load_refresh_token(self, client: Any, refresh_token: str) -> sdk.RefreshToken | None:
        return await self._load(Kind.REFRESH, refresh_token, sdk.RefreshToken)

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        return await self._load(Kind.ACCESS, token, sdk.AccessToken)

    async def _exchange(self, token: str) -> TokenAnswer:
        if (pair := await self._on_thread(oauth.exchange, token)) is None:
            raise sdk.TokenError("invalid_grant", "This connection has ended. Sign in again.")
        lifetime = int(oauth.LIFETIMES[Kind.ACCESS].total_seconds())
        return TokenAnswer(access_token=pair[0], refresh_token=pair[1], expires_in=lifetime)

    async def exchange_authorization_code(
        self, client: Any, authorization_code: sdk.AuthorizationCode
    ) -> TokenAnswer:
        return await self._exchange(authorization_code.code)

    async def exchange_refresh_token(
        self, client: Any, refresh_token: sdk.RefreshToken, scopes: list[str]
    ) -> TokenAnswer:
        return await self._exchange(refresh_token.token)

    async def revoke_token(self, token: sdk.AccessToken | sdk.RefreshToken) -> None:
        await self._on_thread(oauth.revoke, token.token)


def _refusal(status: int, error: str, description: str, **headers: str) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status, headers)


def _refusal_page(request: Request, detail: str) -> Response:
    asking = HttpRequest()
    asking.COOKIES, asking.META = (
        request.cookies,
        {"HTTP_ACCEPT_LANGUAGE": request.headers.get("accept-language", "")},
    )
    with translation.override(translation.get_language_from_request(asking)):
        advice = _(
            "An administrator has blocked it, or its request is not valid. "
            "Connect again from the client, or ask an administrator."
        )
        context = {"title": _("This client cannot connect"), "advice": advice, "detail": detail}
        return HTMLResponse(render_to_string("admin/reach/error.html", context), 400)


async def _resource_metadata(request: Request) -> Response:
    return JSONResponse(
        {
            "resource": oauth_urls.resource(),
            "resource_name": "Agent-Reach",
            "authorization_servers": [settings.REACH_PUBLIC_URL],
            "bearer_methods_supported": ["header"],
        }
    )


async def _server_metadata(request: Request) -> Response:
    url, methods = settings.REACH_PUBLIC_URL, ["none", "client_secret_post", "client_secret_basic"]
    return JSONResponse(
        {
            "issuer": url,
            "authorization_endpoint": f"{url}/oauth/authorize",
            "token_endpoint": f"{url}/oauth/token",
            "registration_endpoint": f"{url}/oauth/register",
            "revocation_endpoint": f"{url}/oauth/revoke",
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": methods,
            "revocation_endpoint_auth_methods_supported": methods,
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": True,
        }
    )


def application(on_thread: OnThread) -> Starlette:
    provider = _Provider(on_thread)
    clients = ClientAuthenticator(provider)

    async def register(request: Request) -> Response:
        if len(await request.body()) > _LARGEST_REGISTRATION:
            return _refusal(400, "invalid_client_metadata", "A registration may be at most 16 KB.")
        if problem := await on_thread(
            oauth.count_registration, request.client.host if request.client else ""
        ):
            wait = {"Retry-After": str(problem.details["retry_after"])}
            return _refusal(429, "temporarily_unavailable", problem.message, **wait)
        return await RegistrationHandler(provider, ClientRegistrationOptions(enabled=True)).handle(request)

    async def authorize(request: Request) -> Response:
        if "://" in (client_id := request.query_params.get("client_id", "")):
            await on_thread(
                client_documents.refresh, client_id, request.client.host if request.client else ""
            )
        response = await AuthorizationHandler(provider).handle(request)
        if response.status_code == 400:  # the client cannot be told, so a person reads this
            return _refusal_page(request, json.loads(bytes(response.body)).get("error_description", ""))
        if (location := response.headers.get("location")) and not location.startswith(
            f"{settings.REACH_PUBLIC_URL}/admin/"
        ):
            response.headers["location"] = oauth_urls.back_to_client(location)
        return response

    async def token(request: Request) -> Response:
        form = {name: str(value) for name, value in (await request.form()).items()}
        if not oauth_urls.is_our_resource(form.get("resource")):
            return _refusal(400, "invalid_target", _WRONG_RESOURCE)
        # Scopes grant nothing here, and the SDK would refuse a refresh that adds one.
        body = urlencode({name: value for name, value in form.items() if name != "scope"}).encode()
        return await TokenHandler(provider, clients).handle(Request(request.scope, replaying(body)))

    async def outage(request: Request, error: Exception) -> Response:
        return _refusal(503, "temporarily_unavailable", "The gateway's database cannot be reached.")

    return Starlette(
        routes=[
            Route(oauth_urls.RESOURCE_METADATA, _resource_metadata),
            Route(f"{oauth_urls.RESOURCE_METADATA}/mcp", _resource_metadata),
            Route("/.well-known/oauth-authorization-server", _server_metadata),
            Route("/oauth/register", register, methods=["POST"]),
            Route("/oauth/authorize", authorize, methods=["GET", "POST"]),
            Route("/oauth/token", token, methods=["POST"]),
            Route("/oauth/revoke", RevocationHandler(provider, clients).handle, methods=["POST"]),
        ],
        # None of these routes reads a cookie.
        middleware=[
            Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])
        ],
        exception_handlers={DatabaseError: outage},
    )
