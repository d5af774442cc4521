"""Keeping a pushed pack until its call has ended."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from django.utils import timezone

from probes.kinds.git.wire import pack_file
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.gateway.models import UNFINISHED, Call, PackPart

_PART = 2 * 1024 * 1024
_KEPT_WITHOUT_A_CALL = timedelta(minutes=30)  # it is stored before its call is


def key_of(probe_id: int, user_id: int, params: dict[str, Any]) -> str:
    """Commits are named by their content, so any sound pack for the same ones will do."""
    return sha256_of(
        [probe_id, user_id, params["repository"], [[one["old"], one["new"]] for one in params["updates"]]]
    )


def keep(key: str, pack: Path) -> None:
    """A part to a commit, so that no lock is held for long. The last, which is empty, says that it is whole."""
    parts = PackPart.objects.filter(key=key)
    if parts.filter(data=b"").exists():
        parts.update(stored_at=timezone.now())
        return
    parts.delete()
    with pack.open("rb") as file:
        pieces = chain(iter(partial(file.read, _PART), b""), [b""])
        for number, piece in enumerate(pieces):
            PackPart.objects.bulk_create(
                [PackPart(key=key, number=number, data=piece)], ignore_conflicts=True
            )


@contextmanager
def at_hand(call: Call) -> Iterator[None]:
    """Puts a push's pack where the sandbox looks for it, unless the door still has it there."""
    path = pack_file(str(call.pk))
    parts = PackPart.objects.filter(key=key_of(call.probe_id, call.user_id, call.params))
    if call.undoes_id or path.exists():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:
        for part_id in list(parts.order_by("number").values_list("pk", flat=True)):
            file.write(parts.values_list("data", flat=True).get(pk=part_id))
        file.flush()
        with suppress(FileExistsError):
            path.hardlink_to(file.name)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def forget_unused() -> None:
    old = PackPart.objects.filter(stored_at__lt=timezone.now() - _KEPT_WITHOUT_A_CALL)
    if old.exists():
        waiting = Call.objects.filter(status__in=UNFINISHED, write=True, probe__type="git")
        old.exclude(key__in=[key_of(call.probe_id, call.user_id, call.params) for call in waiting]).delete()
