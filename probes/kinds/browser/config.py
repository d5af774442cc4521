"""The manifest keys of a browser probe."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from probes.kinds.base import KindConfig
from probes.schema import OneOrMore, Schema, SchemaError

Operation = Literal["read", "click", "type", "wait"]
_PORTS = {"http": 80, "https": 443}


def place_of(url: str) -> tuple[str, int] | None:
    """The host and port of an http or https address, and None for anything else."""
    try:
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname:
            return parts.hostname.encode("idna").decode(), parts.port or _PORTS[parts.scheme]
    except ValueError:
        pass
    return None


def _page_url(text: str) -> str:
    if place_of(text.strip()) is None or "@" in urlsplit(text).netloc:
        raise ValueError("expected an http:// or https:// address. Put credentials under `login`.")
    return text.strip()


def _host(text: str) -> str:
    if place_of(f"http://{text}") is None or set(text) & set("/*@ "):
        raise ValueError("expected a host or host:port, without a scheme, a path or wildcards")
    return text.lower()


PageUrl = Annotated[str, AfterValidator(_page_url)]


class Login(Schema):
    type: Literal["form", "basic"] = "form"
    url: PageUrl | None = None
    username: str | None = None
    password: SecretStr | None = None
    username_field: str = "input[type=text], input[type=email], input:not([type])"
    password_field: str = "input[type=password]"
    submit: str | None = None


class BrowserConfig(KindConfig):
    target_keys = ("entry_url", "allowed_hosts", "login", "verify_tls")
    unbound_keys = ("operations", "max_steps")

    entry_url: PageUrl
    allowed_hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], OneOrMore] | None = None
    operations: Annotated[list[Operation], OneOrMore] = ["read"]
    max_steps: Annotated[int, Field(ge=1, le=1000)] = 6
    login: Login | None = None
    personal_credentials: bool = False
    verify_tls: bool = True

    @model_validator(mode="after")
    def _starts_within_bounds(self) -> Self:
        for url in filter(None, [self.entry_url, self.login and self.login.url]):
            if not self.admits(place_of(str(url))):
                raise SchemaError(f"must include the host of {url}", "allowed_hosts")
        if self.personal_credentials and self.login is None:
            raise SchemaError("needs `login`, at least with its `type`", "personal_credentials")
        if self.login and not (self.login.username or self.personal_credentials):
            raise SchemaError("this key is required", "login", "username")
        return self

    def admits(self, place: tuple[str, int] | None) -> bool:
        """A host without a port means 80 and 443, and the entry's own port if it is the entry's host."""
        entry = place_of(self.entry_url)
        if place is None or self.allowed_hosts is None:
            return place == entry
        for text in self.allowed_hosts:
            usual = {place_of(f"{scheme}://{text}") for scheme in _PORTS}
            if place in usual or (place == entry and (place[0], 80) in usual and len(usual) > 1):
                return True
        return False

    def secret_names(self) -> list[str]:
        return ["login.password"] if self.login else []

    def personal_keys(self) -> list[str]:
        return ["login.username", "login.password"] if self.personal_credentials else []


class BrowserAction(Schema):
    operation: Operation
