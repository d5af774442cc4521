"""The outbound proxy: REACH_PROXY, except for the hosts in REACH_NO_PROXY."""

import base64
import http.client
import os
import socket
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

VARIABLES = ("REACH_PROXY", "REACH_NO_PROXY")


def proxy_for(url: str) -> str | None:
    proxy, direct = (os.environ.get(name, "") for name in VARIABLES)
    host = urlsplit(url).netloc.rpartition("@")[2]
    return proxy if proxy and not proxy_bypass_environment(host, {"no": direct}) else None


def standard_variables() -> dict[str, str]:
    """The same setting as other programs and libraries read it."""
    proxy, direct = (os.environ.get(name, "") for name in VARIABLES)
    named = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct} if proxy else {}
    return named | {name.upper(): value for name, value in named.items()}


def authorization(proxy: str) -> dict[str, str]:
    parts = urlsplit(proxy)
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair).decode()}"} if parts.username else {}


def connect(host: str, port: int, timeout: float) -> socket.socket:
    """A TCP connection, tunnelled with CONNECT where the proxy applies. Raises OSError."""
    proxy = proxy_for(f"//[{host}]:{port}" if ":" in host else f"//{host}:{port}")
    return tunnel(proxy, host, port, timeout)


def tunnel(proxy: str | None, host: str, port: int, timeout: float) -> socket.socket:
    if proxy is None:
        return socket.create_connection((host, port), timeout)
    parts = urlsplit(proxy)
    connection = http.client.HTTPConnection(parts.hostname or "", parts.port or 80, timeout)
    connection.response_class = _UnbufferedResponse
    connection.set_tunnel(host, port, authorization(proxy))
    try:
        connection.connect()
    except http.client.HTTPException as error:
        raise ConnectionError("the proxy did not answer in HTTP") from error
    return connection.sock


class _UnbufferedResponse(http.client.HTTPResponse):
    """A buffer would swallow the greeting of a server that speaks first, as SMTP does."""

    def __init__(self, sock: socket.socket, *, method: str | None = None) -> None:
        super().__init__(sock, method=method)
        self.fp = sock.makefile("rb", buffering=0)  # type: ignore[assignment]
