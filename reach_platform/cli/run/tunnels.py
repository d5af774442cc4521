"""Reaching a host that is no probe: directly, or through the proxy that `reach run` itself was given."""

import select
import socket
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from probes.proxy import tunnel

_CONNECT_SECONDS = 15


def outer_proxy(scheme: str, host: str, port: int) -> str | None:
    proxies = getproxies_environment()
    proxy = (
        None
        if proxy_bypass_environment(f"{host}:{port}", proxies)
        else proxies.get(scheme) or proxies.get("all")
    )
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def connect(host: str, port: int) -> socket.socket:
    """Raises OSError."""
    return tunnel(outer_proxy("https", host, port), host, port, _CONNECT_SECONDS)


def splice(one: socket.socket, other: socket.socket) -> None:
    """Until both have finished sending."""
    peers = {one: other, other: one}
    for end in peers:
        end.settimeout(None)
    while peers:
        for end in select.select(list(peers), [], [])[0]:
            if data := end.recv(262144):
                peers[end].sendall(data)
            else:
                peers.pop(end).shutdown(socket.SHUT_WR)
