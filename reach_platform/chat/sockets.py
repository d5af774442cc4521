"""One listening process for each probe whose presses come over its vendor's socket. Each worker has its own."""

import subprocess
import sys
import time
from dataclasses import dataclass

from agent_reach import ProbeError
from probes.credentials import service_identity
from probes.models import Probe
from reach_platform.gateway.review import cards

_RETRY_SECONDS = 30


@dataclass
class _Listener:
    basis: object
    process: subprocess.Popen[bytes]
    started: float


def _wanted() -> dict[str, object]:
    """With what each is started from, so that a new secret or address starts it again."""
    wanted: dict[str, object] = {}
    live = Probe.objects.filter(type="message", state=Probe.State.ACTIVE).exclude(
        health__tripped_by_hand=True
    )
    for via in live:
        try:
            if cards.needs_socket(via) and cards.is_asked_to_take_votes(via) and not via.missing_secrets():
                wanted[via.slug] = (via.config, service_identity(via).secrets)
        except ProbeError:
            continue  # its calls and its page say what is wrong with its secret's file
    return wanted


class Sockets:
    def __init__(self) -> None:
        self._running: dict[str, _Listener] = {}

    def follow_configuration(self) -> None:
        wanted = _wanted()
        for slug, listener in list(self._running.items()):
            is_due = (
                listener.process.poll() is not None and time.monotonic() > listener.started + _RETRY_SECONDS
            )
            if is_due or wanted.get(slug) != listener.basis:
                listener.process.kill()
                listener.process.communicate()
                del self._running[slug]
        for slug in wanted.keys() - self._running.keys():
            # It ends when this pipe closes, however the worker ends.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "reach_platform.chat", slug], stdin=subprocess.PIPE
            )
            self._running[slug] = _Listener(wanted[slug], process, time.monotonic())
