"""`/scim/v2`. scim2-server speaks the protocol; this checks the key, and makes each request one transaction."""

import json
import logging
import re
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from scim2_models import (
    AuthenticationScheme,
    Bulk,
    ChangePassword,
    ETag,
    Filter,
    InvalidValueException,
    Patch,
    ResourceType,
    SCIMException,
    ScimPolicy,
    ScimProvider,
    ServiceProviderConfig,
    Sort,
    UnauthorizedException,
)
from scim2_server.handler import ScimHandler
from scim2_server.requests import ScimRequest
from scim2_server.responses import ScimResponse
from scim2_server.service import ScimService

from audit.actors import Actor
from reach_platform.accounts import credentials
from reach_platform.accounts.models import DirectoryKey
from reach_platform.gateway.config.changes import changing
from reach_platform.scim.schemas import EnterpriseUser, Group, Person, User
from reach_platform.scim.storage import Storage

logger = logging.getLogger(__name__)
_service = ScimService(
    ScimProvider(
        [User, EnterpriseUser, Group],
        [ResourceType.from_resource(Person), ResourceType.from_resource(Group)],
        ServiceProviderConfig(
            patch=Patch(supported=True),
            bulk=Bulk(supported=False, max_operations=0, max_payload_size=0),
            filter=Filter(supported=True, max_results=200),
            change_password=ChangePassword(supported=False),
            sort=Sort(supported=False),
            etag=ETag(supported=False),
            authentication_schemes=[
                AuthenticationScheme(
                    type=AuthenticationScheme.Type.oauthbearertoken,
                    name="Bearer token",
                    description="From `reach key create --scim`.",
                )
            ],
        ),
        # Entra and Okta need each of these.
        ScimPolicy(unknown="ignore", remove_value_as_filter="apply", unmatched_path_filter="create"),
    )
)


def respond(request: HttpRequest, path: str) -> HttpResponse:
    try:
        answer = _handle(request, path)
    except Exception as error:
        if not isinstance(error, SCIMException):
            logger.exception("A SCIM request failed.")
        answer = _service.error_response(error)
    content = b"" if answer.body is None else json.dumps(answer.body)
    return HttpResponse(content, status=answer.status, headers=answer.headers)


def _handle(request: HttpRequest, path: str) -> ScimResponse:
    token = credentials.bearer_token(request.headers.get("Authorization", "")) or ""
    key = DirectoryKey.objects.filter(token_hash=credentials.hashed(token)).first()
    if key is None or key.status != "active":
        raise UnauthorizedException(detail="Send a key from `reach key create --scim` as a bearer token.")
    if re.search(rb"(?<!\\)(\\\\)*\\u0000", request.body):
        raise InvalidValueException(detail="A value holds NUL.")
    query = {name: str(request.GET[name]) for name in request.GET if not name.startswith("aadOptscim")}
    base_url, method = f"{settings.REACH_PUBLIC_URL}/scim/v2", request.method or ""
    asked = ScimRequest(method, base_url, f"/{path}", query, dict(request.headers), request.body)
    only_reads = method in ("GET", "HEAD") or path.endswith(".search")
    with nullcontext() if only_reads else changing(Actor(f"scim:{key.prefix}")) as changes:
        storage = Storage(changes, only_members=_members_named(asked))
        return ScimHandler(_service, storage).handle(asked)


def _members_named(request: ScimRequest) -> set[int] | None:
    """The only members that a request can affect, so that a large group need not be read. None if it is any."""
    if (request.query and request.method != "PUT") or not request.path.startswith("/Groups/"):
        return None
    try:
        body = {name.lower(): value for name, value in json.loads(request.body).items()}
        if request.method == "PUT":  # Okta renames a group without sending its members
            return set() if body.get("members") is None else None
        operations = body["operations"]
        if not all(map(_names_its_members, operations)):
            return None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None  # the handler says what is wrong
    return {int(number) for number in re.findall(r"\bu(\d{1,9})\b", json.dumps(operations))}


def _names_its_members(operation: dict[str, Any]) -> bool:
    verb, path = operation["op"].lower(), (operation.get("path") or "").lower()
    if "members" not in json.dumps(operation).lower() or (verb == "add" and "[" not in path):
        return True
    listed = path == "members" and operation.get("value") and all(one["value"] for one in operation["value"])
    return verb == "remove" and bool(listed or re.fullmatch(r'members\[value eq "\w+"\]', path))
