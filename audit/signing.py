"""Keyed digests. New ones use the newest secret key; any configured key verifies."""

from django.conf import settings
from django.utils.crypto import constant_time_compare, salted_hmac


def sign(purpose: str, text: str, *, key: str | None = None) -> str:
    return salted_hmac(f"reach.{purpose}", text, secret=key, algorithm="sha256").hexdigest()


def signatures(purpose: str, text: str) -> list[str]:
    """Under each configured key, newest first."""
    return [sign(purpose, text, key=key) for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)]


def is_signed(purpose: str, text: str, signature: str) -> bool:
    return any(constant_time_compare(made, signature) for made in signatures(purpose, text))
