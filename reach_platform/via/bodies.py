"""A request's body and query, as values. Every function raises ProbeError for what could be read in two ways."""

import io
import json
from typing import Any
from urllib.parse import parse_qsl

from django.core.exceptions import SuspiciousOperation
from django.core.files.uploadhandler import MemoryFileUploadHandler
from django.http.multipartparser import MultiPartParser, MultiPartParserError

from agent_reach import ProbeError, binary, exact_json
from reach_platform.via.exchange import Incoming

Pairs = list[tuple[str, Any]]
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def refused(message: str, *names: str) -> ProbeError:
    return ProbeError(message, code="invalid_params", details={"params": [name[:64] for name in names]})


def media_type_of(request: Incoming) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def pairs_in(text: str | bytes) -> Pairs:
    try:
        decoded = text if isinstance(text, str) else text.decode()
        return list(parse_qsl(decoded, keep_blank_values=True, errors="strict", max_num_fields=1000))
    except ValueError:
        raise refused("The query or form is not UTF-8, or has over 1,000 fields.") from None


def _once_each(pairs: Pairs) -> None:
    seen = set[str]()
    for name, _ in pairs:
        if name in seen:
            raise refused(f"'{name[:64]}' is given twice.", name)
        seen.add(name)


def json_in(body: bytes | str) -> Any:
    try:
        value = exact_json.loads_untrusted(body)
        json.loads(body, object_pairs_hook=_once_each)
    except ValueError:
        raise refused("This is not valid JSON in UTF-8, or is nested too deeply.") from None
    return value


def parts_in(request: Incoming) -> Pairs:
    meta = {"CONTENT_TYPE": request.headers["content-type"], "CONTENT_LENGTH": len(request.body)}
    try:
        fields, files = MultiPartParser(
            meta, io.BytesIO(request.body), [MemoryFileUploadHandler()], "utf-8"
        ).parse()
    except (MultiPartParserError, SuspiciousOperation):
        raise refused("The body is not valid multipart/form-data.") from None
    pairs: Pairs = [(name, value) for name, values in fields.lists() for value in values]
    for name, uploads in files.lists():
        pairs += [
            (
                name,
                binary.encode(one.read(), one.content_type or binary.UNKNOWN_TYPE) | {"filename": one.name},
            )
            for one in uploads
        ]
    if not pairs or any("\ufffd" in value for _, value in pairs if isinstance(value, str)):
        raise refused("The body has no part, or a field that is not UTF-8.")
    return pairs
