"""What users' code and stdio MCP servers may touch. `confine.py` has the kernel enforce it."""

# Unlike pathlib, os.path does not raise for a name that is too long or may not be looked at.
# ruff: noqa: PTH110, PTH111

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from probes import proxy
from probes.project import located, project_root
from probes.sandbox import readable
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
    read: Names = []
    write: Names = []
    ports: list[Annotated[int, Field(ge=1, le=65535)]] = []


def is_on() -> bool:
    return sys.platform == "linux" and os.environ.get("REACH_SANDBOX") != "off"


def hidden_files() -> list[Path]:
    """No grant opens these. The manifest is among them because it may hold secrets."""
    database = os.environ.get("REACH_DATABASE_FILE")
    files = [located(database + suffix) for suffix in ("", "-wal", "-shm")] if database else []
    own = [located(name) for name in (".env", ".reach", "logs", "reach.yaml")]
    return own + [file for file in files if not file.is_relative_to(own[1])]


def _inodes(paths: Iterable[Path]) -> list[int]:
    return [os.path.exists(path) and path.stat().st_ino for path in paths]


def own_files_version() -> str:
    """Changes when an editor replaces one of these files, which only a new process would hide."""
    return str(_inodes(hidden_files()))


def ports_named_in(settings: Any) -> set[int]:
    named = _URL.findall(json.dumps(settings, default=str))
    return {
        port for scheme, given in named if 0 < (port := int(given or _USUAL_PORTS.get(scheme, 0))) < 65536
    }


def granted_paths(names: Iterable[str]) -> list[Path]:
    return [located(os.path.expanduser(name)) for name in names]


@dataclass(frozen=True)
class Confinement:
    probe_id: str
    grant: SandboxGrant
    code: readable.Readable
    settings: Any  # it may connect to the ports of any URLs in these
    own_folders: Sequence[Path] = ()

    @classmethod
    def of_python(cls, probe_id: str, grant: SandboxGrant, options: Any) -> "Confinement":
        folder = located("probes")
        return cls(probe_id, grant, readable.for_gateway_code(), options, [folder, *folder.glob("*.py")])

    @classmethod
    def of_command(
        cls, probe_id: str, grant: SandboxGrant, command: Sequence[str], env: Mapping[str, str]
    ) -> "Confinement":
        return cls(probe_id, grant, readable.for_command(command, env), [command, env])

    @property
    def scratch(self) -> Path:
        return located(".sandbox") / self.probe_id

    @property
    def ports(self) -> set[int]:
        return {*self.grant.ports, *ports_named_in([self.settings, proxy.standard_variables()])}

    @property
    def writable(self) -> list[Path]:
        return [*granted_paths(self.grant.write), self.scratch]

    @property
    def granted(self) -> list[Path]:
        return [*granted_paths(self.grant.read), *self.own_folders, *self.writable]

    def _variables(self) -> dict[str, Any]:
        """Caches of its own, so that what npx or uvx installs for one probe never runs in another."""
        caches: dict[str, Any] = {
            "XDG_CACHE_HOME": self.scratch / "cache",
            "UV_TOOL_DIR": self.scratch / "uv-tools",
        }
        # git stops at a configuration file that it may not read.
        caches |= {"GIT_CONFIG_GLOBAL": self.scratch / "gitconfig", "GIT_CONFIG_NOSYSTEM": "1"}
        if self.ports:
            return caches | {"npm_config_cache": self.scratch / "npm"}
        return caches | {"npm_config_offline": "true"}  # npx then runs what the user has already fetched

    def launcher(self) -> list[str]:
        """The start of a command line."""
        if not is_on():
            return []
        with contextlib.suppress(OSError):  # only what exists can be covered
            for folder in ("logs", "policies"):
                located(folder).mkdir(exist_ok=True)
            if not located(".env").exists():
                located(".env").touch(0o600)
        self.scratch.mkdir(0o700, parents=True, exist_ok=True)
        plan = {
            "project": project_root(),
            "hidden": hidden_files(),
            "read_only": [located("policies"), located("probes")],
            "code": sorted(self.code.paths),
            "gateway_code": sorted(readable.for_gateway_code().paths) if self.grant.write else [],
            "listed": sorted(self.code.listed),
            "read": self.granted,
            "write": self.writable,
            "scratch": self.scratch,
            "ports": sorted(self.ports),
            "variables": self._variables(),
            # A rule stays with the folder that it was made for, so one that is made anew needs a new process.
            "inodes": _inodes(self.granted),
        }
        return [sys.executable, "-E", "-P", str(_SCRIPT), json.dumps(plan, default=str)]


def in_force() -> dict[str, Any]:
    """By trying it: the Landlock version, 0 for none, and whether mounts could be used."""
    if not (command := Confinement.of_python("doctor", SandboxGrant(), None).launcher()):
        return {"landlock": 0, "mounts": False}
    return dict(json.loads(subprocess.run(command, capture_output=True, timeout=30, check=True).stdout))
