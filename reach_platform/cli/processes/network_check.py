"""What must hold before the server faces a network."""

import ipaddress
import socket
from urllib.parse import urlsplit

from django.conf import settings

from audit.models import Event
from reach_platform.demo import ACTOR
from reach_platform.home import UserError

_SHORTEST_KEY = 32


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_network_safety(listener: socket.socket) -> None:
    """A public address counts too, since a proxy then brings the network to loopback."""
    if all(
        map(_is_loopback, (listener.getsockname()[0], urlsplit(settings.REACH_PUBLIC_URL).hostname or ""))
    ):
        return
    faults = {
        "it holds the demo's people and keys. Start from `reach init`": Event.objects.filter(
            seq=1, actor=ACTOR.label
        ).exists(),
        "debug is on": settings.DEBUG,
        f"the first of REACH_SECRET_KEY is under {_SHORTEST_KEY} characters": len(settings.SECRET_KEY)
        < _SHORTEST_KEY,
        f"the first of REACH_ENCRYPTION_KEYS is under {_SHORTEST_KEY} characters": len(
            settings.REACH_ENCRYPTION_KEYS[0]
        )
        < _SHORTEST_KEY,
    }
    for fault, holds in faults.items():
        if holds:
            raise UserError(f"This installation may not face a network: {fault}.")
