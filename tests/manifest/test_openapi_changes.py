"""A changed OpenAPI document reaches the actions at every door, and what a person edited stays."""

import json

import pytest
import yaml

from harness.shop import OPEN_TO_SUPPORT

IMPORT = "/admin/probes/probe/import/"


def document(**operations):
    paths = {}
    for name, (path, *queries) in operations.items():
        parameters = [{"name": query, "in": "query", "schema": {"type": "string"}} for query in queries]
        paths[path] = {"get": {"operationId": name, "summary": f"Reads {path}", "parameters": parameters}}
    return json.dumps({"openapi": "3.0.3", "paths": paths})


BEFORE = document(moved=["/v1/a"], grown=["/b", "x"], gone=["/c"])
AFTER = document(moved=["/v2/a"], grown=["/b", "x", "y"], fresh=["/d"])


def through_the_import_page(reach, target, tmp_path):
    admin = reach.person("admin")
    assert f"{IMPORT}?probe=api" in admin.read(reach.page_of("probe", "api"))
    return admin.upload(IMPORT, "api.json", AFTER, probe_id="api", base_url=target.url)


def through_the_wizard(reach, target, tmp_path):
    admin, page = reach.person("admin"), reach.page_of("probe", "api").replace("change/", "pick/")
    listed = admin.upload(page, "api.json", AFTER, upload="1")
    assert "api_gone" in reach.agent().tools()
    admin.post(page, save="1", follow="on")
    return listed


def through_a_download(reach, target, tmp_path):
    page = reach.page_of("probe", "api").replace("change/", "yaml/?download")
    (path := tmp_path / "api.yaml").write_text(reach.person("admin").get(page).text)
    (source := tmp_path / "api.json").write_text(AFTER)
    done = reach.attempt("import", "openapi", str(source), "--update", str(path))
    reach.run("apply", str(path))
    return done.stdout + done.stderr


@pytest.mark.parametrize("update", [through_the_import_page, through_the_wizard, through_a_download])
def test_changes_are_listed_and_taken(reach, target, tmp_path, update):
    admin = reach.person("admin")
    admin.upload(IMPORT, "api.json", BEFORE, probe_id="api", base_url=target.url)
    page = reach.page_of("probe", "api").replace("change/", "yaml/?download")
    [probe] = yaml.safe_load(admin.get(page).text)["probes"]
    (granted := tmp_path / "granted.json").write_text(json.dumps({"probes": [probe | OPEN_TO_SUPPORT]}))
    reach.run("apply", str(granted))
    reach.apply("api")
    admin.save(reach.page_of("action", "api_moved"), description="Ours")

    listed = update(reach, target, tmp_path)
    assert all(text in listed for text in ("path: /v1/a → /v2/a", "+ parameters.y", "api_gone", "api_fresh"))
    agent = reach.agent()
    tools = agent.tools()
    assert list(tools) == ["api_grown", "api_moved"]
    assert (tools["api_moved"]["title"], tools["api_moved"]["description"][:4]) == ("Reads /v2/a", "Ours")
    agent.result("api_moved")
    agent.result("api_grown", {"y": "1"})
    assert [request.target for request in target.received[-2:]] == ["/v2/a", "/b?y=1"]


def test_applying_a_manifest_again_does_not_take_back_an_import(reach, target, tmp_path):
    (source := tmp_path / "api.json").write_text(BEFORE)
    printed = reach.run("import", "openapi", str(source), "--id", "api", "--base-url", target.url)
    probe = yaml.safe_load(printed)["probes"][0] | OPEN_TO_SUPPORT
    reach.apply(probe)
    admin = reach.person("admin")
    assert "give its base URL" in admin.upload(
        IMPORT, "a.json", AFTER, probe_id="api", base_url=target.url + "/x"
    )
    admin.upload(IMPORT, "a.json", AFTER, probe_id="api", base_url=target.url)
    reach.apply(probe)
    tools = reach.agent().tools()
    assert (list(tools), tools["api_moved"]["title"]) == (["api_grown", "api_moved"], "Reads /v2/a")
    admin.upload(IMPORT, "a.json", BEFORE, probe_id="api", base_url=target.url)
    assert "api_gone" in reach.agent().tools()
