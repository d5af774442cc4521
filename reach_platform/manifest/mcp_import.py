"""A manifest entry for an MCP server, from the tools that it lists."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from probes.naming import name_from
from reach_platform.gateway.monitoring.health import survey
from reach_platform.home import UserError
from reach_platform.manifest.files.yaml_writer import as_yaml
from reach_platform.manifest.validation.drafts import SchemaErrors, draft_probe

_SECONDS = 90  # npx and uvx may download the server first


def _entry(server: list[str], probe_id: str | None) -> dict[str, Any]:
    if re.match("https?://", server[0]):
        labels = [
            label
            for label in (urlsplit(server[0]).hostname or "").split(".")[:-1]
            if label not in ("mcp", "api")
        ]
        name, keys = next(filter(str.isalpha, labels), "server"), dict[str, Any](url=server[0])
        keys |= (
            {"auth": {"type": "bearer", "token": os.environ["MCP_TOKEN"]}}
            if os.environ.get("MCP_TOKEN")
            else {}
        )
    else:
        program = next((word for word in server if re.search("mcp|server", Path(word).name)), server[0])
        name = re.sub(r"^(mcp-|server-)+|[@.].*", "", Path(program).name) or "server"
        grants = {
            "read": [word for word in server[1:] if word.startswith("/") and Path(word).is_dir()],
            "ports": [443] * (Path(server[0]).name in ("npx", "uvx")),
        }
        keys = {"command": server, "sandbox": {key: value for key, value in grants.items() if value}}
    return {"id": probe_id or name_from(name), "type": "mcp"} | keys


def _suggestions(tool: dict[str, Any]) -> list[str]:
    hints = tool["hints"]
    if not hints.get("readOnlyHint"):
        return ["risk: [delete]  # its server says that it can delete or overwrite"] * bool(
            hints.get("destructiveHint")
        )
    outside = ["labels: [untrusted]  # unless outsiders cannot write what it returns"]
    return ["effect: read  # its server says so", *outside * (hints.get("openWorldHint") is not False)]


def import_server(server: list[str], *, probe_id: str | None, only: list[str], actor: str) -> str:
    """As YAML. A hint is a server's own claim, so it is a comment until a person takes it up."""
    entry = _entry(server, probe_id)
    try:
        found = survey(draft_probe(entry | {"allowed_tools": []}).row, timeout=_SECONDS, actor=actor)
    except SchemaErrors as error:
        raise UserError(f"{'.'.join(map(str, error.faults[0].path))}: {error.faults[0].message}") from None
    if found.error:
        raise UserError(found.error["message"])
    for name in set(only) - found.result.keys():
        raise UserError(f"The server has no tool named {name}.")
    tools = {name: tool for name, tool in found.result.items() if name in only or not only}
    entry |= {"auth": entry["auth"] | {"token": "${MCP_TOKEN}"}} if "auth" in entry else {}
    text = as_yaml({"probes": [entry | {"allowed_tools": list(tools)}]})
    indent = " " * text.splitlines()[1].index("id:")
    lines = ["actions:"] * bool(tools)
    for name, tool in tools.items():
        lines += [f"  - operation: {json.dumps(name)}", f"    name: {name_from(entry['id'] + '_' + name)}"]
        lines += [f"    # {line}" for line in _suggestions(tool)]
    return text + "".join(f"{indent}{line}\n" for line in lines)
