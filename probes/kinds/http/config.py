"""The manifest keys of an HTTP probe and its actions."""

import base64
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote_plus

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from agent_reach import ProbeError
from probes import expressions
from probes.kinds.base import KindConfig
from probes.kinds.http import paths
from probes.kinds.http.styles import Style
from probes.schema import Names, OneOrMore, PublicValues, Schema, SchemaError, without_secrets

# By auth type: its secrets, then its other keys.
_AUTH_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "none": ((), ()),
    "bearer": (("token",), ()),
    "basic": (("password",), ("username",)),
    "api_key": (("key",), ("header", "query", "field")),
    "hmac": (("secret",), ("key_id", "header", "signs", "encoding")),
    "oauth2": (
        ("client_secret", "refresh_token"),
        (
            "token_endpoint",
            "client_id",
            "scope",
            "client_auth",
            "token_params",
            "authorization_endpoint",
            "authorization_params",
        ),
    ),
}
_PERSONAL = {"basic": ("username", "password"), "oauth2": ("refresh_token",)}
SIGNED_PARTS = ("timestamp", "method", "path", "body", "body_sha256")
RESPONSE_VARIABLES = ("body", "status")
# A GraphQL mutation's parameters are its arguments. This one more holds the rest of its document, with those blanked.
SHAPE = "reach_graphql"


def _url(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        raise ValueError("this is not a valid URL") from None
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 65536:
        raise ValueError("expected a URL that starts with http:// or https://")
    if url.userinfo or url.query or url.fragment:
        raise ValueError("cannot hold a user, password, query or fragment. Put credentials under `auth`.")
    return text.strip()


def _base_url(text: str) -> str:
    _path(httpx.URL(text).path)
    return text.rstrip("/")


def _path(text: str) -> str:
    if re.search(r"[?#*]", text):
        raise ValueError("expected a plain path such as /orders, without a query or wildcards")
    try:
        paths.segments(text)
    except ProbeError as error:
        raise ValueError(error.message) from None
    return "/" + text.removeprefix("/")


def header_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", text):
        raise ValueError("a header name has only letters, digits, - and _")
    return text


Url = Annotated[str, AfterValidator(_url)]
BaseUrl = Annotated[Url, AfterValidator(_base_url)]
UrlPath = Annotated[str, AfterValidator(_path)]
HeaderName = Annotated[str, AfterValidator(header_name)]
Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "QUERY"],
    BeforeValidator(lambda text: str(text).upper()),
]
MEDIA_TYPE = r"^[\w.+-]+/[\w.+-]+$"
MediaType = Annotated[str, Field(pattern=MEDIA_TYPE)]


def _response_header(name: str) -> str:
    if name.lower() in ("set-cookie", "authorization"):
        raise ValueError("this header holds a credential, so it is never returned")
    return name


ResponseHeaders = Annotated[list[Annotated[HeaderName, AfterValidator(_response_header)]], OneOrMore]


def _signed_text(text: str) -> str:
    for name in set(paths.PLACEHOLDER.findall(text)) - set(SIGNED_PARTS):
        raise ValueError(f"{{{name}}} is not one of {', '.join(SIGNED_PARTS)}")
    return text


def _condition(text: str) -> str:
    expressions.require_condition(text, RESPONSE_VARIABLES)
    return text


def _expression(text: str) -> str:
    expressions.compiled(text, RESPONSE_VARIABLES)
    return text


class OAuthClient(Schema):
    """How to obtain an OAuth access token."""

    token_endpoint: Url | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    client_auth: Literal["basic", "body"] = "basic"
    scope: Names = []
    token_params: Annotated[dict[str, str], AfterValidator(without_secrets)] = {}
    refresh_token: SecretStr | None = None

    @property
    def client_basic(self) -> str:
        secret = self.client_secret.get_secret_value() if self.client_secret else ""
        return base64.b64encode(f"{quote_plus(self.client_id or '')}:{quote_plus(secret)}".encode()).decode()

    def token_basis(self, secrets: dict[str, str], audience: Any) -> Any:
        # Without the client's secret or the API's address: a rotated refresh token must outlive those.
        extra = [self.token_params] if self.token_params else []
        origin = secrets.get("auth.refresh_token") or [secrets, self.scope, audience, *extra]
        return [self.token_endpoint, self.client_id, origin]


class _AuthType(Schema):
    type: Literal["none", "bearer", "basic", "api_key", "hmac", "oauth2"]


class Auth(OAuthClient, _AuthType):  # in this order, `type` is the form's first field
    authorization_endpoint: Url | None = None
    authorization_params: Annotated[dict[str, str], AfterValidator(without_secrets)] = {}
    token: SecretStr | None = None
    username: str | None = None
    password: SecretStr | None = None
    key: SecretStr | None = None
    header: HeaderName | None = None
    query: str | None = None
    field: str | None = None
    secret: SecretStr | None = None
    key_id: str | None = None
    signs: Annotated[str, AfterValidator(_signed_text)] = "{timestamp}\n{method}\n{path}\n{body_sha256}"
    encoding: Literal["hex", "base64"] = "hex"

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        secrets, others = _AUTH_KEYS[self.type]
        for name in self.model_fields_set - {"type", *secrets, *others}:
            raise SchemaError(f"does not apply to auth type '{self.type}'", name)
        if self.type == "oauth2" and self.token_endpoint is None:
            raise SchemaError("this key is required", "token_endpoint")
        if sum(map(bool, (self.header, self.query, self.field))) > 1:
            raise SchemaError("give only one of `header`, `query` and `field`")
        return self

    @property
    def main_secret(self) -> str:
        value = next((getattr(self, name) for name in _AUTH_KEYS[self.type][0]), None)
        return value.get_secret_value() if value else ""

    @property
    def basic(self) -> str:
        if self.type == "oauth2":
            return self.client_basic
        return base64.b64encode(f"{self.username or ''}:{self.main_secret}".encode()).decode()

    @property
    def key_header(self) -> str:
        return self.header or ("X-Signature" if self.type == "hmac" else "X-API-Key")


class ResponseRules(Schema):
    """For targets that report failure inside an HTTP 200."""

    ok_when: Annotated[str, AfterValidator(_condition)] | None = None
    refresh_when: Annotated[str, AfterValidator(_condition)] | None = None
    caller_error_when: Annotated[str, AfterValidator(_condition)] | None = None
    no_effect_when: Annotated[str, AfterValidator(_condition)] | None = None
    message: Annotated[str, AfterValidator(_expression)] | None = None


class Tls(Schema):
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class AuthenticatedConfig(KindConfig):
    """The keys of any target that is reached over HTTP."""

    auth: Auth = Auth(type="none")
    personal_credentials: bool = False
    tls: Tls = Tls()

    @classmethod
    def conditions(cls) -> dict[str, tuple[str, list[str]]]:
        keys = {kind: (*secrets, *others) for kind, (secrets, others) in _AUTH_KEYS.items()}
        return {
            f"auth.{name}": ("auth.type", [kind for kind in keys if name in keys[kind]])
            for name in Auth.model_fields.keys() - {"type"}
        }

    @model_validator(mode="after")
    def _has_someone_to_sign_in(self) -> Self:
        if self.personal_credentials and self.auth.type == "none":
            raise SchemaError(
                "needs an `auth` type, which says what each person enters", "personal_credentials"
            )
        if self.auth.type == "basic" and self.auth.username is None and not self.personal_credentials:
            raise SchemaError("this key is required", "auth", "username")
        return self

    @property
    def oauth_resource(self) -> dict[str, str]:
        """The `resource` parameter, for a target that binds tokens to itself."""
        return {}

    @property
    def connects_accounts(self) -> bool:
        return bool(self.personal_credentials and self.auth.authorization_endpoint)

    def secret_names(self) -> list[str]:
        return [f"auth.{name}" for name in _AUTH_KEYS[self.auth.type][0]]

    def missing(self, secrets: dict[str, str]) -> list[str]:
        names = self.secret_names()
        unnamed = ["auth.client_id"] if self.auth.type == "oauth2" and not self.auth.client_id else []
        return unnamed + ([] if secrets.keys() & names else names[:1])

    def personal_keys(self) -> list[str]:
        names = _PERSONAL.get(self.auth.type, _AUTH_KEYS[self.auth.type][0])
        return [f"auth.{name}" for name in names if self.personal_credentials]

    def header_secrets(self) -> list[str]:
        """Those that travel in a header as they were typed."""
        in_header = self.auth.type in ("bearer", "api_key") and not (self.auth.query or self.auth.field)
        return self.secret_names() if in_header else []

    def token_secrets(self) -> list[str]:
        return self.secret_names() if self.auth.type == "oauth2" else []

    def token_basis(self) -> Any:
        return self.auth.token_basis(self.secrets(), getattr(self, self.target_keys[0]))

    def derived_secrets(self) -> list[str]:
        return [self.auth.basic] if self.auth.type in ("basic", "oauth2") else []


class _Address(KindConfig):
    base_url: BaseUrl
    allowed_paths: Annotated[list[UrlPath], OneOrMore] | None = None
    health_path: UrlPath | None = None


class HttpConfig(AuthenticatedConfig, _Address):
    target_keys = ("base_url", "auth", "tls")

    unbound_keys = ("allowed_paths", "health_path", "response", "response_headers")

    response: ResponseRules = ResponseRules()
    response_headers: ResponseHeaders = []
    graphql: UrlPath | None = None


class HttpAction(Schema):
    method: Method = "GET"
    path: UrlPath | None = None  # absent only in `ID_get`, where the caller supplies it
    slashes: dict[str, Literal["keep", "encode"]] = {}
    body: Literal["json", "form", "multipart", "raw", "none"] = "json"
    optional_body: bool = False  # with none of its fields given, no body is sent
    media_type: MediaType | None = None
    part_types: dict[str, MediaType] = {}
    body_from: str | None = None  # a parameter that is the whole body
    locations: dict[str, Literal["query", "header", "body"]] = {}
    sent_as: dict[str, str] = {}
    styles: dict[str, Style] = {}
    fixed: PublicValues = {}
    response_headers: ResponseHeaders | None = None
    operation: Literal["query"] | None = None  # any GraphQL query
    mutation: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None  # one GraphQL mutation

    @property
    def is_graphql(self) -> bool:
        return bool(self.operation or self.mutation)

    @property
    def path_names(self) -> list[str]:
        return paths.PLACEHOLDER.findall(self.path or "")

    def location_of(self, name: str) -> str:
        if name in self.path_names:
            return "path"
        if name == self.body_from:
            return "body"
        return self.locations.get(name, "query" if self.method in ("GET", "HEAD", "DELETE") else "body")
