"""A local copy of a repository, beside which a push is unpacked and examined with the `git` program."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from agent_reach import ProbeError
from probes.project import located

LONGEST_OUTPUT = 8 * 1024 * 1024
_SETTINGS = {
    "gc.auto": "0",  # an undo needs the commits that a push left behind
    "maintenance.auto": "false",
    "protocol.allow": "never",
    "protocol.http.allow": "always",
    "protocol.https.allow": "always",
    "http.followRedirects": "false",
    "core.quotePath": "false",
    "pack.threads": "1",
}


class GitFailed(Exception):
    """Its text is what git said."""


class TooLong(Exception):
    def __init__(self, start: bytes) -> None:
        self.start = start


@dataclass(frozen=True)
class Repository:
    folder: Path

    async def git(
        self,
        *arguments: str,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        settings: dict[str, str] | None = None,
        most: int = LONGEST_OUTPUT,
    ) -> bytes:
        """Raises GitFailed, or TooLong past `most` bytes."""
        with tempfile.TemporaryFile() as errors:
            process = await asyncio.create_subprocess_exec(
                _program(),
                *arguments,
                stdin=stdin or asyncio.subprocess.DEVNULL,
                stdout=stdout or asyncio.subprocess.PIPE,
                stderr=errors,
                env=_variables(self.folder, _SETTINGS | (settings or {})),
            )
            try:
                output = bytearray()
                while process.stdout and (piece := await process.stdout.read(65536)):
                    if len(output := output + piece) > most:
                        raise TooLong(bytes(output[:most]))
                if await process.wait():
                    errors.seek(0)
                    raise GitFailed(errors.read(500).decode(errors="replace").strip())
                return bytes(output)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()

    async def answer(self, *arguments: str) -> str | None:
        """None where git says no."""
        try:
            return (await self.git(*arguments)).decode().strip()
        except GitFailed:
            return None


def _program() -> str:
    if program := shutil.which("git"):
        return program
    raise ProbeError("A git probe needs the program `git` on the gateway's machine. Tell an administrator.")


def _variables(folder: Path, settings: dict[str, str]) -> dict[str, str]:
    """Settings go here and not among the arguments, which other users of the machine can read."""
    variables = {
        name: value for name, value in os.environ.items() if name == "PATH" or "proxy" in name.lower()
    }
    variables |= {
        "GIT_DIR": str(folder),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "LC_ALL": "C",
    }
    variables |= {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_CONFIG_COUNT": str(len(settings)),
    }
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.05)
        yield


@asynccontextmanager
async def workspace(url: str, settings: dict[str, str]) -> AsyncIterator[Repository]:
    """It has the target's branches and tags as they are now. Whatever is added to it is thrown away afterwards."""
    (mirrors := located(".reach/git")).mkdir(parents=True, exist_ok=True)
    mirror = Repository(mirrors / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.git")
    with tempfile.TemporaryDirectory(dir=mirrors, prefix="push-") as folder:
        work = Repository(Path(folder))
        async with _locked(mirror.folder.with_suffix(".lock")):
            for repository in (mirror, work):
                await repository.git("init", "--bare", "--quiet", "--template=")
            for left_by_a_crash in mirror.folder.rglob("*.lock"):
                left_by_a_crash.unlink()
            refs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            try:
                await mirror.git("fetch", "--quiet", "--prune", "--no-tags", url, *refs, settings=settings)
            except GitFailed as error:
                raise ProbeError(f"The repository could not be fetched from the target: {error}") from None
            listed = await mirror.git(
                "for-each-ref", "--format=%(objectname) %(refname)", most=8 * LONGEST_OUTPUT
            )
        (work.folder / "packed-refs").write_bytes(listed)
        (work.folder / "objects/info/alternates").write_text(f"{mirror.folder / 'objects'}\n")
        yield work
