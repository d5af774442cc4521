"""A client whose id is the address of a document that describes it. Anyone can name an address, so little is fetched."""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
from django.conf import settings

from agent_reach import ProbeError
from audit.chain import record
from audit.models import Kind
from probes.connections import release_connection
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import exchange_once
from reach_platform.accounts.models import OAuthClient
from reach_platform.gateway.config import oauth

_SECONDS, _LONGEST_ADDRESS = 5, 500


def _may_fetch(url: httpx.URL) -> bool:
    """From the public internet, or from a host that an administrator has named. TLS ties the answer to that name."""
    if url.scheme != "https" or url.userinfo or url.fragment or url.path == "/":
        return False
    if oauth.destination(str(url)) in settings.REACH_OAUTH_CLIENTS:
        return True
    found = socket.getaddrinfo(url.host, url.port or 443, proto=socket.IPPROTO_TCP)
    return all(ipaddress.ip_address(place[4][0]).is_global for place in found)


def refresh(client_id: str, client_ip: str) -> None:
    """At each authorization. A document that cannot be read leaves what was known."""
    if (
        len(client_id) > _LONGEST_ADDRESS
        or OAuthClient.objects.filter(pk=oauth.row_id(client_id), is_blocked=True).exists()
    ):
        return
    with suppress(httpx.InvalidURL, OSError, ValueError, ProbeError):
        if oauth.count_registration(client_ip) or not _may_fetch(url := httpx.URL(client_id)):
            return
        record(Kind.PROVIDER_REQUESTED, {"target": client_id}, actor="oauth")
        release_connection()
        answer = asyncio.run(asyncio.wait_for(exchange_once(Plan("GET", url)), _SECONDS))
        match answer.status, answer.payload:
            case 200, {"client_id": said, "redirect_uris": list(uris), **rest} if said == client_id:
                uris = [
                    str(httpx.URL(uri)) for uri in uris[:20] if isinstance(uri, str) and urlsplit(uri).scheme
                ]
                own = {"client_id": client_id, "redirect_uris": uris, "token_endpoint_auth_method": "none"}
                if not oauth.registration_fault(uris):
                    oauth.register(
                        own | {"client_name": f"{str(rest.get('client_name', ''))[:50]} ({url.host})"}
                    )
