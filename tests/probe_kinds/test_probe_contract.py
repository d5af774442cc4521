"""What every kind of probe must do. A new kind adds one entry to `sample`."""

import sqlite3
from contextlib import closing
from importlib.resources import files

import pytest

from harness.shop import OPEN_TO_SUPPORT
from harness.wrapped import stdio_command
from probes.kinds import KINDS

pytestmark = pytest.mark.system


@pytest.fixture(params=KINDS)
def sample(request, reach, target, tmp_path):
    """A probe's keys, one of its default actions, and parameters for that."""
    kind = request.param
    if kind == "database":
        with closing(sqlite3.connect(tmp_path / "a.db")) as database:
            database.execute("CREATE TABLE a (b)")
    if kind == "browser":
        request.getfixturevalue("chromium")
    target.answer("POST", 200, {"code": 0, "tenant_access_token": "t-token"})
    advertised = b"001e# service=git-upload-pack\n00000000"
    target.answer(
        "GET /a/b.git/info/refs",
        200,
        advertised,
        {"Content-Type": "application/x-git-upload-pack-advertisement"},
    )
    example = files("reach_platform") / "cli/skeleton/probes/custom_probe.py.txt"
    reach.write_code("own.py", example.read_text().replace("calendar", "it" if kind == "custom" else "x"))
    keys, action, params = {
        "http": ({"base_url": target.url, "allowed_paths": ["/a"]}, "it_get", {"path": "/a"}),
        "git": ({"base_url": target.url, "repositories": ["a/b"]}, "it_fetch", {"repository": "a/b"}),
        "database": ({"target": f"sqlite:///{tmp_path}/a.db"}, "it_tables", {}),
        "filesystem": ({"root": str(tmp_path)}, "it_list", {}),
        "message": (
            {
                "channel": "feishu",
                "app_id": "a",
                "app_secret": "secret",
                "api_url": target.url,
                "recipients": ["user:fiona"],
            },
            "it_send",
            {"text": "hello", "to": "fiona"},
        ),
        "browser": ({"entry_url": target.url}, "it_read", {}),
        "mcp": (
            {
                "command": stdio_command(tmp_path),
                "allowed_tools": ["echo"],
                "sandbox": {"write": [str(tmp_path)]},
            },
            "it_echo",
            {"text": "hi"},
        ),
        "custom": ({}, "next_working_day", {"day": "2026-12-25"}),
    }[kind]
    return {"id": "it", "type": kind, **OPEN_TO_SUPPORT, **keys}, action, params


def test_check_describe_invoke_and_revoke(reach, sample):
    entry, action, params = sample
    reach.apply(entry | {"auth_level": 1})
    agent, admin = reach.agent(), reach.person("admin")
    assert "Status: ok" in reach.run("test", "it")
    assert "Answers within" in agent.tools()[action]["description"]
    call = agent.call(action, params)
    assert call["status"] == "succeeded", call
    assert reach.events_of(call)[0]["body"]["target"]
    assert agent.call(action, params | {"undeclared": 1}).http == 422
    assert reach.agent("otto").call(action, params).http == 403

    changes = sum(event["kind"] == "config.changed" for event in reach.events())
    admin.save(reach.page_of("probe", "it"))
    admin.save(reach.page_of("action", action))
    assert sum(event["kind"] == "config.changed" for event in reach.events()) == changes

    (exported := reach.folder / "exported.yaml").write_text(reach.run("export", "bot"))
    assert "No changes" in reach.run("apply", "--check", str(exported))

    reach.apply(entry | {"auth_level": 3})
    assert "approval" in agent.tools()[action]["description"]
    waiting = agent.call(action, params | ({"text": "again"} if "text" in params else {}))
    reach.run("revoke", "it")
    reach.apply(entry)
    assert (agent.status(waiting), agent.tools(), agent.call(action, params).http) == ("cancelled", {}, 404)
    admin.post(f"{reach.page_of('probe', 'it')}../do/restore/")
    assert action in agent.tools()
