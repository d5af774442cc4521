"""Git's packet lines, and the commands of a push."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from agent_reach import ProbeError
from probes.kinds.base import invalid
from probes.project import located

ZERO, FLUSH = "0" * 40, b"0000"
OBJECT_ID = "^[0-9a-f]{40}$"
MOST_REFS = 1000
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$")


class Command(NamedTuple):
    ref: str
    old: str
    new: str


def malformed() -> ProbeError:
    return invalid("updates", "This is not git's protocol, or it is damaged.")


def packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


def packets(stream: BinaryIO) -> Iterator[bytes]:
    """Up to the next flush."""
    while (head := stream.read(4)) != FLUSH:
        if (
            not re.fullmatch(b"[0-9a-f]{4}", head)
            or (size := int(head, 16) - 4) < 0
            or len(line := stream.read(size)) < size
        ):
            raise malformed()
        yield line


def check(commands: list[Command]) -> list[Command]:
    """Other refs, such as refs/for/main, make some hosts open or merge a pull request."""
    for ref, old, new in commands:
        if not ref.startswith(("refs/heads/", "refs/tags/")) or _BAD_REF.search(ref):
            raise invalid("updates", f"Only branches and tags can be pushed, and {ref[:100]!r} is neither.")
        if old == new or not (re.fullmatch(OBJECT_ID, old) and re.fullmatch(OBJECT_ID, new)):
            raise invalid("updates", f"{ref} must move from one SHA-1 to another.")
    if len({command.ref for command in commands}) < len(commands):
        raise invalid("updates", "A ref is named twice.")
    return commands


def read_commands(stream: BinaryIO) -> tuple[list[Command], list[str]]:
    """And the capabilities that the client asks for. The pack follows in the stream."""
    commands, wanted = list[Command](), list[str]()
    for line in packets(stream):
        text, _, capabilities = line.rstrip(b"\n").partition(b"\0")
        if text.startswith(b"shallow "):  # the target has what such a clone lacks
            continue
        try:
            old, new, ref = text.decode().split(" ", 2)
        except ValueError:
            raise malformed() from None
        commands.append(Command(ref, old, new))
        wanted += capabilities.decode(errors="replace").split()
        if len(commands) > MOST_REFS:
            raise invalid("updates", f"A push may move at most {MOST_REFS} refs.")
    return commands, wanted


def read_advertisement(stream: BinaryIO) -> tuple[dict[str, str], str]:
    """The branches and tags, and the default branch."""
    list(packets(stream))  # names the service
    refs, default = {}, ""
    for line in packets(stream):
        text, _, capabilities = line.rstrip(b"\n").decode(errors="backslashreplace").partition("\0")
        object_id, _, ref = text.partition(" ")
        if ref.startswith(("refs/heads/", "refs/tags/")) and not ref.endswith("^{}"):
            refs[ref] = object_id
        if head := re.search(r"symref=HEAD:(\S+)", capabilities):
            default = head[1]
    return refs, default


def socket_folder(call_id: str) -> Path:
    """Where a door listens, so that a fetch can stream past the sandbox's pipe. A socket's path must be short."""
    return Path(tempfile.gettempdir()) / f"reach-git-{call_id}"


def pack_file(call_id: str) -> Path:
    """Where the sandbox finds the pack that came with a call."""
    return located(".reach/git/packs") / f"{call_id}.pack"
