"""Other gateways, each from PyPI in an environment of its own, with two workers and authentication on."""

import asyncio
import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import trustme

from benchmarks import target
from benchmarks.load import Door, drive
from harness.clients import http
from harness.programs import eventually, free_port, is_listening

ENVIRONMENTS = Path(".bench").resolve()
_FASTMCP = """
import json, os, httpx2
from fastmcp import FastMCP
from fastmcp.server.auth import StaticTokenVerifier
spec = json.load(open("spec.json"))
client = httpx2.AsyncClient(base_url=spec["servers"][0]["url"], limits=httpx2.Limits(max_connections=None), timeout=30)
auth = StaticTokenVerifier({os.environ["TOKEN"]: {"client_id": "bench", "scopes": []}})
app = FastMCP.from_openapi(spec, client=client, auth=auth).http_app(stateless_http=True, json_response=True)
"""


def installed(requirement: str) -> Path:
    folder = ENVIRONMENTS / requirement.partition("==")[0].partition("[")[0]
    if not (folder / requirement).exists():
        subprocess.run([os.environ.get("PEER_PYTHON", sys.executable), "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)
        (folder / requirement).touch()
    return folder / "bin"


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Peers:
    def __init__(self, stack: ExitStack, folder: Path, target_url: str, database_url: str) -> None:
        self._stack, self._folder, self._target, self._database = stack, folder, target_url, database_url
        self.pids: dict[str, int] = {}
        (folder / "spec.json").write_text(json.dumps(target.document(target_url)))

    def _start(self, name: str, port: int, command: list[object], variables: dict[str, str]) -> None:
        with (self._folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder)} | variables,
                cwd=self._folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._stack.callback(_end, process)
        self.pids[name] = process.pid
        eventually(lambda: is_listening(port), timeout=180)

    def _ready(self, door: Door) -> Door:
        eventually(lambda: asyncio.run(drive(door, clients=1, each=1)).latencies, timeout=180)
        return door

    def fastmcp(self) -> Door:
        programs, door = (
            installed("fastmcp==4.2.11"),
            Door("FastMCP", free_port(), "/mcp", secrets.token_hex()),
        )
        (self._folder / "bare.py").write_text(_FASTMCP)
        offline = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
        command = [programs / "uvicorn", "bare:app", "--workers", 2, "--log-level", "warning"]
        self._start(door.name, door.port, command, offline | {"TOKEN": door.token})
        return self._ready(door)

    def litellm(self) -> Door:
        programs = installed("litellm[proxy]==1.108.22")
        door = Door("LiteLLM", free_port(), "/mcp/", f"sk-{secrets.token_hex()}", "inv-")
        server = {"url": self._target, "spec_path": "spec.json", "auth_type": "none"}
        config = {
            "model_list": [],
            "general_settings": {"master_key": door.token},
            "mcp_servers": {"inv": server},
        }
        (self._folder / "litellm.yaml").write_text(json.dumps(config))
        local = (
            "MODEL_COST_MAP",
            "ANTHROPIC_BETA_HEADERS",
            "AUTOROUTER_PRESETS",
            "BLOG_POSTS",
            "POLICY_TEMPLATES",
        )
        offline = {f"LITELLM_LOCAL_{name}": "True" for name in local} | {"LITELLM_TELEMETRY_DISABLED": "true"}
        self._start(
            door.name,
            door.port,
            [programs / "litellm", "--config", "litellm.yaml", "--num_workers", 2],
            offline,
        )
        return self._ready(door)

    def contextforge(self) -> Door:
        programs, port = installed("mcp-contextforge-gateway[postgres]==1.1.0"), free_port()
        trustme.CA().cert_pem.write_to_path(self._folder / "one.pem")  # it loads every root on each call
        off = ("RATE_LIMITING", "MCPGATEWAY_CATALOG", "TOKEN_USAGE_LOGGING", "DB_METRICS_RECORDING")
        hidden = (
            "JWT_SECRET_KEY",
            "AUTH_ENCRYPTION_SECRET",
            "PLATFORM_ADMIN_PASSWORD",
            "BASIC_AUTH_PASSWORD",
            "DEFAULT_USER_PASSWORD",
        )
        variables = {f"{name}_ENABLED": "false" for name in off} | {
            name: f"Aa1!{secrets.token_urlsafe(40)}" for name in hidden
        }
        variables |= {
            "SSRF_ALLOW_LOCALHOST": "true",
            "DB_POOL_SIZE": "15",
            "CACHE_TYPE": "memory",
            "LOG_LEVEL": "ERROR",
        }
        variables |= {
            "SSL_CERT_FILE": "one.pem",
            "DATABASE_URL": self._database.replace("://", "+psycopg://"),
        }

        def run(module: str, *arguments: str) -> str:
            command = [str(programs / "python"), "-m", f"mcpgateway.{module}", *arguments]
            return subprocess.check_output(
                command, env=variables, cwd=self._folder, text=True, stderr=subprocess.DEVNULL
            )

        run("bootstrap_db")
        token = run(
            "utils.create_jwt_token", "--username", "admin@example.com", "--admin", "--exp", "600"
        ).split()[-1]
        self._start("ContextForge", port, [programs / "mcpgateway", "--workers", 2], variables)
        admin = http(f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {token}"})
        schema = {"type": "object", "properties": {"item_id": {"type": "string"}}, "required": ["item_id"]}
        for name in ("items", "slow"):
            tool = {"name": name, "url": f"{self._target}/{name}/{{item_id}}", "input_schema": schema}
            admin.post(
                "/tools", json={"tool": tool | {"integration_type": "REST", "request_type": "GET"}}
            ).raise_for_status()
        return self._ready(Door("ContextForge", port, "/mcp/", token))
