"""The manifest keys of an HTTP probe and its actions."""

import base64
import re
from typing import Annotated, Any, Literal, Self

import httpx
from pydantic import AfterValidator, BeforeValidator, SecretStr, model_validator

from agent_reach import ProbeError
from probes.kinds.base import KindConfig
from probes.kinds.http import paths
from probes.shapes import OneOrMore, Shape, ShapeError

# By auth type: its secret, then its other keys.
_AUTH_KEYS = {
    "none": (),
    "bearer": ("token",),
    "basic": ("password", "username"),
    "api_key": ("key", "header", "query"),
}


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
UrlPath = Annotated[str, AfterValidator(_path)]
HeaderName = Annotated[str, AfterValidator(header_name)]
Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda text: str(text).upper())
]


class Auth(Shape):
    type: Literal["none", "bearer", "basic", "api_key"]
    token: SecretStr | None = None
    username: str | None = None
    password: SecretStr | None = None
    key: SecretStr | None = None
    header: HeaderName | None = None
    query: str | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for name in self.model_fields_set - {"type", *_AUTH_KEYS[self.type]}:
            raise ShapeError(f"does not apply to auth type '{self.type}'", name)
        if self.type == "basic" and self.username is None:
            raise ShapeError("this key is required", "username")
        if self.header and self.query:
            raise ShapeError("give `header` or `query`, not both", "query")
        return self

    @property
    def secret(self) -> str:
        value = next((getattr(self, name) for name in _AUTH_KEYS[self.type]), None)
        return value.get_secret_value() if value else ""

    @property
    def basic(self) -> str:
        return base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()

    @property
    def key_header(self) -> str:
        return self.header or "X-API-Key"


class HttpConfig(KindConfig):
    target_keys = ("base_url", "auth")

    base_url: Annotated[Url, AfterValidator(_base_url)]
    allowed_paths: Annotated[list[UrlPath], OneOrMore] | None = None
    health_path: UrlPath | None = None
    auth: Auth = Auth(type="none")

    def required_secrets(self) -> list[str]:
        return [f"auth.{name}" for name in _AUTH_KEYS[self.auth.type][:1]]

    def derived_secrets(self) -> list[str]:
        return [self.auth.basic] if self.auth.type == "basic" else []


class HttpAction(Shape):
    method: Method = "GET"
    path: UrlPath | None = None  # absent only in `ID_get`, where the caller supplies it
    body: Literal["json", "form"] = "json"
    locations: dict[str, Literal["query", "header", "body"]] = {}
    fixed: dict[str, Any] = {}

    @property
    def path_names(self) -> list[str]:
        return paths.PLACEHOLDER.findall(self.path or "")

    def location_of(self, name: str) -> str:
        if name in self.path_names:
            return "path"
        return self.locations.get(name, "query" if self.method in ("GET", "HEAD", "DELETE") else "body")
