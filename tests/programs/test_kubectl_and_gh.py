"""The manual's recipes, with the real programs."""

import base64
import json
import shutil

import pytest
from graphql import build_schema, graphql_sync

from harness.programs import TOOLS, Kubernetes, missing
from harness.shell import Shell, recipe, waiting

pytestmark = pytest.mark.system
HIDDEN = "zq81-hidden"


@pytest.fixture
def cluster():
    server = Kubernetes()
    yield server
    server.remove()


def test_kubectl(reach, cluster, tmp_path):
    shutil.copy(cluster.folder / "ca.pem", reach.folder / "cluster-ca.pem")
    reach.apply(
        recipe("program-recipes.md", base_url=cluster.url, auth={"type": "bearer", "token": cluster.token})
    )
    applied = {
        "kubectl.kubernetes.io/last-applied-configuration": json.dumps({"stringData": {"password": HIDDEN}})
    }
    for kind, body in {
        "secrets": {"metadata": {"name": "db", "annotations": applied}, "stringData": {"password": HIDDEN}},
        "configmaps": {"metadata": {"name": "colours"}, "data": {"sky": "azure"}},
        "pods": {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "web"}]}},
    }.items():
        cluster.api.post(f"/api/v1/namespaces/default/{kind}", json=body).raise_for_status()
    shell, fiona = (
        Shell(reach, tmp_path / "home", reach.agent().key, "kubectl", "curl"),
        reach.person("fiona"),
    )
    assert "azure" in shell.run("kubectl get configmaps; kubectl get configmap colours -o yaml")
    secrets = f"{cluster.url}/api/v1/namespaces/default/secrets"
    forms = ("application/vnd.kubernetes.protobuf", "application/json;as=Table;v=v1;g=meta.k8s.io")
    said = shell.run(
        "kubectl get secrets -o json; "
        + "".join(f"curl -fsS -H 'Accept: {form}' {secrets}; " for form in forms)
    )
    assert (
        said.count('"db"') == 3
        and HIDDEN not in said
        and base64.b64encode(HIDDEN.encode()).decode() not in said
    )
    for script, why in {
        "get secret db -o yaml": "kind: ",
        "get pods --watch": "'watch'",
        "exec web -- ls": "stream",
    }.items():
        status, said = shell.attempt(f"kubectl {script}")
        assert status and HIDDEN not in said and why in said, said
    deleting = shell.start("kubectl delete configmap colours")
    assert any("waits for approval" in line for line in deleting.stdout)
    call = waiting(fiona)
    assert "azure" in fiona.read(call["approval"]["url"])
    fiona.review(call)
    assert shell.finish(deleting)[0] == 0
    assert cluster.api.get("/api/v1/namespaces/default/configmaps/colours").status_code == 404


def github(target):
    """It checks each document against GitHub's published schema, and returns the mutations that it has run."""
    if not (path := TOOLS / "node_modules/@octokit/graphql-schema/schema.graphql").exists():
        missing("@octokit/graphql-schema")
    schema, ran = build_schema(path.read_text(), assume_valid=True), []
    owner, page = (
        {"__typename": "User", "id": "U1", "login": "shop"},
        {"hasNextPage": False, "endCursor": None},
    )
    pull = {
        "id": "PR1",
        "number": 1,
        "title": "Fix the cart",
        "state": "OPEN",
        "url": "http://github.localhost/shop/web/pull/1",
    }
    pull |= {
        "headRefName": "fix",
        "baseRefName": "main",
        "headRefOid": "a" * 40,
        "headRepositoryOwner": owner,
        "isDraft": False,
    }
    pull |= {
        "isCrossRepository": False,
        "createdAt": "2026-01-01T00:00:00Z",
        "mergeStateStatus": "CLEAN",
        "commits": {"nodes": []},
    }
    pull |= {"isInMergeQueue": False, "isMergeQueueEnabled": False}
    repository = {
        "id": "R1",
        "name": "web",
        "owner": owner,
        "hasIssuesEnabled": True,
        "hasWikiEnabled": False,
        "pullRequest": pull,
    }
    repository |= dict.fromkeys(("mergeCommitAllowed", "rebaseMergeAllowed", "squashMergeAllowed"), True)
    repository |= {"sshUrl": "unused", "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}
    repository["pullRequests"] = lambda _, **given: {
        "nodes": [pull] * ("headRefName" not in given),
        "totalCount": 1,
        "pageInfo": page,
    }

    def mutation(info, input):
        ran.append((info.field_name, input))
        return {"pullRequest": pull}

    def answer(request):
        root = {"repository": repository, "createPullRequest": mutation, "mergePullRequest": mutation}
        asked = request.seen.json
        request.reply(
            200, graphql_sync(schema, asked["query"], root, variable_values=asked.get("variables")).formatted
        )

    target.routes["POST"] = answer
    return ran


def test_gh(installation, target, tmp_path):
    """gh speaks plain HTTP to github.localhost. The stand-in is the gateway's outbound proxy, so no name is looked up."""
    ran, installation.variables["REACH_PROXY"] = github(target), target.url
    installation.add_user("sam", "--group", "support")
    installation.add_user("fiona", "--group", "finance")
    installation.write(
        recipe(
            "program-recipes.md",
            1,
            base_url="http://api.github.localhost",
            auth={"type": "bearer", "token": "zq-t0ken"},
        )
    )
    installation.serve()
    shell, fiona = (
        Shell(installation, tmp_path / "home", installation.agent().key, "gh"),
        installation.person("fiona"),
    )
    shell.variables |= {
        "GH_HOST": "github.localhost",
        "GH_REPO": "shop/web",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "GH_TELEMETRY": "false",
    }
    said = shell.run(
        "gh pr list; gh pr create --head new --base main --title New --body Text", "--only-probes"
    )
    assert "Fix the cart" in said and [name for name, _ in ran] == ["createPullRequest"]
    merging = shell.start("gh pr merge 1 --squash", "--only-probes")
    call = waiting(fiona, timeout=20)
    assert call["approval"]["summary"] == "Merge the pull request PR1" and len(ran) == 1
    fiona.review(call)
    assert shell.finish(merging)[0] == 0 and ran[1][1]["mergeMethod"] == "SQUASH"
    assert {request.headers["Authorization"] for request in target.received} == {"Bearer zq-t0ken"}
