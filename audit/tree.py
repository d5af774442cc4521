"""A Merkle tree over the events. It is built after the fact, so appending an event pays nothing for it."""

from functools import cache

from django.db import transaction
from django.db.models import F

from agent_reach.receipts import leaf_hash, left_size, node_hash
from audit.models import Tile
from audit.reading import rows_between

WIDTH, _LEVELS, _HASH = 256, 8, 32
_MISSING = bytes(_HASH)  # `verify` reports the gap


def _root_of(hashes: list[bytes]) -> bytes:
    if len(hashes) == 1:
        return hashes[0]
    left = left_size(len(hashes))
    return node_hash(_root_of(hashes[:left]), _root_of(hashes[left:]))


def read_tile(level: int, place: int) -> list[bytes]:
    joined = bytes(
        Tile.objects.filter(pk=place * _LEVELS + level).values_list("hashes", flat=True).first() or b""
    )
    return [joined[start : start + _HASH] for start in range(0, len(joined), _HASH)]


def size() -> int:
    last = (
        Tile.objects.alias(level=F("id") % _LEVELS)
        .filter(level=0)
        .order_by("-id")
        .values_list("id", "count")
        .first()
    )
    return last[0] // _LEVELS * WIDTH + last[1] if last else 0


def extend(last_seq: int) -> None:
    """Processes that do this at once write the same hashes, and the longer tile wins."""
    while (done := size()) < last_seq:
        place = done // WIDTH
        hashes, end = read_tile(0, place), min((place + 1) * WIDTH, last_seq)
        first = place * WIDTH + len(hashes) + 1
        leaves = {
            row.seq: leaf_hash(row.seq, row.digest, row.signed_text) for row in rows_between(first, end)
        }
        with transaction.atomic():
            _write_tile(0, place, hashes + [leaves.get(seq, _MISSING) for seq in range(first, end + 1)])


def _write_tile(level: int, place: int, hashes: list[bytes]) -> None:
    key, values = place * _LEVELS + level, {"count": len(hashes), "hashes": b"".join(hashes)}
    Tile.objects.bulk_create([Tile(id=key, **values)], ignore_conflicts=True)
    Tile.objects.filter(pk=key, count__lt=len(hashes)).update(**values)
    if len(hashes) == WIDTH:
        above = read_tile(level + 1, place // WIDTH)[: place % WIDTH]
        _write_tile(level + 1, place // WIDTH, [*above, _root_of(hashes)])


class Tree:
    """The tree as it was at `size` events. Raises LookupError where a tile is missing."""

    def __init__(self, size: int) -> None:
        self._size, self._tile = size, cache(read_tile)

    def root(self) -> bytes:
        return self._root(0, self._size)

    def proof(self, seq: int) -> list[bytes]:
        siblings, start, count = [], 0, self._size
        while count > 1:
            left = left_size(count)
            if seq <= start + left:
                siblings.append(self._root(start + left, count - left))
                count = left
            else:
                siblings.append(self._root(start, left))
                start, count = start + left, count - left
        return siblings[::-1]

    def _root(self, start: int, count: int) -> bytes:
        if count & (count - 1):
            left = left_size(count)
            return node_hash(self._root(start, left), self._root(start + left, count - left))
        level = (count.bit_length() - 1) // 8
        place, offset = divmod(start // WIDTH**level, WIDTH)
        tile = self._tile(level, place)
        return _root_of([tile[index] for index in range(offset, offset + count // WIDTH**level)])
