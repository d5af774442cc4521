import asyncio
import base64
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx

from agent_reach import Health, ProbeError, Request, exact_json
from probes.kinds import undo
from probes.kinds.base import Effect, Grant, Kind, invalid, network_security, object_schema, text_schema
from probes.kinds.git import updates, wire
from probes.kinds.git.config import REPOSITORY, GitAction, GitConfig
from probes.kinds.git.mirror import Repository, workspace
from probes.kinds.git.remote import REFS, Remote
from probes.kinds.git.wire import ZERO, Command
from probes.kinds.http import auth
from probes.sandbox.progress import mark_unsent
from probes.schema import SchemaError
from probes.units import byte_count

_REPOSITORY = text_schema("The repository, such as shop/web", pattern=REPOSITORY, maxLength=255)
_UPDATE = object_schema(
    *("ref", "old", "new", "kind", "paths"),
    ref=text_schema("Such as refs/heads/main"),
    old=text_schema("Where it is now; zeros if it is new", pattern=wire.OBJECT_ID),
    new=text_schema("Where it moves to; zeros to delete it", pattern=wire.OBJECT_ID),
    kind={"type": "string", "enum": ["create", "advance", "force", "delete"]},
    paths={"type": "array", "items": {"type": "string"}},
)
_LONGEST_ORDER = 32 * 1024 * 1024


def _commands(request: Request) -> list[Command]:
    listed = request.params["updates"]
    commands = wire.check([Command(one["ref"], one["old"], one["new"]) for one in listed])
    return [Command(ref, new, old) for ref, old, new in commands] if request.restore else commands


class GitProbe(Kind[GitConfig, GitAction]):
    Config = GitConfig
    Definition = GitAction
    cacheable = False
    undo_needs_a_person = True
    usual_timeout = "10m"

    def describe(self) -> list[dict[str, Any]]:
        listed = {"type": "array", "items": _UPDATE, "minItems": 1, "maxItems": wire.MOST_REFS}
        return [
            {
                "name": f"{self.id}_fetch",
                "operation": "fetch",
                "title": "Fetch a repository",
                "description": "List a repository's branches and tags. To clone or fetch it, use git.",
                "parameters": object_schema("repository", repository=_REPOSITORY),
            },
            {
                "name": f"{self.id}_push",
                "operation": "push",
                "title": "Push",
                "summary": "Push to {repository}",
                "description": "Move branches or tags. To send new commits, use git.",
                "needs_source": False,
                "parameters": object_schema("repository", "updates", repository=_REPOSITORY, updates=listed),
            },
        ]

    def effect(self, definition: GitAction, declared: Effect | None) -> Effect:
        effect: Effect = "write" if definition.operation == "push" else "read"
        if declared not in (None, effect):
            raise SchemaError(f"a {definition.operation} is a {effect}", "effect")
        return effect

    def validate_action(self, definition: GitAction, parameters: dict[str, Any]) -> None:
        if parameters != self.default_parameters(definition.operation):
            raise SchemaError("a git action's parameters are fixed. Narrow it with a rule", "parameters")

    def address(self, definition: GitAction, params: dict[str, Any]) -> str:
        return f"{definition.operation} {self.config.url_of(params['repository'])}"

    def own_address(self) -> str:
        return self.config.base_url

    def boundary(self) -> dict[str, str]:
        return {"Target": self.config.base_url, "Repositories": ", ".join(self.config.repositories)}

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        url = httpx.URL(self.config.base_url)
        return network_security(
            url.host, authenticated=self.config.auth.type != "none", encrypted=url.scheme == "https"
        )

    def resource(self, definition: GitAction, params: dict[str, Any]) -> str:
        return f"{self.id} {params['repository']}"

    def observes(self, definition: GitAction) -> bool:
        return True

    def undo_blocker(self, definition: GitAction) -> undo.Blocker | None:
        return None

    async def fetch_token(self, refresh: str | None) -> Grant:
        config = self.config
        return await auth.fetch_token(
            config.auth, refresh, tls=config.tls, personal=config.personal_credentials
        )

    async def check(self) -> Health:
        """A pattern names no repository, so it shows only that the host is there."""
        pattern = min(self.config.repositories, key=lambda one: "*" in one)
        try:
            await Remote(self.config, pattern.replace("*", "a")).refs()
        except ProbeError as error:
            is_there = "*" in pattern and error.details.get("status") in (403, 404)
            return Health(
                is_there, error.message, "rejected" if error.details.get("status") == 401 else "not verified"
            )
        return Health(
            True, f"{pattern} answered", "not needed" if self.config.auth.type == "none" else "valid"
        )

    async def observe(self, request: Request, earlier: Any) -> Any:
        refs, _ = await Remote(self.config, request.params["repository"]).refs()
        return {command.ref: refs.get(command.ref, ZERO) for command in _commands(request)}

    @asynccontextmanager
    async def _unpacked(self, remote: Remote, pack: Path) -> AsyncIterator[tuple[Repository, str]]:
        """With the default branch."""
        _, default = await remote.refs()
        async with workspace(remote.url, remote.git_settings) as work:
            await updates.add_pack(work, pack, byte_count(self.config.max_pack_size))
            yield work, default

    @asynccontextmanager
    async def _checked(self, request: Request) -> AsyncIterator[tuple[Repository, str]]:
        """The rules have judged the parameters, so those must say all that the push does."""
        remote, commands = Remote(self.config, request.params["repository"]), _commands(request)
        if request.restore and request.restore["url"] != remote.url:
            raise undo.no_longer_undoable(undo.Blocker.OTHER_TARGET)
        async with self._unpacked(remote, wire.pack_file(request.call_id)) as (work, default):
            if request.restore:
                for command in commands:
                    if (
                        await work.answer("show-ref", "--verify", "--hash", command.ref) or ZERO
                    ) != command.old:
                        raise undo.changed_since()
            else:
                found = await updates.updates_of(work, commands, default)
                for said, real in zip(request.params["updates"], found, strict=True):
                    if said["kind"] != real["kind"] or not set(real["paths"]) <= set(said["paths"]):
                        raise invalid(
                            "updates", f"`kind` or `paths` is not true of {real['ref']}. Push with git."
                        )
            yield work, default

    async def preview(self, request: Request) -> Any:
        commands = _commands(request)
        async with self._checked(request) as (work, default):
            known = [one for one in commands if await _has(work, one.new)]
            views = [await updates.shown(work, command, default, share=len(commands)) for command in known]
        return {"state": {command.ref: command.old for command in commands}, "pushed": views}

    async def invoke(self, request: Request) -> Any:
        mark_unsent()
        remote = Remote(self.config, request.params["repository"])
        if self.definition(request.definition).operation == "push":
            return await self._push(request, remote)
        if (door := wire.socket_folder(request.call_id) / "s").exists():
            return await self._serve(remote, door)
        refs, default = await remote.refs()
        return {"refs": refs, "default": default}

    async def _push(self, request: Request, remote: Remote) -> Any:
        """It sends only what the named commits reach, whatever else came in the pack."""
        commands = _commands(request)
        async with self._checked(request) as (work, _):
            with (
                tempfile.TemporaryFile(dir=work.folder) as wanted,
                tempfile.TemporaryFile(dir=work.folder) as pack,
            ):
                # An undo's commits may be known only to the target, which then needs none of them.
                tips = [one.new for one in commands if one.new != ZERO and await _has(work, one.new)]
                held = await work.git("for-each-ref", "--format=^%(objectname)", most=_LONGEST_ORDER)
                wanted.write("".join(f"{tip}\n" for tip in tips).encode() + held)
                wanted.seek(0)
                if any(command.new != ZERO for command in commands):
                    await work.git("pack-objects", "--revs", "--stdout", "--quiet", stdin=wanted, stdout=pack)
                await remote.push(commands, pack)
        if request.keep_undo:
            undo.hand_over({"url": remote.url})
        return {"refs": {command.ref: command.new for command in commands}}

    async def _serve(self, remote: Remote, door: Path) -> Any:
        """The door says what `git` wants, and gets the bytes. They are not stored."""
        reader, writer = await asyncio.open_unix_connection(str(door), limit=_LONGEST_ORDER)
        try:
            order, size = exact_json.loads(await reader.readline()), 0
            async for piece in self._pieces(remote, order):
                writer.write(piece)
                await writer.drain()
                size += len(piece)
            writer.close()
            await writer.wait_closed()
        except ConnectionError:
            raise ProbeError("The program stopped reading.", callers_fault=True) from None
        finally:
            writer.close()
        return {"served": order["want"], "bytes": size}

    async def _pieces(self, remote: Remote, order: dict[str, Any]) -> AsyncIterator[bytes]:
        if order["want"] == "refs to push to":
            yield exact_json.dumps((await remote.refs())[0]).encode()
        elif order["want"] == "what a push changes":
            commands = wire.check([Command(*one) for one in order["commands"]])
            async with self._unpacked(remote, wire.pack_file(order["push"])) as (work, default):
                found = await updates.updates_of(work, commands, default)
            yield exact_json.dumps(found).encode()
        else:
            is_pack = order["want"] == "objects"
            headers = {"Git-Protocol": order["protocol"]} if order["protocol"] else {}
            headers |= {"Content-Type": "application/x-git-upload-pack-request"} if is_pack else {}
            content = base64.b64decode(order["body"]) if is_pack else None
            async with remote.exchange("/git-upload-pack" if is_pack else REFS, headers, content) as answer:
                async for piece in answer.aiter_raw():
                    yield piece


async def _has(work: Repository, object_id: str) -> bool:
    return object_id == ZERO or await work.answer("cat-file", "-e", object_id) is not None
