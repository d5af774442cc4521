"""What users' code and stdio MCP servers may touch. `confine.py` has the kernel enforce it."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from probes import proxy
from probes.project import located
from probes.schema import Names, Schema

_SCRIPT = Path(__file__).with_name("confine.py")
_URL = re.compile(r"\b([a-z][a-z0-9+]*)://(?:[^/@\s'\"]*@)?(?:\[[^]]*]|[\w.-]+)(?::(\d{1,5}))?")
_USUAL_PORTS = {
    "http": 80,
    "ws": 80,
    "https": 443,
    "wss": 443,
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "redis": 6379,
}


class SandboxGrant(Schema):
    """It matters where REACH_SANDBOX is `strict`."""

    write: Names = []
    ports: list[Annotated[int, Field(ge=1, le=65535)]] = []


def _hidden() -> list[Path]:
    database = os.environ.get("REACH_DATABASE_FILE")
    files = [located(database + suffix) for suffix in ("", "-wal", "-shm")] if database else []
    own = [located(name) for name in (".env", ".reach", "logs")]
    return own + [file for file in files if not file.is_relative_to(own[1])]


def own_files_version() -> str:
    """Changes when an editor replaces one of these files. A process that is running may then see the new one."""
    return str([path.exists() and path.stat().st_ino for path in (*_hidden(), located("reach.yaml"))])


def _ports_named_in(settings: Any) -> set[int]:
    named = _URL.findall(json.dumps([settings, proxy.standard_variables()]))
    return {
        port for scheme, given in named if 0 < (port := int(given or _USUAL_PORTS.get(scheme, 0))) < 65536
    }


def launcher(probe_id: str, grant: SandboxGrant, settings: Any) -> list[str]:
    """The start of a command line. It may connect to the ports of any URLs in `settings`."""
    mode = os.environ.get("REACH_SANDBOX")
    if sys.platform != "linux" or mode == "off":
        return []
    with contextlib.suppress(OSError):  # only what exists can be covered
        for folder in ("logs", "policies"):
            located(folder).mkdir(exist_ok=True)
        if not located(".env").exists():
            located(".env").touch(0o600)
    plan: dict[str, Any] = {"hidden": _hidden(), "read_only": [located("reach.yaml"), located("policies")]}
    if mode == "strict":
        plan["read_only"].append(located("probes"))
        plan |= {
            "scratch": located(".sandbox") / probe_id,
            "write": [located(Path(path).expanduser()) for path in grant.write],
            "ports": sorted({*grant.ports, *_ports_named_in(settings)}),
        }
    return [sys.executable, "-E", "-P", str(_SCRIPT), json.dumps(plan, default=str)]


def in_force() -> dict[str, Any]:
    """By trying it: the Landlock version, 0 for none, and whether mounts could be used."""
    if not (command := launcher("doctor", SandboxGrant(), None)):
        return {"landlock": 0, "mounts": False}
    return dict(json.loads(subprocess.run(command, capture_output=True, timeout=30, check=True).stdout))
