"""The gateway's addresses as an OAuth server, and the signed request that the consent page is sent."""

from typing import Any
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.core import signing
from django.urls import reverse

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_SALT, _CONSENT_SECONDS = "reach.consent", 1800


def resource() -> str:
    return f"{settings.REACH_PUBLIC_URL}/mcp"


def is_our_resource(given: str | None) -> bool:
    return not given or given.partition("?")[0].rstrip("/").lower() in (
        resource().lower(),
        settings.REACH_PUBLIC_URL.lower(),
    )


def consent_url(request: dict[str, Any]) -> str:
    query = urlencode({"request": signing.dumps(request, salt=_SALT, compress=True)})
    return f"{settings.REACH_PUBLIC_URL}{reverse('admin:accounts_key_authorize')}?{query}"


def consent_request(signed: str) -> dict[str, Any] | None:
    try:
        return dict(signing.loads(signed, salt=_SALT, max_age=_CONSENT_SECONDS))
    except signing.BadSignature:
        return None


def back_to_client(redirect_uri: str, **answer: str | None) -> str:
    """With `iss`, by which a client that uses several servers can tell which one answered."""
    given = {name: value for name, value in answer.items() if value is not None}
    query = urlencode(given | {"iss": settings.REACH_PUBLIC_URL})
    return f"{redirect_uri}{'&' if urlsplit(redirect_uri).query else '?'}{query}"
