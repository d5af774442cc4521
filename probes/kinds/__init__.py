"""The built-in probe types. Nothing below this package imports Django, since it runs in the sandbox."""

from functools import cache
from pkgutil import resolve_name

from probes.kinds.base import Kind

# Imported on first use, so that a process pays only for the drivers it needs.
KINDS = {
    "http": "probes.kinds.http.probe:HttpProbe",
    "git": "probes.kinds.git.probe:GitProbe",
    "database": "probes.kinds.database.probe:DatabaseProbe",
    "filesystem": "probes.kinds.filesystem.probe:FilesystemProbe",
    "message": "probes.kinds.message.probe:MessageProbe",
    "browser": "probes.kinds.browser.probe:BrowserProbe",
    "mcp": "probes.kinds.mcp.probe:McpProbe",
    "custom": "probes.kinds.custom:CustomProbe",
}


@cache
def kind_named(name: str) -> type[Kind]:
    kind: type[Kind] = resolve_name(KINDS[name])
    return kind
