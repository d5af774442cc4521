"""Starting the proxy beside the program."""

import ctypes
import os
import shutil
import signal
import ssl
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

import httpx

from reach_platform.cli.run import environment
from reach_platform.cli.run.authority import Authority
from reach_platform.cli.run.proxy import Proxy, Routing, origin_of
from reach_platform.cli.run.sign_in import Credential
from reach_platform.home import UserError

_SET_DUMPABLE = 4


def _probes(gateway: httpx.Client, credential: Credential) -> list[dict[str, Any]]:
    answer = gateway.get("/via/", headers={"Authorization": credential.header})
    if "json" not in answer.headers.get("content-type", ""):
        raise UserError(f"{gateway.base_url} is not a gateway that serves `reach run`. Check REACH_URL.")
    if not answer.is_success:
        raise UserError(answer.json()["error"]["message"])
    return list(answer.json()["probes"])


def _serve(proxy: Proxy, program: int, folder: Path) -> NoReturn:
    """In a session of its own, so that Ctrl-C reaches only the program. It ends when that does."""
    os.setsid()
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    if (
        sys.platform == "linux"
    ):  # or the program could read the key from this process's memory and environment
        ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    while os.getppid() == program:
        time.sleep(0.03)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def launch(url: str, key: str, command: list[str], *, allowed: list[str] | None, kept: list[str]) -> NoReturn:
    """This process becomes the program, which so keeps its own exit status, signals and terminal."""
    # Loading the roots takes a while, and plain HTTP needs none.
    verify = url.startswith("https") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    gateway = httpx.Client(
        base_url=f"{url.rstrip('/')}/", timeout=httpx.Timeout(None, connect=10), verify=verify
    )
    try:
        probes = _probes(gateway, credential := Credential(gateway, key))
    except httpx.TransportError as error:
        raise UserError(f"The gateway at {url} did not answer ({type(error).__name__}).") from None
    if left := environment.credentials_left():
        print(f"reach: the program can still use {', '.join(left)}.", file=sys.stderr, flush=True)
    authority, folder = Authority(), Path(tempfile.mkdtemp(prefix="reach-run-"))
    origins = {origin_of(httpx.URL(probe["base_url"])) for probe in probes}
    tls = authority.context_for(sorted({host for _, host, _ in origins}), folder)
    proxy, program = Proxy(Routing(gateway, credential, origins, tls, allowed)), os.getpid()
    variables = environment.for_program(folder, proxy.url, authority.bundle(), probes, kept)
    if os.fork() == 0:
        _serve(proxy, program, folder)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        print(f"reach: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
