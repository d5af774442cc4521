"""Real programs against a real Gitea."""

import json
import re

import pytest
import yaml

from harness import scripted_models
from harness.clients import http
from harness.manual import blocks
from harness.programs import Gitea, eventually
from harness.shell import Shell, recipe, waiting
from harness.shop import OPEN_TO_SUPPORT

pytestmark = pytest.mark.system
COMMIT = "cd web; mkdir -p $(dirname {0}); echo {1} > {0}; git add -A; git commit -qm 'Write {1}'; "
NOW = "git -c http.extraHeader='Prefer: wait=0' "


@pytest.fixture
def gitea(reach):
    server = Gitea()
    server.token = server.token_of_new_user("shop")
    server.api = http(f"{server.url}/api/v1", headers={"Authorization": f"Bearer {server.token}"})
    repository = {"name": "web", "auto_init": True, "default_branch": "main", "private": True}
    eventually(lambda: server.api.post("/user/repos", json=repository).is_success)
    server.own_address = f"http://shop:{server.token}@127.0.0.1:{server.port}/shop/web.git"

    def filled(probe):
        return json.loads(
            json.dumps(probe).replace("${GIT_URL}", server.url).replace("${GIT_TOKEN}", server.token)
        )

    server.probes = [
        filled(recipe("probes/git.md", max_pack_size="5MB")),
        filled(recipe("program-recipes.md", 2)),
    ]
    reach.write_policy(*json.loads(*blocks("probes/git.md", "json"))["rules"])
    reach.apply(*server.probes)
    yield server
    server.remove()


@pytest.fixture
def shell(reach, gitea, tmp_path):
    shell = Shell(
        reach, tmp_path / "home", reach.agent(reach.new_user("--group", "support")).key, "git", "curl"
    )
    shell.head = lambda ref: shell.run(
        f"git ls-remote {gitea.own_address} {ref} 2>/dev/null", governed=False
    )[:40]
    return shell


def test_a_branch_goes_through_main_waits_force_is_denied_and_a_push_is_undone(reach, gitea, shell):
    fiona, began = reach.person("fiona"), shell.head("main")
    shell.run(
        f"git clone -q {gitea.url}/shop/web.git; "
        + COMMIT.format("a.txt", "one")
        + "git push -q origin HEAD:feature"
    )
    assert (
        "History is not rewritten"
        in shell.attempt("cd web; git commit -q --amend -m Other; git push -f origin HEAD:feature")[1]
    )
    pushing = shell.start(
        "cd web; git reset -q --hard origin/feature; cd ..; " + COMMIT.format("a.txt", "two") + "git push"
    )
    told, call = pushing.stdout.readline(), waiting(fiona)
    assert call["approval"]["url"] in told
    page = fiona.read(call["approval"]["url"])
    assert re.search(r"(?s)Write two.*new commit.*Write one.*the target has it already.*\+two", page)
    fiona.review(call)
    assert (
        shell.finish(pushing)[0] == 0 and shell.head("main") == shell.run("git -C web rev-parse HEAD").strip()
    )
    reach.person("admin").post(f"/admin/gateway/call/{call['id']}/do/undo/")
    fiona.review(waiting(fiona))
    eventually(lambda: shell.head("main") == began)
    assert gitea.token not in str(reach.events()) + reach.new_log


def test_rules_see_every_ref_and_path_whatever_the_pack_holds(reach, gitea, shell):
    key, fiona = shell.variables["REACH_KEY"], reach.person("fiona")
    own = f"git clone -q {gitea.own_address} own; mv own web; " + COMMIT.format(".github/ci.yml", "ci")
    shell.run(
        own
        + "git push -q origin main; cd ..; mv web own; "
        + f"cd {next(gitea.folder.rglob('web.git'))}; "  # Gitea takes a minute over a push of so many
        + "for n in $(seq 500); do echo create refs/tags/v$n HEAD; done | git update-ref --stdin",
        governed=False,
    )
    address = reach.url.replace("://", f"://me:{key}@") + "/via/code/shop/web.git"
    shell.run(
        f"git clone -q {address} full; git clone -q --depth 1 {address} web; cd web; git push -q origin HEAD:refs/heads/same",
        governed=False,
    )

    def held(script, decision="deny"):
        status, said = shell.attempt(script, governed=False)
        call = waiting(fiona, timeout=1)
        assert status and call["approval"]["url"] in said
        fiona.review(call, decision)
        return call, [(one["kind"], one["paths"]) for one in call["approval"]["params"]["updates"]]

    shell.run(
        "cd web; head -c 2000000 /dev/urandom > big; git add big; git commit -qm Big; git push -q origin HEAD:big",
        governed=False,
    )
    assert held(
        COMMIT.format(".github/é.yml", "x")
        + "git rm -q .github/é.yml; git commit -qm Gone; "
        + NOW
        + "push origin HEAD:big"
    )[1] == [("advance", [".github/é.yml"])]
    assert held(
        "cd full; git mv .github/ci.yml ci.yml; git commit -qm Move; " + NOW + "push origin HEAD:moved"
    )[1] == [("create", [".github/ci.yml", "ci.yml"])]
    assert held("cd full; " + NOW + "push origin :same")[1] == [("delete", [])]
    call, _ = held("cd full; git tag -a -m Release r1; " + NOW + "push origin r1", "approve")
    eventually(lambda: shell.head("refs/tags/r1"))
    for script, said in [
        ("git push origin HEAD:refs/for/main", "Only branches and tags"),
        (
            "head -c 6000000 /dev/urandom > b; git add b; git commit -qm B; git push origin HEAD:b",
            "at most 5MB",
        ),
        (
            "git reset -q --hard HEAD~; head -c 6000000 /dev/zero > b; git add b; git commit -qm B; git push origin HEAD:b",
            "Unpacked",
        ),
        (f"git ls-remote {address.replace('shop/web', 'other/web')}", "not allowed"),
    ]:
        assert said in shell.attempt(f"cd full; {script}", governed=False)[1]
    lie = {
        "ref": "refs/heads/same",
        "old": shell.head("same"),
        "new": shell.head("big"),
        "kind": "advance",
        "paths": [],
    }
    assert reach.agent().call("code_push", {"repository": "shop/web", "updates": [lie]}).http == 422

    shell.attempt("cd full; git reset -q --hard HEAD~; " + NOW + "push origin main", governed=False)
    call = waiting(fiona)
    shell.run("cd own; git commit -q --allow-empty -m Theirs; git push -q origin main", governed=False)
    theirs = shell.head("main")
    fiona.review(call)
    eventually(lambda: "Fetch, and push again" in str(reach.events_of(call)))
    assert shell.head("main") == theirs


def test_curl_httpx_and_fetch_with_its_openapi_document(reach, gitea, shell, tmp_path):
    (document := tmp_path / "gitea.json").write_bytes(gitea.api.get(f"{gitea.url}/swagger.v1.json").content)
    picked = [
        word
        for name in ("issueListIssues", "issueCreateIssue", "issueDelete")
        for word in ("--operation", name)
    ]
    imported = reach.run(
        "import", "openapi", str(document), "--id", "issues", "--base-url", f"{gitea.url}/api/v1", *picked
    )
    [probe] = yaml.safe_load(imported)["probes"]
    create = next(action for action in probe["actions"] if action["name"] == "issues_issueCreateIssue")
    undo = {
        "action": "issues_issueDelete",
        "params": {"owner": "params.owner", "repo": "params.repo", "index": "result.number"},
    }
    create |= {"auto_when": "params.title != 'held'", "undo": undo}
    reach.apply(*gitea.probes, probe | OPEN_TO_SUPPORT | {"auth": {"type": "bearer", "token": gitea.token}})
    issues, key, fiona = (
        f"{reach.url}/via/issues/repos/shop/web/issues",
        shell.variables["REACH_KEY"],
        reach.person("fiona"),
    )
    shell.run(
        f"""for n in 1 2 3; do curl -fsS {gitea.url}/api/v1/repos/shop/web/issues --json '{{"title": "'$n'"}}'; done"""
    )
    headers = f"{{Authorization: 'token {key}', 'Content-Type': 'application/json'}}"
    fetch = (
        f"fetch('{issues}', {{method: 'POST', body: JSON.stringify({{title: 'held'}}), headers: {headers}}})"
    )
    held = shell.start(f'node -e "{fetch}.then(answer => console.log(answer.status))"', governed=False)
    fiona.review(call := waiting(fiona))
    assert shell.finish(held) == (0, "201\n")
    client, titles, page = http("", headers={"Authorization": f"Bearer {key}"}), [], f"{issues}?limit=3"
    while page:
        answer = client.get(page)
        titles += [issue["title"] for issue in answer.json()]
        page = answer.links.get("next", {}).get("url")
    assert sorted(titles) == ["1", "2", "3", "held"]
    client.post(f"{reach.url}/api/v1/calls/{call['id']}/undo", json={})
    fiona.review(waiting(fiona))
    eventually(lambda: len(client.get(issues).json()) == 3)


def test_a_coding_agent_pushes_opens_a_pull_request_and_waits_to_merge(reach, gitea, shell, target):
    pulls = f"{gitea.url}/api/v1/repos/shop/web/pulls"
    script = [
        f"env; git clone {gitea.url}/shop/web.git; "
        + COMMIT.format("a.txt", "one")
        + "git push origin HEAD:fix",
        f"""curl -sS {pulls} --json '{{"head": "fix", "base": "main", "title": "Fix"}}'""",
        f"""curl -sS {pulls}/1/merge --json '{{"Do": "merge"}}'""",
    ]
    calls = [*(("Bash", {"command": command}) for command in script), None]
    target.routes["POST"] = lambda request: scripted_models.anthropic(request, calls.__getitem__)
    shell.variables = Shell(reach, shell.home, shell.variables["REACH_KEY"], "git", "claude").variables
    shell.variables |= {
        "ANTHROPIC_BASE_URL": target.url,
        "ANTHROPIC_API_KEY": "unused",
        "GITEA_TOKEN": gitea.token,
    }
    shell.variables |= dict.fromkeys(
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"), "1"
    )
    agent = shell.start("claude -p 'Fix it.' --allowedTools Bash", "--only-probes", "--allow", "127.0.0.1")
    call = waiting(reach.person("fiona"), timeout=90)
    assert call["approval"]["action"] == "forge_merge"
    eventually(lambda: gitea.api.get(f"{pulls}/1").json()["mergeable"])
    reach.person("fiona").review(call)
    assert shell.finish(agent)[0] == 0 and gitea.api.get(f"{pulls}/1").json()["merged"]
    transcript = b"".join(request.body for request in target.received)
    files = b"".join(path.read_bytes() for path in shell.home.rglob("*") if path.is_file())
    assert b"HTTPS_PROXY" in transcript
    assert not any(
        secret.encode() in transcript + files for secret in (gitea.token, shell.variables["REACH_KEY"])
    )
