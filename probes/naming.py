"""Valid action names from other systems' names."""

import hashlib
import re

LONGEST = 64


def name_from(text: str, *, identity: str | None = None) -> str:
    """Text that had to be changed ends in a digest, of `identity` if given, so that names stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)
    if plain == text and len(text) <= LONGEST and identity is None:
        return text
    digest = hashlib.sha256((identity or text).encode(errors="replace")).hexdigest()[:6]
    return f"{plain[: LONGEST - 7].rstrip('_')}_{digest}"
