"""The MCP conformance suite, against a real gateway. PYTHONPATH=tests python -m benchmarks.conformance PROGRAM"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.tables import table
from harness.clients import http
from harness.installation import Installation
from harness.programs import free_port
from harness.shop import OPEN_TO_SUPPORT, schema, shop
from harness.target import Target

REVISIONS = ("2025-11-25", "2026-07-28")
TASKS = (
    "lifecycle",
    "capability-negotiation",
    "wire-fields",
    "request-state-removal",
    "request-headers",
    "dispatch-and-envelope",
)
_EVERY_KEYWORD = schema(
    name="string", phone="string", email="string", address={"$ref": "#/$defs/address"}
) | {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": schema(city="string") | {"$anchor": "addressDef"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["name"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
# The tools that the suite calls by name.
FIXTURES: dict[str, dict[str, Any]] = {
    "greet": {"parameters": schema(name="string")},
    "json_schema_2020_12_tool": {"parameters": _EVERY_KEYWORD, "method": "POST", "auth_level": 1},
    "slow_compute": {
        "path": "/orders/slow",
        "parameters": schema(seconds="number", label="string"),
        "slow": True,
    },
    "failing_job": {"path": "/orders/error", "slow": True},
}


SERVER = Path(__file__).parents[1] / "tests/harness/conformance_server.py"
TOOLS = "simple_text image_content audio_content embedded_resource multiple_content_types error_handling tool_with_progress"
PROMPTS = "simple_prompt prompt_with_arguments prompt_with_embedded_resource prompt_with_image"
# The probe's id makes up the names that the suite expects.
WRAPPED = OPEN_TO_SUPPORT | {
    "id": "test",
    "type": "mcp",
    "command": [sys.executable, "-I", str(SERVER)],
    "sandbox": {"read": [str(SERVER.parent), sys.prefix]},
    "shared": True,
    "allowed_tools": TOOLS.split(),
    "allowed_prompts": PROMPTS.split(),
    "allowed_resources": ["test://"],
    "actions": [{"name": name, "effect": "read"} for name in TOOLS.split()],
}


def add_key(proxy: Target, site: Installation, key: str) -> None:
    """The suite cannot send a key to a server."""

    def relay(request: Any) -> None:
        headers = dict(request.headers) | {"Authorization": f"Bearer {key}"}
        headers = {
            name: value.strip().replace(proxy.url[7:], site.url[7:]) for name, value in headers.items()
        }
        if request.command == "GET" or b"subscriptions/listen" in request.seen.body:
            return request.reply(405)  # this proxy cannot pass on a stream that has no end
        answer = http(site.url).request(
            request.command, request.path, content=request.seen.body, headers=headers
        )
        kept = {
            name: answer.headers[name]
            for name in ("Content-Type", "Mcp-Session-Id")
            if name in answer.headers
        }
        return request.reply(answer.status_code, answer.content, kept)

    proxy.routes |= dict.fromkeys(("GET", "POST", "DELETE"), relay)


def authorize(command: list[str], site: Installation) -> None:
    """Registers a client for the suite, and consents as the person whom it sends to a browser."""
    port = free_port()
    client = {"redirect_uris": [f"http://127.0.0.1:{port}/callback"], "token_endpoint_auth_method": "none"}
    client_id = http(site.url).post("/oauth/register", json=client).json()["client_id"]
    options = [
        "--url",
        site.url,
        "--resource",
        f"{site.url}/mcp",
        "--client-id",
        client_id,
        "--port",
        str(port),
    ]
    [(agent,)], browser = site.sql("SELECT id FROM accounts_agent"), site.person("sam").client
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as suite:
        for line in suite.stdout or ():
            if line.startswith(f"{site.url}/oauth/authorize"):
                form = {"agent": agent, "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
                browser.post(str(browser.get(line.strip()).url), data=form)


def report(results: Path) -> None:
    rows = list[list[object]]()
    for file in sorted(results.glob("**/checks.json")):
        checks = json.loads(file.read_text())
        counts = Counter(check["status"] for check in checks)
        failures = [f"{c['id']}: {c.get('errorMessage')}"[:200] for c in checks if c["status"] == "FAILURE"]
        rows.append(
            [file.parent.relative_to(results), counts["SUCCESS"], counts["FAILURE"], "; ".join(failures)]
        )
    table(["Scenario", "Checks passed", "Failed", "Why"], rows)


def run(program: str, site: Installation, target: Target, proxy: Target) -> None:
    def slowly(request: Any) -> None:
        target.closing.wait(min(float(request.seen.query["seconds"][0]), 3))
        request.reply(200, {"done": True})

    target.routes["GET /orders/slow"] = slowly
    target.answer("GET /orders/error", 400, {"error": "On purpose"})
    site.add_user("sam", "--group", "support")
    actions = [
        {"name": name, "description": name, "path": "/orders/tool"} | keys for name, keys in FIXTURES.items()
    ]
    site.apply(shop(target, *actions), WRAPPED)
    site.serve()
    results = site.folder / "conformance"
    runs = {revision: ["--suite", "all", "--spec-version", revision] for revision in REVISIONS}
    for name, options in (runs | {task: ["--scenario", f"tasks-{task}"] for task in TASKS}).items():
        # A person for each run, since asking for many tools that do not exist suspends the agent for them.
        add_key(proxy, site, site.agent(site.add_user(name, "--group", "support")).key)
        command = [program, "server", "--url", f"{proxy.url}/mcp", "-o", str(results / name), *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, timeout=600, check=False)
    authorize([program, "authorization", "-o", str(results / "authorization")], site)
    report(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Target() as target, Target() as proxy:
        site = Installation(Path(folder))
        try:
            run(sys.argv[1], site, target, proxy)
        finally:
            site.stop()
