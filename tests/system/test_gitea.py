"""From `reach init` to a merged pull request on a real Gitea, through its own OpenAPI document."""

import base64
import random

import pytest
import yaml

from agent_reach import Client, binary
from harness.clients import http
from harness.programs import Gitea, eventually

REPO, GUIDE = {"owner": "ada", "repo": "site"}, "# 指南\n"
ATTACHMENT = random.Random(1).randbytes(50_000)
OPERATIONS = [
    "issueListIssues",
    "repoGetRawFile",
    "repoGetBranch",
    "repoGetPullRequest",
    "repoMergePullRequest",
    "issueCreateIssueAttachment",
]


@pytest.fixture
def gitea():
    server = Gitea()
    server.token = server.token_of_new_user("ada")
    server.api = http(f"{server.url}/api/v1", headers={"Authorization": f"Bearer {server.token}"})
    steps = [("/user/repos", {"name": "site", "auto_init": True, "default_branch": "main", "private": True})]
    steps += [("/repos/ada/site/issues", {"title": f"Issue {n}"}) for n in range(5)]
    steps += [
        (
            "/repos/ada/site/contents/docs/guide.md",
            {"content": base64.b64encode(GUIDE.encode()).decode(), "new_branch": "feat/one"},
        ),
        ("/repos/ada/site/pulls", {"head": "feat/one", "base": "main", "title": "Add the guide"}),
    ]
    for path, body in steps:
        eventually(lambda path=path, body=body: server.api.post(path, json=body).is_success)
    yield server
    server.remove()


def manifest_for(installation, gitea):
    (installation.folder / "gitea.json").write_bytes(gitea.api.get(f"{gitea.url}/swagger.v1.json").content)
    picked = [word for name in OPERATIONS for word in ("--operation", name)]
    done = installation.attempt(
        "import", "openapi", "gitea.json", "--id", "git", "--base-url", f"{gitea.url}/api/v1", *picked
    )
    assert "git_repoGetRawFile (filepath)" in done.stderr and "git_repoGetBranch (branch)" in done.stderr
    [probe] = yaml.safe_load(done.stdout)["probes"]
    actions = {action["name"].removeprefix("git_"): action for action in probe["actions"]}
    actions["repoGetRawFile"]["slashes"] = {"filepath": "keep"}
    actions["repoGetBranch"]["slashes"] = {"branch": "encode"}
    actions["issueCreateIssueAttachment"]["auth_level"] = 1
    same = {name: name for name in ("owner", "repo", "index")}
    actions["repoMergePullRequest"]["snapshot"] = {"action": "git_repoGetPullRequest", "params": same}
    actions["repoMergePullRequest"]["ignore_changes"] = ["updated_at", "repo"]
    access = {
        "auth": {"type": "bearer", "token": "${GITEA_TOKEN}"},
        "allow": ["group:support"],
        "rate_limit": "50/s",
    }
    probe |= access | {"approvers": ["group:leads"], "response_headers": ["Link", "X-Total-Count"]}
    # Gitea serves an attachment outside its API.
    download = {
        "name": "download",
        "path": "/attachments/{uuid}",
        "parameters": {"properties": {"uuid": {"type": "string"}}, "required": ["uuid"]},
    }
    files = {"id": "git_files", "type": "http", "base_url": gitea.url, "actions": [download], **access}
    return yaml.safe_load((installation.folder / "reach.yaml").read_text()) | {"probes": [probe, files]}


def test_an_agent_pages_reads_downloads_and_merges(installation, gitea):
    installation.run("init", ".")
    (installation.folder / ".env").write_text(f"GITEA_TOKEN={gitea.token}\n")
    (installation.folder / "reach.yaml").write_text(yaml.safe_dump(manifest_for(installation, gitea)))
    installation.add_user("sam", "--group", "support")
    installation.add_user("lee", "--group", "leads")
    installation.serve()
    agent, numbers = Client(installation.url, installation.agent(agent="project").key), []

    for page in range(1, 9):
        call = agent.call(
            "git_issueListIssues", REPO | {"type": "issues", "limit": 2, "page": page, "labels": None}
        )
        numbers += [issue["number"] for issue in call.result]
        if 'rel="next"' not in call.headers["Link"]:
            break
    assert (sorted(numbers), page, call.headers["X-Total-Count"]) == ([1, 2, 3, 4, 5], 3, "5")

    assert agent.call("git_repoGetBranch", REPO | {"branch": "feat/one"}).result["name"] == "feat/one"
    guide = REPO | {"filepath": "docs/guide.md"}
    assert agent.call("git_repoGetRawFile", guide | {"ref": "feat/one"}).result == GUIDE

    file = binary.encode(ATTACHMENT) | {"filename": "dump.bin"}
    uploaded = agent.call("git_issueCreateIssueAttachment", REPO | {"index": 1, "attachment": file}).result
    assert binary.decode(agent.call("download", {"uuid": uploaded["uuid"]}).result) == ATTACHMENT

    eventually(lambda: gitea.api.get("/repos/ada/site/pulls/6").json()["mergeable"])
    merge = agent.call("git_repoMergePullRequest", REPO | {"index": 6, "Do": "merge"})
    assert agent.call("git_repoGetRawFile", guide | {"ref": "main"}).error["details"]["status"] == 404
    installation.person("lee").review(merge.json)
    assert agent.wait(merge.id, 60).status == "succeeded"
    assert agent.call("git_repoGetRawFile", guide | {"ref": "main"}).result == GUIDE
    assert "changed merged: false → true" in installation.run("trace", "--request-id", merge.id)
    assert gitea.token not in installation.run("audit", "export")
