"""Talking to the target over smart HTTP."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any

import httpx

from agent_reach import ProbeError
from probes.kinds.base import TokenRejected
from probes.kinds.git import wire
from probes.kinds.git.config import GitConfig
from probes.kinds.http import auth
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import CONNECT_TIMEOUT, tls_context
from probes.project import located
from probes.proxy import proxy_for
from probes.sandbox.progress import interrupted, mark_sent, mark_unsent

_LONGEST_LIST = 64 * 1024 * 1024
REFS = "/info/refs?service=git-upload-pack"


class Remote:
    def __init__(self, config: GitConfig, repository: str) -> None:
        self.config, self.url = config, config.url_of(repository)
        self._credential = auth.signed(Plan("GET", httpx.URL(self.url)), config.auth).headers

    @property
    def git_settings(self) -> dict[str, str]:
        tls = self.config.tls
        files = {"http.sslCAInfo": tls.ca_file, "http.sslCert": tls.cert_file, "http.sslKey": tls.key_file}
        settings = {key: str(located(name)) for key, name in files.items() if name}
        header = "".join(
            f"{name}: {value}" for name, value in self._credential.items()
        )  # there is one at most
        return settings | {"http.extraHeader": header}

    @asynccontextmanager
    async def exchange(
        self, path: str, headers: dict[str, str], content: Any = None
    ) -> AsyncIterator[httpx.Response]:
        """A POST where there is `content`. The body of an error is never passed on, since it is not scrubbed."""
        verify = await asyncio.to_thread(tls_context, self.url, self.config.tls)
        timeout, headers = httpx.Timeout(None, connect=CONNECT_TIMEOUT), headers | self._credential
        headers |= {"User-Agent": "git/agent-reach", "Accept-Encoding": "identity"}
        try:
            async with (
                httpx.AsyncClient(
                    verify=verify, proxy=proxy_for(self.url), trust_env=False, timeout=timeout
                ) as client,
                client.stream(
                    "GET" if content is None else "POST", self.url + path, headers=headers, content=content
                ) as answer,
            ):
                _check(answer)
                yield answer
        except httpx.RequestError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                mark_unsent()
            raise interrupted(f"The connection to the target failed: {type(error).__name__}.") from error

    async def _read(self, path: str, headers: dict[str, str], content: Any = None) -> io.BytesIO:
        body = bytearray()
        async with self.exchange(path, headers, content) as answer:
            async for piece in answer.aiter_raw():
                if len(body := body + piece) > _LONGEST_LIST:
                    raise interrupted("The target's answer is too long.")
        return io.BytesIO(body)

    async def refs(self) -> tuple[dict[str, str], str]:
        """And the default branch."""
        return wire.read_advertisement(await self._read(REFS, {}))

    async def push(self, commands: list[wire.Command], pack: IO[bytes]) -> None:
        """The target moves a ref only from its `old`, and moves all or none."""
        lines = [f"{old} {new} {ref}".encode() for ref, old, new in commands]
        lines[0] += b"\0report-status" + b" atomic" * (len(commands) > 1)
        head = b"".join(map(wire.packet, lines)) + wire.FLUSH

        async def body() -> AsyncIterator[bytes]:
            yield head
            while piece := pack.read(1024 * 1024):
                yield piece

        headers = {
            "Content-Type": "application/x-git-receive-pack-request",
            "Content-Length": str(len(head) + pack.seek(0, io.SEEK_END)),
        }
        pack.seek(0)
        mark_sent()
        answer = await self._read("/git-receive-pack", headers, body())
        try:
            report = [line.decode(errors="replace").strip() for line in wire.packets(answer)]
        except ProbeError:
            report = []
        moved = [command for command in commands if f"ok {command.ref}" in report]
        refused = [line.removeprefix("ng ") for line in report if line.startswith("ng ")]
        if len(refused) == len(commands):
            raise ProbeError(f"The target refused the push: {'; '.join(refused)}.", callers_fault=True)
        if moved != commands:
            raise interrupted("The target did not report on every ref.")


def _check(answer: httpx.Response) -> None:
    status = answer.status_code
    said, details = f"The target answered {status}", {"status": status}
    if status == 401:
        raise TokenRejected(
            f"{said}: it does not accept the credential. Tell an administrator.", details=details
        )
    if 300 <= status < 500:
        message = f"{said}: there is no such repository at this address, or the credential may not do this."
        raise ProbeError(message, details=details, callers_fault=True)
    if status != 200 or not answer.headers.get("content-type", "").startswith("application/x-git-"):
        raise interrupted(f"{said}, and not in git's smart protocol.", details=details)
