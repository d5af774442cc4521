"""From the bytes of an HTTP answer to JSON, text, or the bytes themselves. Nothing is ever replaced."""

import re
from email.message import Message
from functools import lru_cache
from typing import Any

import httpx
import webencodings

from agent_reach import binary, exact_json
from probes.kinds.values import is_binary_type

_DECLARED_ENCODING = re.compile(rb"""<(?:\?xml[^>]+encoding|meta[^>]+charset)\s*=\s*["']?([\w.:-]+)""", re.I)


@lru_cache(maxsize=64)
def _type_and_charset(content_type: str) -> tuple[str, str | None]:
    header = Message()
    header["Content-Type"] = content_type
    return header.get_content_type(), header.get_content_charset()


def _text(content: bytes, media_type: str, charset: str | None) -> str | None:
    declared = media_type.endswith(("xml", "html")) and _DECLARED_ENCODING.search(content[:1024])
    label = charset or (declared[1].decode() if declared else "utf-8")
    try:
        # Labels as browsers read them: gb2312 means GBK, and ISO-8859-1 means Windows-1252.
        text: str = webencodings.decode(content, webencodings.lookup(label) or "utf-8", errors="strict")[0]
    except UnicodeError:
        return None
    return None if "\0" in text else text


def payload_of(content: bytes, headers: httpx.Headers) -> Any:
    media_type, charset = _type_and_charset(headers.get("content-type", ""))
    is_binary = is_binary_type(media_type)
    # Many servers label JSON wrongly, and that includes labelling it as bytes.
    mislabelled = media_type == binary.UNKNOWN_TYPE and "content-disposition" not in headers
    text = _text(content, media_type, charset) if mislabelled or not is_binary else None
    if text is not None:
        try:
            value = exact_json.loads_untrusted(text, lenient=True)
            if "json" in media_type or isinstance(value, dict | list):  # 007 and 1.50 stay text
                return value
        except ValueError:
            pass
    if text is None or is_binary:
        return binary.encode(content, media_type if "content-type" in headers else binary.UNKNOWN_TYPE)
    return text if text.strip() else None
