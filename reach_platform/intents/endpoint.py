"""The one way out to a model's OpenAI-compatible endpoint: after a committed event, and within bounds."""

import asyncio
from functools import cache
from ssl import SSLContext
from typing import Any

import httpx

from agent_reach import exact_json
from audit.chain import record
from audit.models import Kind
from probes.connections import release_connection
from reach_platform.gateway.problems import Code, Problem

_LARGEST_ANSWER = 8 * 1024 * 1024


class ModelError(Exception):
    def __init__(self, what: str, code: Code = Code.MODEL_ERROR) -> None:
        super().__init__(what)
        self.problem = Problem(
            code, f"The model {what}, so this step did not run. Try again, or tell the user."
        )


@cache
def _tls() -> SSLContext:
    return httpx.create_ssl_context()


async def _exchange(url: str, key: str, body: dict[str, Any], timeout: float) -> bytes:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    async with (
        asyncio.timeout(timeout),
        httpx.AsyncClient(verify=_tls(), timeout=None, trust_env=False) as client,
        client.stream("POST", url, headers=headers, content=exact_json.dumps(body)) as response,
    ):
        if response.status_code != 200:  # its own words stay out: they may repeat the key
            raise ModelError(f"answered HTTP {response.status_code}")
        received = bytearray()
        async for chunk in response.aiter_raw():
            received += chunk
            if len(received) > _LARGEST_ANSWER:
                raise ModelError("answered at too great a length")
        return bytes(received)


def post(url: str, key: str, body: dict[str, Any], *, purpose: str, timeout: float, **subjects: str) -> Any:
    record(Kind.MODEL_REQUESTED, {"purpose": purpose, "model": body["model"]}, actor="gateway", **subjects)
    release_connection()
    try:
        return exact_json.loads_untrusted(asyncio.run(_exchange(url, key, body, timeout)))
    except TimeoutError:
        raise ModelError(f"did not answer within {timeout:g} s", Code.TIMEOUT) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ModelError(f"cannot be reached ({type(error).__name__})") from None
    except ValueError:
        raise ModelError("did not answer with JSON") from None
