"""What a push does to each ref, worked out from the objects and never taken from the client."""

import asyncio
from pathlib import Path
from typing import Any

from agent_reach import ProbeError
from probes.kinds.base import invalid
from probes.kinds.git import packs
from probes.kinds.git.mirror import GitFailed, Repository, TooLong
from probes.kinds.git.wire import ZERO, Command

MOST_PATHS, _MOST_COMMITS, _LONGEST_DIFF = 20_000, 250, 1024 * 1024
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_NAMES = ("--name-only", "-z", "--no-renames")
_NEW = ("--not", "--all")  # the workspace's refs are the target's
_TOO_MANY_PATHS = f"A push may change at most {MOST_PATHS:,} paths. Push it in parts."


def moved(ref: str) -> ProbeError:
    message = f"{ref} is no longer where this push expects it, so nothing was pushed. Fetch, and push again."
    return ProbeError(message, code="changed_since", callers_fault=True)


async def add_pack(work: Repository, pack: Path, largest: int) -> None:
    if not (pack.exists() and pack.stat().st_size):
        return
    await asyncio.to_thread(packs.measure, pack, largest)
    try:
        with pack.open("rb") as file:
            await work.git("index-pack", "--stdin", "--fix-thin", "--strict", stdin=file)
    except GitFailed as error:
        raise invalid("updates", f"The pack is not valid: {error}") from None


async def _commit_of(work: Repository, object_id: str) -> str:
    if commit := await work.answer("rev-parse", "--verify", "--quiet", f"{object_id}^{{commit}}"):
        return commit
    raise invalid(
        "updates", f"{object_id} is not a commit, or a tag of one, that the push or the target has."
    )


async def _base_of(work: Repository, command: Command, default: str) -> str:
    """What its changes are counted from."""
    if command.old != ZERO:
        return await _commit_of(work, command.old)
    return (
        default and await work.answer("merge-base", "--end-of-options", default, command.new)
    ) or _EMPTY_TREE


async def _kind_of(work: Repository, command: Command) -> str:
    ref, old, new = command
    if ZERO in (old, new):
        return "create" if old == ZERO else "delete"
    is_ahead = (
        ref.startswith("refs/heads/")
        and await work.answer("merge-base", "--is-ancestor", old, new) is not None
    )
    return "advance" if is_ahead else "force"


async def _paths_of(work: Repository, command: Command, default: str) -> list[str]:
    if command.new == ZERO:
        return []
    new, base = await _commit_of(work, command.new), await _base_of(work, command, default)
    try:
        differing = await work.git("diff-tree", "-r", *_NAMES, base, new)
        touched = await work.git("log", "--format=", "--root", "-c", *_NAMES, new, *_NEW)
    except TooLong:
        raise invalid("updates", _TOO_MANY_PATHS) from None
    names = {*differing.split(b"\0"), *touched.split(b"\0")} - {b""}
    return sorted(name.decode(errors="backslashreplace") for name in names)


async def updates_of(work: Repository, commands: list[Command], default: str) -> list[dict[str, Any]]:
    updates, count = [], 0
    for command in commands:
        if (await work.answer("show-ref", "--verify", "--hash", command.ref) or ZERO) != command.old:
            raise moved(command.ref)
        paths = await _paths_of(work, command, default)
        if (count := count + len(paths)) > MOST_PATHS:
            raise invalid("updates", _TOO_MANY_PATHS)
        updates.append(command._asdict() | {"kind": await _kind_of(work, command), "paths": paths})
    return updates


async def _commits(work: Repository, *revisions: str) -> list[dict[str, str]]:
    text = await work.git(
        "log", "-z", f"-{_MOST_COMMITS + 1}", "--format=%H%n%<(100,trunc)%an%n%<(300,trunc)%s", *revisions
    )
    entries = (entry.decode(errors="replace").split("\n", 2) for entry in text.split(b"\0") if entry)
    return [
        {"id": id, "author": author.strip(), "subject": subject.strip()} for id, author, subject in entries
    ]


async def shown(work: Repository, command: Command, default: str, *, share: int) -> dict[str, Any]:
    """For approvers. `share` is the number of refs that the room for diffs is divided among."""
    ref, old, new = command
    view: dict[str, Any] = {
        "ref": ref,
        "kind": await _kind_of(work, command),
        "commits": [],
        "lost": [],
        "diff": "",
    }
    if old != ZERO:
        view["lost"] = await _commits(
            work, old, "--not", *([f"--exclude={ref}", "--all"] if new == ZERO else [new])
        )
    if new != ZERO:
        base = await _base_of(work, command, default)
        unseen = set((await work.git("rev-list", new, *_NEW)).decode().split())
        gained = await _commits(work, new, *(["--not", base] if base != _EMPTY_TREE else []))
        view["commits"] = [commit | {"is_new": commit["id"] in unseen} for commit in gained]
        try:
            diff = await work.git(
                "diff-tree", "-r", "-p", "--no-renames", base, new, most=_LONGEST_DIFF // share
            )
        except TooLong as long:
            diff, view["is_cut"] = long.start, True
        view["diff"] = diff.decode(errors="replace")
    return view | {"has_more": max(len(view["commits"]), len(view["lost"])) > _MOST_COMMITS}
