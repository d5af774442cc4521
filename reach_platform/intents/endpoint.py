"""The one way out to a model's OpenAI-compatible endpoint: after a committed event, and within bounds."""

import asyncio
import logging
import re
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx

from agent_reach import exact_json
from audit.chain import record
from audit.models import Kind
from audit.redaction import MASK, Redactor
from probes.connections import release_connection
from probes.proxy import proxy_for
from reach_platform.gateway.errors import Code, Problem

logger = logging.getLogger(__name__)
_LARGEST_ANSWER = 8 * 1024 * 1024
_LONGEST_REASON = 500


class ModelError(Exception):
    """`reason` is the endpoint's own words. They are for administrators, not for the agent."""

    def __init__(
        self, what: str, code: Code = Code.MODEL_ERROR, *, reason: str = "", status: int = 0
    ) -> None:
        super().__init__(f"{what}: {reason}" if reason else what)
        self.reason, self.status = reason, status
        self.problem = Problem(
            code, f"The model {what}, so this step did not run. Try again, or tell the user."
        )


def _reason(answer: bytes, key: str) -> str:
    text = Redactor(values=[key])(answer[:65536].decode(errors="replace"))
    # OpenAI shows a key's ends.
    return " ".join(re.sub(r"[\w-]*\*{3}[\w*-]*", MASK, text).split())[:_LONGEST_REASON]


@cache
def _tls() -> SSLContext:
    return httpx.create_ssl_context()


async def _exchange(url: str, key: str, body: dict[str, Any], timeout: float) -> bytes:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    async with (
        asyncio.timeout(timeout),
        httpx.AsyncClient(verify=_tls(), timeout=None, trust_env=False, proxy=proxy_for(url)) as client,
        client.stream("POST", url, headers=headers, content=exact_json.dumps(body)) as response,
    ):
        received = bytearray()
        async for chunk in response.aiter_raw():
            received += chunk
            if len(received) > _LARGEST_ANSWER:
                raise ModelError("answered at too great a length")
        if response.status_code != 200:
            raise ModelError(
                f"answered HTTP {response.status_code}",
                reason=_reason(bytes(received), key),
                status=response.status_code,
            )
        return bytes(received)


def post(url: str, key: str, body: dict[str, Any], *, purpose: str, timeout: float, **subjects: str) -> Any:
    record(Kind.MODEL_REQUESTED, {"purpose": purpose, "model": body["model"]}, actor="gateway", **subjects)
    release_connection()
    try:
        return exact_json.loads_untrusted(asyncio.run(_exchange(url, key, body, timeout)))
    except ModelError as error:
        logger.warning("Asked to %s, the model %s", purpose, error)
        record(Kind.MODEL_ANSWERED, {"purpose": purpose, "reason": str(error)}, actor="gateway", **subjects)
        raise
    except TimeoutError:
        raise ModelError(f"did not answer within {timeout:g} s", Code.TIMEOUT) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ModelError(f"cannot be reached ({type(error).__name__})") from None
    except ValueError:
        raise ModelError("did not answer with JSON") from None
