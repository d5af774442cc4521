"""Keyed digests. New ones use the newest secret key; any configured key verifies."""

import hashlib
import hmac
from functools import lru_cache

from django.conf import settings


@lru_cache(maxsize=256)
def _key_for(purpose: str, key: str) -> bytes:
    return hashlib.sha256(f"reach.{purpose}{key}".encode()).digest()


def sign(purpose: str, text: str, *, key: str | None = None) -> str:
    """As Django's `salted_hmac`, without deriving the key each time."""
    return hmac.digest(_key_for(purpose, key or settings.SECRET_KEY), text.encode(), "sha256").hex()


def signatures(purpose: str, text: str) -> list[str]:
    """Under each configured key, newest first."""
    return [sign(purpose, text, key=key) for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)]


def is_signed(purpose: str, text: str, signature: str) -> bool:
    given = str(signature).encode(errors="replace")
    for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS):
        if hmac.compare_digest(sign(purpose, text, key=key).encode(), given):
            return True
    return False
