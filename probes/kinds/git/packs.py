"""Measuring a pack before git unpacks any of it."""

import mmap
import struct
import zlib
from pathlib import Path

from agent_reach import ProbeError
from probes.kinds.base import invalid
from probes.units import format_size

MOST_OBJECTS = 200_000
_GROWTH = 10  # of the largest pack, once it is unpacked
_OFFSET_DELTA, _REF_DELTA = 6, 7
_PIECE, _LARGEST_PIECE = 4096, 1024 * 1024


def _damaged() -> ProbeError:
    return invalid("updates", "The pack is damaged.")


def _number(data: bytes | mmap.mmap, at: int, bits: int = 7) -> tuple[int, int]:
    """And where it ends. Its first byte holds `bits` of it."""
    value, shift = data[at] & ((1 << bits) - 1), bits
    while data[at] & 0x80:
        at += 1
        value, shift = value | (data[at] & 0x7F) << shift, shift + 7
        if shift > 70:
            raise _damaged()
    return value, at + 1


def _inflate(data: mmap.mmap, at: int, size: int) -> tuple[bytes, int]:
    """The object's first bytes, and where it ends."""
    inflater, start, seen = zlib.decompressobj(), b"", 0
    while not inflater.eof:
        piece = inflater.unconsumed_tail or data[at : at + _PIECE]
        at += 0 if inflater.unconsumed_tail else len(piece)
        made = inflater.decompress(piece, _LARGEST_PIECE)
        start, seen = start + made[: 32 - len(start)], seen + len(made)
        if seen > size or not (piece or made):
            raise _damaged()
    return start, at - len(inflater.unused_data)


def measure(path: Path, largest_pack: int) -> None:
    """Raises ProbeError past a limit."""
    with path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                _walk(data, largest_pack)
        except (IndexError, ValueError, struct.error, zlib.error):
            raise _damaged() from None


def _walk(data: mmap.mmap, largest_pack: int) -> None:
    signature, _, count = struct.unpack_from(">4sII", data)
    if signature != b"PACK":
        raise _damaged()
    if count > MOST_OBJECTS:
        raise invalid("updates", f"A push may hold at most {MOST_OBJECTS:,} objects. Push it in parts.")
    too_large = invalid(
        "updates",
        f"Unpacked, a push may be at most {format_size(_GROWTH * largest_pack)}, and a file {format_size(largest_pack)}.",
    )
    at, room = 12, _GROWTH * largest_pack
    for _ in range(count):
        kind = data[at] >> 4 & 7
        size, at = _number(data, at, bits=4)
        if size > min(room, largest_pack):
            raise too_large
        at = _number(data, at)[1] if kind == _OFFSET_DELTA else at + 20 * (kind == _REF_DELTA)
        start, at = _inflate(data, at, size)
        if kind in (_OFFSET_DELTA, _REF_DELTA):  # it begins with the sizes of its base and of its result
            size = max(size, _number(start, _number(start, 0)[1])[0])
        if (room := room - size) < 0 or size > largest_pack:
            raise too_large
