"""The manual's ways in, run in a shell from the text of their pages."""

import json
import re

import pytest

from harness.clients import Agent, Person, http
from harness.manual import blocks
from harness.programs import Gitea, eventually
from harness.shell import Shell, waiting


class Newcomer:
    """Follows a page up to `reach serve`."""

    def __init__(self, site, tmp_path, page, *programs, replacing=()):
        self.site, self._replacing = site, {"http://127.0.0.1:8000": site.url, **dict(replacing)}
        self.shell = Shell(site, tmp_path / "home", "", *programs)
        start, set_up, self._use = (self._local(text) for text in blocks(page, "sh"))
        del site.variables["REACH_HOME"]
        site.variables["PATH"] = self.shell.variables["PATH"]
        self.shell.variables |= site.variables
        # CI has installed that package already.
        self.shell.run(re.sub(r"^npm install.*", "", start, flags=re.M), governed=False)
        site.folder = self.shell.home / start.split()[2]
        (site.folder / ".env").write_text(self._local("".join(blocks(page, "ini"))))
        (site.folder / "reach.yaml").write_text(*blocks(page, "yaml"))
        said = self.shell.run(f"cd {site.folder}\n{set_up}", governed=False)
        site.serve()
        self.shell.variables["KEY"] = key = re.search(r"reach_pk_[\w-]{20,}", said)[0]
        self.agent, self.me = (
            Agent(site.url, key),
            Person(site.url, "me", re.search(r"this once: (\S+)", said)[1]),
        )

    def _local(self, text):
        for named, own in self._replacing.items():
            text = text.replace(named, own)
        return text

    def use(self):
        return self.shell.start(self._use, governed=False)

    def confirm(self):
        self.me.review(call := waiting(self.me))
        return self.agent.wait(call)["status"]


def test_an_mcp_server(installation, tmp_path):
    new = Newcomer(installation, tmp_path, "first-mcp-server.md", "mcp-server-filesystem", "claude", "node")
    new.shell.variables |= dict.fromkeys(
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"), "1"
    )
    assert (
        new.shell.finish(new.use())[0] == 0
        and f"{installation.url}/mcp" in (new.shell.home / ".claude.json").read_text()
    )
    read = new.agent.rpc("tools/call", {"name": "read_note", "arguments": {"path": "plan.txt"}})
    assert read.json()["result"]["content"][0]["text"] == "Ship on Friday.\n"
    new.agent.call("write_note", {"path": "plan.txt", "content": "Ship on Monday."})
    assert (
        new.confirm() == "succeeded"
        and (installation.folder / "notes/plan.txt").read_text() == "Ship on Monday."
    )


def test_a_database(installation, tmp_path):
    new = Newcomer(installation, tmp_path, "first-database.md", "curl")
    rows, change = map(json.loads, new.shell.finish(new.use())[1].splitlines())
    assert [row["name"] for row in rows["result"]["rows"]] == ["Acme", "Bolt"] and "555" not in str(
        rows["result"]
    )
    assert new.confirm() == "succeeded" and new.agent.wait(change)["undoable"]


@pytest.fixture
def gitea():
    yield (server := Gitea())
    server.remove()


def test_a_coding_agent(installation, tmp_path, gitea):
    token = gitea.token_of_new_user("shop")
    api = http(f"{gitea.url}/api/v1", headers={"Authorization": f"Bearer {token}"})
    repository = {"name": "web", "auto_init": True, "default_branch": "main", "private": True}
    eventually(lambda: api.post("/user/repos", json=repository).is_success)
    own = {"https://git.example.com": gitea.url, "the-token": token}
    new = Newcomer(installation, tmp_path, "first-coding-agent.md", "git", replacing=own)
    pushing = new.use()
    assert new.confirm() == "succeeded" and new.shell.finish(pushing)[0] == 0
    assert all(
        api.get("/repos/shop/web/raw/hello.txt", params={"ref": ref}).is_success for ref in ("hello", "main")
    )
