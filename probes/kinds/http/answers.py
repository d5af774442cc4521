"""What an HTTP answer means: a result, the caller's mistake, the target's trouble, or nobody knows."""

import contextlib
from typing import Any

import httpx

from agent_reach import ProbeError, Request, binary
from probes import expressions
from probes.kinds.base import TokenRejected
from probes.kinds.http.config import ResponseRules
from probes.kinds.http.transport import Answer
from probes.kinds.values import too_large
from probes.sandbox.progress import interrupted

REDIRECTS = (301, 302, 303, 307, 308)

_PASSING = (408, 429, 502, 503, 504)
_NOT_FOUND = (404, 410)
_WEB_PAGE = "web_page"


def is_inconclusive(status: int) -> bool:
    """Whether it leaves open if a write took effect. A server may fail after committing; 501 and 503 refuse."""
    return status in (302, 303) or (status >= 500 and status not in (501, 503))


def _facts(answer: Answer) -> dict[str, Any]:
    return {"status": answer.status, "body": answer.payload}


def head_of(answer: Answer, url: httpx.URL) -> dict[str, Any]:
    """What it takes, beside the result, to give a program the answer that the target gave."""
    media_type, payload = answer.headers.get("content-type", ""), answer.payload
    is_bytes = binary.is_encoded(payload) and answer.content == _decoded(payload)
    is_text = isinstance(payload, str) and "json" not in media_type
    head = {
        "status": answer.status,
        "media_type": media_type,
        "form": "bytes" if is_bytes else "text" if is_text else "json",
    }
    if links := {name: answer.headers[name] for name in ("link", "location") if name in answer.headers}:
        head |= {"links": links, "url": str(url).partition("?")[0]}
    # A file must arrive byte for byte, even one that reads as JSON or is not in UTF-8.
    if (
        answer.content
        and not is_bytes
        and "json" not in media_type
        and not (is_text and payload.encode() == answer.content)
    ):
        head["exact"] = binary.encode(answer.content)
    return head


def _decoded(payload: Any) -> bytes | None:
    with contextlib.suppress(ValueError):
        return binary.decode(payload)
    return None


def means_absent(details: dict[str, Any]) -> bool:
    """Whether an error with these details says that the record does not exist."""
    return details.get("status") in _NOT_FOUND and details.get("reason") != _WEB_PAGE


def _is_web_page(answer: Answer) -> bool:
    """An API answers with JSON, XML or nothing. HTML or plain text may be from a proxy that never reached it."""
    if answer.content == b"" and answer.headers.get("content-length", "0") == "0":
        return False
    if isinstance(answer.payload, dict | list):
        return binary.is_encoded(answer.payload)
    media_type = answer.headers.get("content-type", "").lower()
    if "json" in media_type:
        return str(answer.payload).lstrip().startswith("<")
    return "html" in media_type or "xml" not in media_type


def refuses_credential(answer: Answer, rules: ResponseRules) -> bool:
    return answer.status == 401 or expressions.is_true(rules.refresh_when, _facts(answer))


def _succeeded(answer: Answer, rules: ResponseRules) -> bool:
    if not 200 <= answer.status < 300:
        return False
    try:
        return not rules.ok_when or expressions.holds(rules.ok_when, _facts(answer))
    except expressions.ExpressionError:
        raise interrupted("The target's answer has an unexpected shape.", details=_facts(answer)) from None


def result_of(answer: Answer, request: Request, rules: ResponseRules) -> Any:
    status, facts = answer.status, _facts(answer)
    if answer.content is None and status < 300 and not (request.write and rules.ok_when):
        raise too_large(request.max_result_size, completed=True)
    said = f"The target answered {status}"
    if refuses_credential(answer, rules):
        advice = "it does not accept the credential. Tell the user; repeating the call will not help"
        raise TokenRejected(f"{said}: {advice}.", details=facts)
    if _succeeded(answer, rules):
        return answer.payload
    with contextlib.suppress(expressions.ExpressionError):
        said += f" ({expressions.evaluate(rules.message, facts)})" if rules.message else ""
    mistaken = 400 <= status < 500 or expressions.is_true(rules.caller_error_when, facts)
    no_effect = mistaken or expressions.is_true(rules.no_effect_when, facts)
    if request.write and is_inconclusive(status) and not no_effect:
        raise interrupted(f"{said}.", details=facts)
    if status in _PASSING:
        advice = "it is busy or down. Tell the user, and try again later"
        raise ProbeError(f"{said}: {advice}.", details=facts, retry_after=answer.retry_after)
    if status in _NOT_FOUND and _is_web_page(answer):
        facts |= {"reason": _WEB_PAGE}
        advice = (
            "a web page or plain text, which may come from a proxy, so the record may still exist. "
            "If the API itself answers so, an administrator can set `absent_when`"
        )
    elif mistaken:
        advice = "it refused the request. Do not repeat the call unchanged"
    elif status in REDIRECTS:
        advice = "a redirect, which was not followed. An administrator should correct the probe's address"
    elif request.write:
        advice = "it reports a failure. Check the data before repeating this write"
    else:
        advice = "it reports a failure. Tell the user, and try again later"
    raise ProbeError(f"{said}: {advice}.", details=facts, callers_fault=mistaken)
