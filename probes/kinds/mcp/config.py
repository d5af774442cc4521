"""The manifest keys of an MCP probe and its actions."""

import re
import shlex
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, TypeAdapter, model_validator

from probes.kinds.http.config import AuthenticatedConfig, HeaderName, Url
from probes.kinds.http.plan import fits_header
from probes.sandbox.confinement import Confinement, SandboxGrant
from probes.schema import Names, Schema, SchemaError, without_secrets

Command = Annotated[
    list[str], BeforeValidator(lambda given: shlex.split(given) if isinstance(given, str) else given)
]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


def _url_with_query(text: str) -> str:
    """Many hosted servers choose their tools by it."""
    address, mark, query = text.strip().partition("?")
    if "#" in query:
        raise ValueError("cannot hold a fragment")
    without_secrets(dict(parse_qsl(query)))
    return TypeAdapter(Url).validate_python(address) + mark + query


class McpConfig(AuthenticatedConfig):
    target_keys = ("url", "command", "env", "auth", "tls")
    manifest_only = ("command", "env", "secret_env", "sandbox")
    unbound_keys = ("allowed_tools", "allowed_resources", "allowed_prompts")

    url: Annotated[str, AfterValidator(_url_with_query)] | None = None
    headers: Annotated[dict[HeaderName, str], AfterValidator(without_secrets)] = {}
    resource: str | Literal[False] | None = None
    command: Command = []
    env: dict[Variable, str] = {}
    secret_env: dict[Variable, SecretStr | None] = {}
    sandbox: SandboxGrant = SandboxGrant()
    allowed_tools: Names
    allowed_resources: Names = []
    allowed_prompts: Names = []
    shared: bool = False

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise SchemaError("give either `url` or `command`", "url")
        for key in self.model_fields_set & (
            {"auth", "tls", "headers", "resource"} if self.command else {"env", "secret_env", "sandbox"}
        ):
            raise SchemaError(
                f"does not apply to a server with a `{'command' if self.command else 'url'}`", key
            )
        if self.auth.type == "hmac" or self.auth.query or self.auth.field:
            raise SchemaError("an MCP server takes its credential in a header", "auth")
        for name in self.env:
            if re.search("token|secret|passw|key$", name, re.I):
                raise SchemaError("looks like a secret. Put it under `secret_env`.", "env", name)
        for name, value in self.headers.items():
            if name.lower() in ("host", "authorization", "cookie") or name.lower().startswith(
                ("content-", "mcp-")
            ):
                raise SchemaError("this header is set by the gateway", "headers", name)
            if not fits_header(value):
                raise SchemaError("a header can hold only printable ASCII", "headers", name)
        if "*" in self.allowed_tools:
            raise SchemaError(
                "name each tool: a wildcard would admit tools that are added later", "allowed_tools"
            )
        return self

    @property
    def oauth_resource(self) -> dict[str, str]:
        usual = self.url.partition("?")[0] if self.url and self.connects_accounts else None
        resource = usual if self.resource is None else self.resource
        return {"resource": resource} if resource else {}

    def confinement(self, probe_id: str) -> Confinement:
        return Confinement.of_command(probe_id, self.sandbox, self.command, self.env)

    def public(self) -> dict[str, Any]:
        return super().public() | ({"secret_env": dict.fromkeys(self.secret_env)} if self.secret_env else {})

    def secrets(self) -> dict[str, str]:
        return super().secrets() | {
            f"secret_env.{name}": value.get_secret_value() for name, value in self.secret_env.items() if value
        }

    def secret_names(self) -> list[str]:
        return [*super().secret_names(), *(f"secret_env.{name}" for name in self.secret_env)]

    def missing(self, secrets: dict[str, str]) -> list[str]:
        return (
            [name for name in self.secret_names() if name not in secrets]
            if self.command
            else super().missing(secrets)
        )


class McpAction(Schema):
    operation: str  # the server's name for the tool, or a method for resources or prompts
