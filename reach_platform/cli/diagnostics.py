"""What `reach doctor` looks at. It contacts no target, but it fetches the embedding model."""

import ast
import asyncio
import os
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from probes.chromium import HOW_TO_INSTALL, find_chromium
from reach_platform.cli.boot import boot
from reach_platform.home import Home, UserError


@dataclass(frozen=True)
class Finding:
    state: Literal["ok", "warn", "FAIL"]
    detail: str


def _python(home: Home) -> Finding:
    return Finding("ok", platform.python_version())  # an older one cannot install the package


def _database(home: Home) -> Finding:
    from django.db import connection

    boot()
    version = ".".join(map(str, connection.get_database_version()))
    return Finding("ok", f"{connection.display_name} {version}, {connection.settings_dict['NAME']}")


def _manifest(home: Home) -> Finding:
    from reach_platform.manifest.files.policy_files import read_policies
    from reach_platform.manifest.files.reader import read_manifest
    from reach_platform.manifest.files.unread import unread_files

    read_policies(home)
    manifest = read_manifest(home.manifest, home) if home.manifest.exists() else None
    if unread := unread_files(home):
        return Finding("warn", "\n".join(unread))
    if manifest is None:
        return Finding("warn", f"There is no {home.manifest}; only the admin configures this gateway.")
    return Finding("ok", f"{len(manifest.probes)} probe(s), {len(manifest.actions)} action(s)")


def _configuration(home: Home) -> Finding:
    from probes.models import Probe
    from reach_platform.gateway.monitoring.health import protection_warnings
    from reach_platform.manifest.validation.advice import configuration_warnings

    probes = list(Probe.objects.filter(state=Probe.State.ACTIVE))
    warnings = [*configuration_warnings(probes), *protection_warnings(probes, actor="reach doctor")]
    return Finding("warn", "\n".join(warnings)) if warnings else Finding("ok", "its parts fit together")


def _exposure(home: Home) -> Finding:
    from probes.models import Probe
    from reach_platform.gateway.models import ProbeHealth

    scored = ProbeHealth.objects.filter(probe__state=Probe.State.ACTIVE, probe__exposure=Probe.Exposure.AUTO)
    lines = [
        f"{low.probe} is {low.exposure_by_score}, since its score is {low.score}. `reach scan` says how to raise it."
        for low in scored.exclude(exposure_by_score=Probe.Exposure.OPEN).select_related("probe")
    ]
    return Finding("warn", "\n".join(lines)) if lines else Finding("ok", "no score holds a probe back")


def _undo(home: Home) -> Finding:
    from reach_platform.manifest.validation.dependencies import live_actions

    lines = [
        f"An undo of {action} waits for its asker's confirmation, since later changes cannot be seen. "
        "To check for them, give the action `snapshot: {action: A_READ, params: {...}}`."
        for action in live_actions().order_by("name")
        if action.undo and not action.has_snapshot
    ]
    return Finding("warn", "\n".join(lines)) if lines else Finding("ok", "every undo notices later changes")


def _sources(home: Home) -> Finding:
    from reach_platform.manifest.validation.source_advice import unchecked_writes

    if lines := list(unchecked_writes()):
        return Finding("warn", "\n".join(lines))
    return Finding("ok", "after untrusted text, every write has a value checked or waits for a person")


def _probe_folder(home: Home) -> Finding:
    if not home.probes.exists():
        return Finding("ok", "there is none; only probes written in Python need it")
    files = [path for path in home.probes.iterdir() if path.suffix == ".py"]
    for path in files:
        try:
            ast.parse(path.read_bytes())
        except SyntaxError as error:
            return Finding("FAIL", f"probes/{path.name}:{error.lineno}: {error.msg}")
    return Finding("ok", f"{len(files)} file(s) in {home.probes}")


def _log_folder(home: Home) -> Finding:
    folder = home.logs if os.path.lexists(home.logs) else home.root
    tempfile.TemporaryFile(dir=folder).close()
    return Finding("ok", f"{home.logs} is writable")


def _broker(home: Home) -> Finding:
    from django.conf import settings

    from reach_platform.celery import app

    if not settings.REACH_BROKER_URL:
        return Finding("ok", "embedded; `reach serve` runs its own worker")
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            return Finding("ok", connection.as_uri())
    except Exception as error:  # each transport has errors of its own, whose text may hold the URL
        return Finding("FAIL", f"REACH_BROKER_URL cannot be reached ({type(error).__name__}).")


def _browser(home: Home) -> Finding:
    if (path := find_chromium(home.variables().get("REACH_CHROMIUM"))) is None:
        return Finding("warn", f"Only browser probes need one. {HOW_TO_INSTALL}")
    from playwright.async_api import Error, async_playwright

    from probes.kinds.browser.tabs import launch

    async def has_sandbox() -> bool:
        async with async_playwright() as playwright:
            return (await launch(playwright, path))[1]

    try:
        if os.geteuid() and asyncio.run(has_sandbox()):
            return Finding("ok", f"{path}, with its own sandbox")
    except Error:
        return Finding("warn", f"{path} does not start.")
    return Finding(
        "warn",
        f"{path} runs without its own sandbox, which needs a user other than root, and user namespaces.",
    )


def confinement_finding(landlock: int, mounts: bool) -> Finding:
    """What this version of Landlock can enforce."""
    if not landlock:
        why = (
            "REACH_SANDBOX is off" if os.environ["REACH_SANDBOX"] == "off" else "this system has no Landlock"
        )
        return Finding(
            "warn", f"None, since {why}. Probe code and stdio MCP servers can read the gateway's keys."
        )
    lines = [
        f"Landlock {landlock}: probe code and stdio MCP servers read only the system's programs, "
        "their own code and `sandbox.read`.",
        "They write only where granted."
        if landlock >= 3
        else "They can truncate, and so empty, any file that the server's user may write. Linux 6.2 refuses that.",
        "They connect only to granted TCP ports."
        if landlock >= 4
        else "They may connect to any port. Linux 6.7 refuses that.",
        "They connect only to Unix sockets under `sandbox.write`."
        if landlock >= 9
        else "They may connect to any Unix socket, so give PostgreSQL a password. Landlock 9 refuses that.",
    ]
    if not mounts:
        lines.append(
            "Without user namespaces, they have no /dev/shm, and cannot make files directly in the project folder."
        )
    return Finding("ok" if landlock >= 9 else "warn", "\n".join(lines))


def _confinement(home: Home) -> Finding:
    from probes.sandbox import confinement

    return confinement_finding(**confinement.in_force())


def _search(home: Home) -> Finding:
    from reach_platform.intents.embedding import PATIENCE, loader
    from reach_platform.intents.endpoint import ModelError

    if (embedder := loader.get(4 * PATIENCE)) is None:
        return Finding("warn", f"Search is lexical only: {loader.fault}.")
    try:
        return Finding("ok", f"lexical, and {embedder.name} ({embedder(['a test']).shape[1]} dimensions)")
    except ModelError as error:
        return Finding("warn", f"Search is lexical only: the embedding model {error}.")


def _intents(home: Home) -> Finding:
    from django.conf import settings

    if settings.REACH_LLM_URL and not settings.REACH_LLM_MODEL:
        return Finding("FAIL", "REACH_LLM_URL needs REACH_LLM_MODEL.")
    return Finding(
        "ok",
        settings.REACH_LLM_MODEL if settings.REACH_LLM_URL else "no model; only intents need one",
    )


_CHECKS: dict[str, Callable[[Home], Finding]] = {
    "Python": _python,
    "Database": _database,
    "Manifest": _manifest,
    "Configuration": _configuration,
    "Exposure": _exposure,
    "Undo": _undo,
    "Sources": _sources,
    "Probe folder": _probe_folder,
    "Log folder": _log_folder,
    "Broker": _broker,
    "Confinement": _confinement,
    "Browser": _browser,
    "Search": _search,
    "Intents": _intents,
}
_NEED_THE_DATABASE = (
    _manifest,
    _configuration,
    _exposure,
    _undo,
    _sources,
    _broker,
    _confinement,
    _search,
    _intents,
)


def run_diagnostics() -> dict[str, Finding]:
    from django.db import DatabaseError

    home, findings = Home.current(), dict[str, Finding]()
    for name, check in _CHECKS.items():
        try:
            if check in _NEED_THE_DATABASE and findings["Database"].state == "FAIL":
                findings[name] = Finding("warn", "Not checked until the database is right.")
            else:
                findings[name] = check(home)
        except (UserError, DatabaseError, OSError) as error:
            findings[name] = Finding("FAIL", str(error).strip())
    return findings
