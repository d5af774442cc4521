"""Serving `git` itself. Each of its requests is a call, and a fetch streams from the sandbox through a socket."""

import asyncio
import base64
import re
import shutil
import tempfile
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any
from uuid import UUID, uuid4

from django.db.models import prefetch_related_objects

from agent_reach import ProbeError, exact_json
from audit.actors import Actor
from probes.kinds.git import wire
from probes.kinds.git.wire import FLUSH, packet
from probes.models import Probe
from probes.units import byte_count, format_size
from reach_platform.accounts.models import Session
from reach_platform.api.errors import status_of
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.outbound import packs
from reach_platform.gateway.review import decisions
from reach_platform.runtime.exchange import Receive, Send, read_body, until_gone
from reach_platform.runtime.threads import Threads
from reach_platform.via import answers, delivery, routes
from reach_platform.via.exchange import Incoming, Reply, deliver, refusal, start

_LONGEST_WANTS = 10 * 1024 * 1024
_OFFERED = b"report-status delete-refs side-band-64k atomic ofs-delta object-format=sha1"
_CANNOT_WAIT = Problem(
    Code.POLICY_DENIED, "A fetch streams, so it cannot wait for a person or a worker. Tell an administrator."
)
_NO_LFS = Problem(Code.BAD_REQUEST, "Git LFS does not pass through the gateway.")


class Refused(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def as_text(problem: Problem) -> Reply:
    """git prints such a body. Only a 401 makes it send its credential."""
    challenge = (
        {"WWW-Authenticate": 'Basic realm="Agent-Reach"'} if problem.code == Code.UNAUTHENTICATED else {}
    )
    status = 403 if problem.code == Code.UNKNOWN_ACTION else status_of(problem.code)
    return Reply(
        status, f"{problem.message}\n".encode(), {"Content-Type": "text/plain; charset=utf-8"} | challenge
    )


def _headers(service: str, part: str) -> dict[str, str]:
    return {"Content-Type": f"application/x-{service}-{part}", "Cache-Control": "no-cache"}


def _one_line(text: str) -> bytes:
    return " ".join(text.split()).encode(errors="replace")[:2000]


@dataclass
class GitDoor:
    threads: Threads
    today: Config
    session: Session
    probe: Probe
    request: Incoming
    receive: Receive
    send: Send

    @property
    def repository(self) -> str:
        return routes.repository_in(self.request.path)

    async def serve(self) -> None:
        method, path, query = self.request.method, self.request.path, self.request.query
        services: dict[tuple[str, str, str], Callable[[], Awaitable[None]]] = {
            ("GET", "refs", "service=git-upload-pack"): partial(self._relay, "refs", b""),
            ("GET", "refs", "service=git-receive-pack"): self._offer_refs,
            ("POST", "git-upload-pack", ""): self._upload,
            ("POST", "git-receive-pack", ""): self._receive,
        }
        try:
            if "/info/lfs" in path:
                await deliver(self.send, refusal(_NO_LFS, status=501))
            elif serve := services.get((method, path.rpartition("/")[2], query)):
                await serve()
            else:
                raise Refused(Problem(Code.UNKNOWN_ACTION, "Only git's smart HTTP protocol is served here."))
        except ProbeError as error:
            await deliver(self.send, as_text(Problem.of(error)))
        except Refused as refused:
            await deliver(self.send, as_text(refused.problem))

    def _action(self, operation: str) -> str:
        found = [
            one for one in routes.actions_of(self.today, self.probe) if one.defined.operation == operation
        ]
        for action in routes.granted_first(self.today, self.session, found):
            return action.name
        raise Refused(Problem(Code.UNKNOWN_ACTION, f"This probe has no action to {operation}."))

    def _call_fetch(self, call_id: UUID) -> Problem | None:
        asked = self.request.call_request(
            self.session, self._action("fetch"), {"repository": self.repository}
        )
        answer = submit(replace(asked, idempotency_key=""), call_id=call_id)
        if isinstance(answer, Problem):
            return answer
        if not answer.has_ended:
            decisions.cancel(call_id=answer.pk, actor=Actor("gateway"), why=_CANNOT_WAIT.message)
            return _CANNOT_WAIT
        return Problem(**answer.error) if answer.error else None

    async def _fetch(self, **order: Any) -> AsyncGenerator[bytes, None]:
        """What the sandbox writes during one call of the fetch action. Raises Refused if that call fails."""
        call_id, connections = uuid4(), asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]]()
        (folder := wire.socket_folder(str(call_id))).mkdir(0o700)
        server = await asyncio.start_unix_server(
            lambda *ends: connections.put_nowait(ends), str(folder / "s"), limit=2**20
        )
        calling = asyncio.ensure_future(self.threads.run(partial(self._call_fetch, call_id)))
        connecting = asyncio.ensure_future(connections.get())
        try:
            await asyncio.wait([calling, connecting], return_when=asyncio.FIRST_COMPLETED)
            if connecting.done():
                reader, writer = connecting.result()
                writer.write(f"{exact_json.dumps(order)}\n".encode())
                while piece := await reader.read(2**20):
                    yield piece
            if problem := await calling:
                raise Refused(problem)
        finally:
            if connecting.done():
                connecting.result()[1].close()
            connecting.cancel()
            server.close()
            shutil.rmtree(folder)

    async def _ask(self, **order: Any) -> Any:
        return exact_json.loads(b"".join([piece async for piece in self._fetch(**order)]))

    async def _relay(self, want: str, body: bytes) -> None:
        protocol = self.request.headers.get("git-protocol", "")
        order = {
            "want": want,
            "protocol": protocol * bool(re.fullmatch(r"version=\d", protocol)),
            "body": base64.b64encode(body).decode(),
        }
        headers, has_begun = _headers("git-upload-pack", "result" if body else "advertisement"), False
        leaving = asyncio.ensure_future(until_gone(self.receive))
        try:
            async with aclosing(self._fetch(**order)) as pieces:
                async for piece in pieces:
                    if leaving.done():
                        return
                    if not has_begun:
                        await start(self.send, 200, headers)
                        has_begun = True
                    await self.send({"type": "http.response.body", "body": piece, "more_body": True})
        except Refused as refused:
            if has_begun:
                return  # the connection is then cut, so that git cannot take a part for the whole
            if not body:
                raise
            # git shows no body of a POST's error, but it shows this.
            await deliver(
                self.send, Reply(200, packet(b"ERR " + _one_line(refused.problem.message)), headers)
            )
            return
        finally:
            leaving.cancel()
        if not has_begun:
            await start(self.send, 200, headers)
        await self.send({"type": "http.response.body", "body": b""})

    async def _upload(self) -> None:
        body = await read_body(self.request.scope, self.receive, _LONGEST_WANTS)
        if body and "gzip" in self.request.headers.get("content-encoding", ""):
            try:
                body = zlib.decompressobj(31).decompress(body, _LONGEST_WANTS + 1)
            except zlib.error:
                raise wire.malformed() from None
        if not body or len(body) > _LONGEST_WANTS:
            raise Refused(
                Problem(Code.INVALID_PARAMS, f"The request is empty, or over {format_size(_LONGEST_WANTS)}.")
            )
        await self._relay("objects", body)

    async def _offer_refs(self) -> None:
        """The gateway is the server of a push, so these are its own capabilities. It takes no push options."""
        refs = await self._ask(want="refs to push to") or {"capabilities^{}": wire.ZERO}
        lines = [f"{object_id} {ref}".encode() for ref, object_id in refs.items()]
        lines[0] += b"\0" + _OFFERED
        body = (
            packet(b"# service=git-receive-pack\n")
            + FLUSH
            + b"".join(packet(line + b"\n") for line in lines)
            + FLUSH
        )
        await deliver(self.send, Reply(200, body, _headers("git-receive-pack", "advertisement")))

    async def _spool(self, file: IO[bytes], most: int) -> bool:
        """False past the limit. The rest is read all the same, up to a point, so that git hears why."""
        is_packed = "gzip" in self.request.headers.get("content-encoding", "")
        inflater, size = zlib.decompressobj(31), 0
        while size <= 4 * most:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ConnectionError
            piece = message["body"]
            try:
                piece = inflater.decompress(piece, most + 1 - size) if is_packed and size <= most else piece
            except zlib.error:
                raise wire.malformed() from None
            file.write(piece if size <= most else b"")
            size += len(piece)
            if not message.get("more_body"):
                break
        file.seek(0)
        return size <= most

    async def _receive(self) -> None:
        call_id, most = uuid4(), byte_count(self.probe.kind.config.max_pack_size)
        (pack := wire.pack_file(str(call_id))).parent.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryFile(dir=pack.parent) as spool, pack.open("wb") as file:
                fits = await self._spool(spool, most)
                commands, wanted = wire.read_commands(spool)
                await asyncio.to_thread(shutil.copyfileobj, spool, file)
            await start(self.send, 200, _headers("git-receive-pack", "result"))
            report = _Report(self.send, commands, has_bands="side-band-64k" in wanted)
            if not commands:  # git asks so first, before it sends a large pack
                await self.send({"type": "http.response.body", "body": b""})
            elif not fits:
                await report.end(f"A push may be at most {format_size(most)}. Push it in parts.")
            else:
                await report.end(await self._push(commands, call_id, report))
        finally:
            pack.unlink(missing_ok=True)

    def _call_push(self, updates: list[Any], call_id: UUID) -> Call | Problem:
        params = {"repository": self.repository, "updates": updates}
        action = self.today.action(self.session.agent, name := self._action("push"))
        if action and self.today.may_call(self.session.user, action):
            packs.keep(
                packs.key_of(self.probe.pk, self.session.user_id, params), wire.pack_file(str(call_id))
            )
        # A push that has been made shows in the refs, so no answer need be kept for git.
        answer = submit(self.request.call_request(self.session, name, params), call_id=call_id)
        if isinstance(answer, Call):
            prefetch_related_objects([answer], "approval")  # the event loop may not query
        return answer

    async def _push(self, commands: list[wire.Command], call_id: UUID, report: "_Report") -> str:
        """Why it was not pushed, or nothing."""
        try:
            updates = await self._ask(
                want="what a push changes", commands=[*map(list, commands)], push=str(call_id)
            )
            call = await self.threads.run(partial(self._call_push, updates, call_id))
        except Refused as refused:
            return refused.problem.message
        if isinstance(call, Problem):
            return call.message
        wire.pack_file(str(call_id)).unlink()
        if call.status == Status.PENDING_APPROVAL and call.approval:
            await report.say(f"This push waits for approval: {call.approval.url}")
        call = await delivery.hold(self.threads, self.session, call, self.request.wait, lambda: True)
        if not call.has_ended:
            return answers.unfinished(call).message
        return "" if call.status == Status.SUCCEEDED else str(call.error["message"])


@dataclass
class _Report:
    send: Send
    commands: list[wire.Command]
    has_bands: bool

    async def say(self, text: str) -> None:
        if self.has_bands:
            await self.send(
                {
                    "type": "http.response.body",
                    "body": packet(b"\2" + _one_line(text) + b"\n"),
                    "more_body": True,
                }
            )

    async def end(self, fault: str) -> None:
        lines = [b"unpack ok\n"]
        for command in self.commands:
            lines.append(
                b"ng %b %b\n" % (command.ref.encode(), _one_line(fault))
                if fault
                else b"ok %b\n" % command.ref.encode()
            )
        pieces = [*map(packet, lines), FLUSH]
        body = (
            b"".join(packet(b"\1" + piece) for piece in pieces) + FLUSH
            if self.has_bands
            else b"".join(pieces)
        )
        await self.send({"type": "http.response.body", "body": body})
