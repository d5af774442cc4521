"""The manifest keys of a message probe."""

import base64
import binascii
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from pydantic import Field, SecretStr, model_validator

from probes.kinds.base import KindConfig
from probes.kinds.http.config import BaseUrl, OAuthClient
from probes.schema import Names, Schema, SchemaError
from probes.units import Rate

# By adapter: the secrets that it needs, then its other keys.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "feishu_bot": (("webhook_url",), ("secret",)),
    "feishu_app": (
        ("app_secret",),
        ("app_id", "api_url", "address", "verification_token", "encrypt_key", "counts_as_second_factor"),
    ),
    "dingtalk_bot": (("webhook_url",), ("secret",)),
    "dingtalk_app": (("app_secret",), ("app_id", "agent_id", "api_url")),
    "wecom_bot": (("webhook_url",), ()),
    "slack_bot": (("webhook_url",), ()),
    "slack_app": (
        ("token",),
        ("app_id", "api_url", "address", "signing_secret", "app_token", "counts_as_second_factor"),
    ),
    "webhook_bot": (("webhook_url", "secret"), ()),
    "email_app": (
        (),
        (
            "password",
            "username",
            "smtp_host",
            "smtp_port",
            "smtp_security",
            "ehlo_name",
            "auth",
            "sender",
            "address",
        ),
    ),
}
_REQUIRED = {"dingtalk_app": ("agent_id",), "email_app": ("smtp_host", "sender")}
# With these, presses of a card's buttons come back to the gateway.
VOTE_SECRETS = ("signing_secret", "app_token", "verification_token", "encrypt_key")
_SECRETS = ("webhook_url", "secret", "app_secret", "token", "password", *VOTE_SECRETS)
_COMMON = {"channel", "recipients", "recipient_rate_limit", "sender_rate_limit"}


class MailOAuth(OAuthClient):
    type: Literal["oauth2"] = "oauth2"


class MessageConfig(KindConfig):
    target_keys = ("channel", "api_url", "app_id", "smtp_host", "smtp_port", "smtp_security", "auth")
    unbound_keys = ("counts_as_second_factor", "recipients", "recipient_rate_limit", "sender_rate_limit")

    channel: Literal["feishu", "dingtalk", "wecom", "slack", "email", "webhook"]
    recipients: Names = []
    recipient_rate_limit: Rate = "5/m"
    sender_rate_limit: Rate = "5/m"
    address: str | None = None
    webhook_url: SecretStr | None = None
    secret: SecretStr | None = None
    app_id: str | None = None
    app_secret: SecretStr | None = None
    agent_id: int | None = None
    token: SecretStr | None = None
    signing_secret: SecretStr | None = None
    app_token: SecretStr | None = None
    verification_token: SecretStr | None = None
    encrypt_key: SecretStr | None = None
    counts_as_second_factor: bool | None = None
    api_url: BaseUrl | None = None
    smtp_host: str | None = None
    smtp_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    smtp_security: Literal["starttls", "tls", "none"] | None = None
    sender: str | None = None
    username: str | None = None
    password: SecretStr | None = None
    ehlo_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9.:\[\]-]+$")] | None = None
    auth: MailOAuth | None = None

    @classmethod
    def conditions(cls) -> dict[str, tuple[str, list[str]]]:
        keys = {adapter: (*needed, *others) for adapter, (needed, others) in _KEYS.items()}
        return {
            name: ("channel", [adapter.partition("_")[0] for adapter in keys if name in keys[adapter]])
            for name in MessageConfig.model_fields.keys() - _COMMON
        }

    @model_validator(mode="after")
    def _fits_its_channel(self) -> Self:
        if "token" in self.model_fields_set and not self.app_id:
            self.app_id = (
                "slack"  # the token is stored apart, so something public must say that this is an app
            )
        if self.adapter not in _KEYS:
            raise SchemaError(f"{self.channel} has only a `webhook_url`", "app_id")
        needed, others = _KEYS[self.adapter]
        for name in (self.model_fields_set & MessageConfig.model_fields.keys()) - {
            *needed,
            *others,
            *_COMMON,
        }:
            hint = " without `app_id`" if name in _KEYS.get(f"{self.channel}_app", ((), ()))[0] else ""
            raise SchemaError(f"does not apply to this {self.channel} probe{hint}", name)
        for name in _REQUIRED.get(self.adapter, ()):
            if getattr(self, name) is None:
                raise SchemaError("this key is required", name)
        if self.webhook_url and not self.reveal("webhook_url").startswith(("http://", "https://")):
            raise SchemaError("expected a URL that starts with http:// or https://", "webhook_url")
        if self.auth and not (self.auth.token_endpoint and self.auth.client_id and self.username):
            raise SchemaError("needs `token_endpoint` and `client_id`, and the mailbox as `username`", "auth")
        if self.channel == "webhook" and self.secret:
            self.signing_key()
        return self

    @property
    def adapter(self) -> str:
        return f"{self.channel}_{'app' if self.app_id or self.channel == 'email' else 'bot'}"

    @property
    def broadcasts(self) -> bool:
        """To a group, a webhook or a fixed address, as opposed to one person of the directory."""
        return self.adapter.endswith("_bot") or bool(self.address)

    @property
    def has_cards(self) -> bool:
        return self.adapter in ("slack_app", "feishu_app")

    def reveal(self, name: str) -> str:
        return self.secrets().get(name, "")

    @property
    def webhook_basic(self) -> str:
        """For Basic authentication, where the address has `user:password@`."""
        url = urlsplit(self.reveal("webhook_url"))
        if not (url.username or url.password):
            return ""
        return base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()

    def signing_key(self) -> bytes:
        try:
            return base64.b64decode(self.reveal("secret").removeprefix("whsec_"), validate=True)
        except (binascii.Error, ValueError):
            raise SchemaError("expected whsec_ followed by Base64", "secret") from None

    def secret_names(self) -> list[str]:
        if self.auth:
            return ["auth.client_secret", "auth.refresh_token"]
        needed, others = _KEYS[self.adapter]
        return [name for name in (*needed, *others) if name in _SECRETS]

    def missing(self, secrets: dict[str, str]) -> list[str]:
        if self.auth:
            return [] if secrets.keys() & self.secret_names() else self.secret_names()[:1]
        needed = [*_KEYS[self.adapter][0], *(["password"] if self.username else [])]
        return [name for name in needed if name not in secrets]

    def header_secrets(self) -> list[str]:
        return [name for name in self.secret_names() if name == "token"]

    def token_secrets(self) -> list[str]:
        return [name for name in self.secret_names() if name == "app_secret" or self.auth]

    def token_basis(self) -> Any:
        if self.auth:
            return self.auth.token_basis(self.secrets(), self.smtp_host)
        return super().token_basis()

    def derived_secrets(self) -> list[str]:
        url = urlsplit(self.reveal("webhook_url"))
        parts = [url.path.rpartition("/")[2], *(value for _, value in parse_qsl(url.query))]
        password = url.password or url.username or ""  # a name alone is a token
        return [*(part for part in parts if len(part) >= 8), password, unquote(password), self.webhook_basic]


class MessageAction(Schema):
    operation: Literal["send", "send_approval", "revoke_approval"]
