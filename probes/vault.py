"""Secrets at rest. New ones use the newest encryption key; any configured key opens them."""

import base64
import hashlib
from functools import cache, lru_cache
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings

from agent_reach import exact_json


@cache
def _cipher() -> MultiFernet:
    # Hashed, so that any long random text serves as a key.
    digests = (hashlib.sha256(key.encode()).digest() for key in settings.REACH_ENCRYPTION_KEYS)
    return MultiFernet(Fernet(base64.urlsafe_b64encode(digest)) for digest in digests)


def seal(secrets: dict[str, Any]) -> str:
    return _cipher().encrypt(exact_json.dumps(secrets).encode()).decode() if secrets else ""


@lru_cache(maxsize=1024)
def _opened(sealed: str) -> bytes:
    return _cipher().decrypt(sealed)


def unseal(sealed: str) -> dict[str, str]:
    """Empty where no configured key fits, so the probe reports that it lacks a credential."""
    try:
        return exact_json.loads(_opened(sealed)) if sealed else {}
    except InvalidToken:
        return {}


def unseal_large(sealed: str) -> dict[str, Any]:
    """As `unseal`, without keeping megabytes in its cache."""
    try:
        return exact_json.loads(_cipher().decrypt(sealed)) if sealed else {}
    except InvalidToken:
        return {}
