"""The project folder as probes see it, in the server and in the sandbox alike."""

import os
from pathlib import Path

from agent_reach import ProbeError

# The gateway's secrets and records, and the files that decide what it runs and allows.
_OWN = (".reach", ".env", "logs", "probes", "policies", "reach.yaml")
_SYSTEM = ("/proc", "/sys", "/dev")  # /proc shows the server's environment


def project_root() -> Path:
    return Path(os.environ.get("REACH_HOME") or ".").expanduser().resolve()


def located(path: str | Path) -> Path:
    """With links followed. A relative path starts at the project folder."""
    return Path(os.path.realpath(project_root() / path))


def is_protected(path: Path) -> bool:
    folded = Path(str(path).casefold())  # some file systems ignore case
    return any(folded.is_relative_to(str(located(own)).casefold()) for own in (*_OWN, *_SYSTEM))


def refuse_own_files(path: str | Path) -> Path:
    if is_protected(real := located(path)):
        raise ProbeError(
            "That is one of the gateway's own files, which no probe may touch.", code="out_of_bounds"
        )
    return real
