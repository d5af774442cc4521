"""Secrets given as `${file:PATH}`. Only that text is stored, and the file is read at each use."""

import re
from pathlib import Path
from typing import Any

from agent_reach import ProbeError
from agent_reach.text import NotText, decode
from probes.project import is_protected, located
from probes.schema import SchemaError

UNREADABLE = "secret_file"
_REFERENCE = re.compile(r"\$\{file:([^}\0]+)\}")
_LARGEST = 64 * 1024


def path_in(secret: str) -> Path | None:
    """With links followed, which is how Kubernetes swaps a mounted secret."""
    found = _REFERENCE.fullmatch(secret.strip())
    return located(found[1].strip()) if found else None


def references(secrets: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in secrets.items() if _REFERENCE.fullmatch(value.strip())}


def validate(reference: str, *place: str) -> None:
    if (path := path_in(reference)) is None:
        raise SchemaError("${file:PATH} must be the whole value of a secret", *place)
    if is_protected(path):
        raise SchemaError("this is one of the gateway's own files, which no probe may read", *place)


def taken_from(entry: dict[str, Any], *place: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The entry with None for each reference, and those references by their dotted paths."""
    rest, found = dict(entry), dict[str, str]()
    for key, value in entry.items():
        if isinstance(value, dict):
            rest[key], inner = taken_from(value, *place, str(key))
            found |= inner
        elif isinstance(value, str) and "${file:" in value and key != "description":
            validate(value, *place, str(key))
            rest[key], found[".".join([*place, str(key)])] = None, value.strip()
    return rest, found


def value_of(secret: str) -> str:
    """Raises ProbeError (`missing_credential`)."""
    if (path := path_in(secret)) is None:
        return secret
    if is_protected(path):
        raise unusable(secret, "it is one of the gateway's own files")
    try:
        if path.exists() and not path.is_file():  # a pipe would hold the call up for ever
            raise unusable(secret, "it is not a plain file")
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise unusable(secret, "it is over 64 KB")
        text = decode(content).text.strip()
    except (OSError, NotText) as error:
        raise unusable(secret, getattr(error, "strerror", None) or "it is not UTF-8 text") from None
    if not text:
        raise unusable(secret, "it is empty")
    return text


def unusable(reference: str, cause: str) -> ProbeError:
    message = f"The secret {reference} cannot be used: {cause}. Tell the user to ask an administrator."
    return ProbeError(message, code="missing_credential", details={"reason": UNREADABLE})
