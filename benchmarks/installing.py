"""The product as it is measured: PostgreSQL with fsync, every check on, limits raised, cache off."""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.load import Door
from harness.installation import Installation, descendants
from harness.programs import Postgres
from harness.releases import released
from harness.shop import OPEN_TO_SUPPORT, schema


def pss(*pids: int) -> float:
    """In MB, with all that they have started."""
    everyone = [process for pid in pids for process in (pid, *descendants(pid))]
    rollups = (Path(f"/proc/{pid}/smaps_rollup") for pid in everyone)
    found = (re.search(r"^Pss: +(\d+)", path.read_text(), re.M) for path in rollups if path.exists())
    return sum(int(match[1]) for match in found if match) / 1024


def cpu_ms(pids: Iterable[int]) -> float:
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) * 1000 / os.sysconf("SC_CLK_TCK")


class Reach(Installation):
    patience = 1800

    def __init__(
        self, stack: ExitStack, folder: Path, postgres: Postgres | None, target_url: str, release: str = ""
    ) -> None:
        """`release` is the commit of an earlier version, to run in place of this one."""
        variables = {"DATABASE_URL": postgres.new_database()} if postgres else {}
        super().__init__(folder, **variables | (released(release) if release else {}))
        stack.callback(self.stop)
        common = OPEN_TO_SUPPORT | {
            "type": "http",
            "base_url": target_url,
            "auth": {"type": "bearer", "token": "a-secret"},
        }
        common |= {
            "rate_limit": "5000/s",
            "user_rate_limit": "5000/s",
            "timeout": "30s",
            "max_in_flight": 250,
        }
        item = schema("item_id", item_id="string")
        self.add_user("sam", "--group", "support")
        self.add_user("admin", "--admin")
        self.add_user("fiona", "--group", "finance")
        self.write_policy(
            {"id": "secret-items", "actions": ["items"], "when": "params.item_id == 'x'", "then": "deny"},
            {"id": "in-stock", "actions": ["reserve"], "when": "facts.item.in_stock < 1", "then": "deny"},
        )
        self.target_url = target_url
        self.probes = [
            common
            | {"id": name, "actions": [{"name": name, "path": f"/{name}/{{item_id}}", "parameters": item}]}
            for name in ("items", "slow")
        ]
        write = {"method": "POST", "path": "/items/{item_id}", "parameters": item}
        watched = {
            "facts": {"item": {"action": "items", "params": {"item_id": "params.item_id"}}},
            "snapshot": {"action": "items", "params": {"item_id": "item_id"}},
        }
        self.probes[0]["actions"] += [
            write | watched | {"name": "reserve", "auth_level": 1},
            write | {"name": "held"},
        ]
        self.apply(*self.probes)
        key = self.agent().key
        self.rest = Door("Agent-Reach, REST", self.port, "/api/v1/calls", key)
        self.mcp = Door("Agent-Reach, MCP", self.port, "/mcp", key)

    def start(self) -> int:
        return int(self.serve("--workers", "2").pid)
