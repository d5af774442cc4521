import json
import re
from email import message_from_bytes

import pytest
import yaml
from ruamel.yaml import YAML

from agent_reach import binary
from harness.shop import OPEN_TO_SUPPORT, TOKEN, shop

TEXT, NUMBERS = {"type": "string"}, {"type": "array", "items": {"type": "integer"}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def body(schema, kind="application/json", **media):
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema, **media}}}}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def document(paths, **schemas):
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}


@pytest.fixture
def imported(reach, target, tmp_path):
    def run(described, *options, **settings):
        (source := tmp_path / "api.json").write_text(json.dumps(described))
        done = reach.attempt(
            "import", "openapi", str(source), "--id", "api", "--base-url", target.url, *options
        )
        assert done.returncode == 0, done.stderr
        keys = "".join(
            f"    {key}: {json.dumps(value)}\n" for key, value in (OPEN_TO_SUPPORT | settings).items()
        )
        (manifest := tmp_path / "m.yaml").write_text(f"agent: {{id: bot}}\n{done.stdout}{keys}")
        reach.run("apply", str(manifest))
        return reach.agent(), done.stderr

    return run


def test_every_location_and_style_is_sent_as_described(imported, target):
    parameters = [
        {"name": "id", "in": "query", "schema": TEXT},
        {"name": "id", "in": "header", "schema": NUMBERS},
        {"name": "Authorization", "in": "header", "required": True, "schema": TEXT},
        {"name": "each", "in": "query", "schema": NUMBERS},
        {"name": "csv", "in": "query", "explode": False, "schema": NUMBERS},
        {"name": "pipes", "in": "query", "style": "pipeDelimited", "schema": NUMBERS},
        {"name": "where", "in": "query", "style": "deepObject", "schema": {"type": "object"}},
        {"name": "page", "in": "query", "schema": {"type": "object"}},
    ]
    base = fields("id", "made", id=TEXT, made=TEXT | {"readOnly": True})
    more = fields(
        note=TEXT | {"nullable": True, "enum": ["a"]}, size={"minimum": 0, "exclusiveMinimum": True}
    )
    item = {"parameters": [{"name": "id", "in": "path", "schema": NUMBERS}]}
    item["put"] = {"operationId": "save", "parameters": parameters, **body({"allOf": [ref("Base"), more]})}
    agent, _ = imported(document({"/a/{id}": item}, Base=base), auth_level=1)
    given = {"id": [1, 2], "query_id": "q", "header_id": [3, 4], "body_id": "b", "note": None}
    given |= dict.fromkeys(("each", "csv", "pipes"), (5, 6)) | {"where": {"x": {"gt": 1}}, "page": {"n": 2}}
    assert agent.call("api_save", given | {"size": 0}).http == 422
    assert agent.call("api_save", given | {"page": {"id": "twice"}}).http == 422
    agent.result("api_save", given)
    [sent] = target.received
    assert (sent.method, sent.path, sent.headers["id"], sent.json) == (
        "PUT",
        "/a/1,2",
        "3,4",
        {"id": "b", "note": None},
    )
    assert sent.query == {
        "id": ["q"],
        "each": ["5", "6"],
        "csv": ["5,6"],
        "pipes": ["5|6"],
        "where[x][gt]": ["1"],
        "n": ["2"],
    }


@pytest.mark.parametrize(
    ("described", "params", "kind", "content"),
    [
        (body(NUMBERS), {"body": [1]}, "application/json", b"[1]"),
        (
            body({"oneOf": [fields(a=TEXT), fields(b=TEXT)]}),
            {"body": {"a": "x"}},
            "application/json",
            b'{"a":"x"}',
        ),
        (body(fields(a=TEXT), "application/merge-patch+json"), {"a": "x"}, "merge-patch", b'{"a":"x"}'),
        (
            body(fields(a=NUMBERS), "application/x-www-form-urlencoded"),
            {"a": [1, 2]},
            "urlencoded",
            b"a=1&a=2",
        ),
        (
            body(fields(a=TEXT, f={"format": "binary"}), "multipart/form-data"),
            {"a": "x"},
            "boundary=",
            b'name="a"\r\n\r\nx',
        ),
        ({}, {}, "", b""),
    ],
)
def test_bodies(imported, target, described, params, kind, content):
    agent, _ = imported(document({"/a": {"post": described}}), auth_level=1)
    agent.result("api_post_a", params)
    [sent] = target.received
    assert kind in sent.headers.get("Content-Type", "")
    assert content in sent.body if "boundary" in kind else content == sent.body


def test_swagger(imported, target):
    query = [
        {"name": "ids", "in": "query", **NUMBERS},
        {"name": "all", "in": "query", "collectionFormat": "multi", **NUMBERS},
    ]
    operations = {
        "get": {"parameters": query},
        "post": {"parameters": [{"name": "n", "in": "formData", "type": "integer", "required": True}]},
        "put": {"parameters": [{"name": "data", "in": "body", "schema": {"$ref": "#/definitions/A"}}]},
    }
    described = {
        "swagger": "2.0",
        "basePath": "/v2",
        "paths": {"/a": operations},
        "definitions": {"A": fields(n=TEXT)},
    }
    agent, said = imported(described, auth_level=1)
    for name, params in {"get": {"ids": [1, 2], "all": [3, 4]}, "post": {"n": 1}, "put": {"n": "x"}}.items():
        agent.result(f"api_{name}_a", params)
    assert [(sent.target, sent.body) for sent in target.received] == [
        ("/a?ids=1,2&all=3&all=4", b""),
        ("/a", b"n=1"),
        ("/a", b'{"n":"x"}'),
    ]
    assert "under /v2" in said


def test_cycles_import_and_only_the_broken_operations_are_skipped(imported, target):
    paths = {
        "/depts": {"post": body(ref("Dept"))},
        "/pairs": {"post": body(fields(a=ref("A")))},
        "/dangling": {"post": {"operationId": "broken", **body(ref("Gone"))}},
        "/remote": {"post": body({"$ref": f"{target.url}/schema.json"})},
        "/loop": {"post": body(ref("Loop"))},
        "/odd": {"get": {"parameters": [{"in": "query"}]}, "post": body(TEXT, "image/png")},
    }
    schemas = {
        "Dept": fields(name=TEXT, children={"type": "array", "items": ref("Dept")}),
        "Loop": {"allOf": [ref("Loop")]},
    }
    agent, said = imported(
        document(paths, **schemas, A=fields(b=ref("B")), B=fields(a=ref("A"), n=TEXT)), auth_level=1
    )
    assert not target.received
    assert list(agent.tools()) == ["api_post_depts", "api_post_odd", "api_post_pairs"]
    assert "POST /dangling (broken): the reference #/components/schemas/Gone leads nowhere" in said
    assert said.count("Skipped") == 4
    for leaf, status in (("x", 200), (7, 422)):
        assert agent.call("api_post_depts", {"children": [{"children": [{"name": leaf}]}]}).http == status
        assert agent.call("api_post_pairs", {"a": {"b": {"a": {"b": {"n": leaf}}}}}).http == status


def test_quoted_limits_and_flags_hold_and_an_unreadable_limit_is_named(imported, target):
    size = {"type": "number", "minimum": "0.01", "maximum": "100", "exclusiveMaximum": "true"}
    ids = {"name": "ids", "in": "query", "required": "yes", "explode": "false", "schema": NUMBERS}
    note = TEXT | {"readOnly": "false", "nullable": "True", "maxLength": float("inf")}
    paths = {
        "/a": {"post": {"parameters": [ids], **body(fields(size=size, note=note))}},
        "/b": {"post": body(fields(size={"maximum": "1,000"}))},
    }
    agent, said = imported(document(paths), auth_level=1)
    assert "POST /b: the maximum '1,000' is not a number" in said
    for wrong in ({"size": 1}, {"ids": [1], "size": 0.009}, {"ids": [1], "size": 100}):
        assert agent.call("api_post_a", wrong).http == 422
    agent.result("api_post_a", {"ids": [1, 2], "size": 0.01, "note": None})
    [sent] = target.received
    assert (sent.query, sent.json) == ({"ids": ["1,2"]}, {"size": 0.01, "note": None})


def test_names_are_stable_distinct_and_valid(imported):
    ids = ["x" * 69 + "a", "x" * 69 + "b", "查询库存", "same", "same", "a.b", "a b"]
    paths = {f"/p{n}": {"get": {"operationId": name, "tags": [f"t{n % 2}"]}} for n, name in enumerate(ids)}
    names = set(imported(document(paths))[0].tools())
    assert len(names) == 7 and all(re.fullmatch("[A-Za-z0-9_-]{1,64}", name) for name in names)
    backwards = document(dict(reversed(paths.items())))
    assert len(names & set(imported(backwards, "--tag", "t1")[0].tools())) == 3
    assert set(imported(backwards, "--path", "/p2")[0].tools()) == {"api_get_p2"}


def test_levels_grants_and_a_description_that_names_a_variable(imported):
    operations = {method: {"summary": "Costs ${REACH_HOME}"} for method in ("get", "post", "delete")}
    assert imported(document({"/a": operations}), allow=[])[0].tools() == {}
    tools = imported(document({"/a": operations}))[0].tools()
    assert [(tool["auth_level"], tool["risk"]) for tool in tools.values()] == [
        (3, ["delete"]),
        (1, []),
        (3, []),
    ]
    assert tools["api_get_a"]["title"] == "Costs ${REACH_HOME}"


def test_import_in_the_admin_and_export(reach, target, tmp_path):
    admin, page = reach.person("admin"), "/admin/probes/probe/import/"
    text = (
        "openapi: 3.1.0\npaths:\n  /a:\n    get: {summary: 'In ${HOME}'}\n    options: {}\n"
        + "# padding\n" * 150_000
    )
    options = {"probe_id": "api", "base_url": target.url}
    assert "not a Swagger 2.0 or OpenAPI 3" in admin.upload(page, "a.yaml", "a: b", **options)
    assert "OPTIONS /a" in admin.upload(page, "a.yaml", text, **options)
    assert reach.person("audrey").get(page).status_code == 403

    reach.apply(shop(target), "api")
    admin.save(reach.page_of("action", "refund_order"), quorum="2")
    (exported := tmp_path / "out.yaml").write_text(reach.run("export", "bot"))
    assert TOKEN not in exported.read_text()
    assert [probe["id"] for probe in YAML().load(exported)["probes"]] == ["api", "shop"]
    assert "No changes" in reach.run("apply", "--check", str(exported))
    reach.run("apply", str(exported))
    assert reach.agent().call("get_order", {"order_id": "7"}).http == 200


def test_files_and_parts_are_sent_exactly(imported, target):
    file = {"type": "string", "format": "binary"}
    parts = body(
        fields("file", file=file, meta=fields(a=TEXT)),
        "multipart/form-data",
        encoding={"meta": {"contentType": "application/json"}},
    )
    paths = {"/raw": {"put": body(file, "application/octet-stream")}, "/parts": {"post": parts}}
    agent, content = imported(document(paths), auth_level=1)[0], bytes(range(256)) + b"\r\n"
    agent.result("api_put_raw", {"body": binary.encode(content)})
    agent.result(
        "api_post_parts",
        {"file": binary.encode(content, "image/png") | {"filename": "a.png"}, "meta": {"a": "b"}},
    )
    raw, form = target.received
    assert (raw.body, raw.headers["Content-Type"]) == (content, "application/octet-stream")
    sent = message_from_bytes(
        f"Content-Type: {form.headers['Content-Type']}\r\n\r\n".encode() + form.body
    ).get_payload()
    assert [
        (part.get_content_type(), part.get_filename(), part.get_payload(decode=True)) for part in sent
    ] == [
        ("application/json", None, b'{"a":"b"}'),
        ("image/png", "a.png", content),
    ]
    assert agent.call("api_put_raw", {"body": {"base64": "not*base64"}}).refusal == (422, "invalid_params")


def test_the_corners_of_the_specification(imported, target):
    texts = {"type": "array", "items": TEXT}
    listed = [
        {"name": "color", "in": "path", "explode": True, "schema": fields(R=TEXT, G=TEXT)},
        {"name": "tags", "in": "query", "explode": False, "schema": texts},
    ]
    marks = {"type": "object", "patternProperties": {"^x-": TEXT}, "additionalProperties": False}
    pet = {"allOf": [fields(id={"allOf": [ref("Id")]}), fields("id", "name", name=TEXT)]}
    optional = {"requestBody": body(fields("a", a=TEXT, b=TEXT))["requestBody"] | {"required": False}}
    paths = {
        "/c/{color}": {"get": {"operationId": "styles", "parameters": listed}},
        "/pets": {
            "post": body(fields("pet", pet=pet, marks=marks)),
            "query": body(fields(q=TEXT)),
            "put": optional,
        },
        "/upload": {"post": {"operationId": "away", "servers": [{"url": "http://127.0.0.1:9/files"}]}},
    }
    key = {"type": "api_key", "query": "key", "key": TOKEN}
    agent, said = imported(document(paths, Id=TEXT | {"readOnly": True}), auth_level=1, auth=key)
    assert "(away): it has a server of its own" in said
    agent.result("api_styles", {"color": {"R": "1", "G": "2"}, "tags": ["a,b", "c"]})
    assert target.received.pop().target.startswith("/c/R=1,G=2?tags=a%2Cb,c&key=")
    for given, status in (({"x-a": "1"}, 200), ({"x-a": 1}, 422), ({"y": "1"}, 422)):
        assert agent.call("api_post_pets", {"pet": {"name": "Rex"}, "marks": given}).http == status
    assert agent.call("api_put_pets", {"b": "x"}).http == 422
    agent.result("api_put_pets")
    assert target.received.pop().body == b""
    agent.result("api_query_pets", {"q": "x"})
    assert (target.received[-1].method, agent.tools()["api_query_pets"]["effect"]) == ("QUERY", "read")


def test_any_yaml_reader_takes_the_output_and_operations_can_be_picked(reach, tmp_path):
    words = ["Is it paid?", "yes", "12:30", "1_000", "=", "a\u2028b", "1e3", "~", "# x: y"]
    choice = {"name": "path", "in": "path", "description": words[0], "schema": {"enum": [*words, 1e-7]}}
    paths = {
        "/a/{path}": {
            method: {"operationId": f"{method}A", "parameters": [choice]} for method in ("get", "put")
        }
    }
    (source := tmp_path / "api.json").write_text(json.dumps(document(paths)))
    command = ("import", "openapi", str(source), "--id", "api", "--base-url", "http://127.0.0.1:9")
    for picked in (("--operation", "getA"), ("--method", "get")):
        done = reach.attempt(*command, *picked)
        [action] = yaml.safe_load(done.stdout)["probes"][0]["actions"]
        assert action["parameters"]["properties"]["path"] == {"description": words[0], "enum": [*words, 1e-7]}
        assert "sets `slashes`: api_getA (path)" in done.stderr
    assert "Did you mean 'getA'" in reach.attempt(*command, "--operation", "getAs").stderr


def test_importing_again_follows_the_document_and_keeps_an_admin_s_edits(reach, target, tmp_path):
    def operation(name, summary, **properties):
        return {"post": {"operationId": name, "summary": summary, **body(fields(**properties))}}

    source, manifest, number = tmp_path / "api.json", tmp_path / "m.yaml", {"type": "number"}
    paths = {
        "/pay": operation("pay", "Pay", amount=number, memo=TEXT),
        "/old": operation("old", "Old", a=TEXT),
    }
    source.write_text(json.dumps(document(paths | {"/same": operation("same", "Costs ${PRICE}", a=TEXT)})))
    printed = reach.run("import", "openapi", str(source), "--id", "api", "--base-url", target.url)
    edited = printed.replace("description: Pay.", "description: Ours  # keep me\n        risk: [funds]")
    edited = edited.replace("type: number", "type: number\n              maximum: 50")
    manifest.write_text(f"agent: {{id: bot}}\n{edited}    allow: [group:support]\n    version: ${{V:-one}}\n")

    paths = {
        "/pay": operation("pay", "Pay now", amount=number, note=TEXT),
        "/new": operation("new", "New", a=TEXT),
    }
    source.write_text(json.dumps(document(paths | {"/same": operation("same", "Costs ${PRICE}", a=TEXT)})))
    update = ("import", "openapi", str(source), "--update", str(manifest))
    assert reach.run(*update).splitlines() == ["added: api_new", "changed: api_pay", "removed: api_old"]
    text = manifest.read_text()
    assert "# keep me" in text and "${V:-one}" in text
    assert (reach.run(*update), manifest.read_text()) == ("", text)
    reach.run("apply", str(manifest))
    tools = reach.agent().tools()
    assert list(tools) == ["api_pay", "api_same"]  # the new one is granted to nobody yet
    assert (tools["api_pay"]["title"], tools["api_pay"]["description"][:4], tools["api_pay"]["risk"]) == (
        "Pay now",
        "Ours",
        ["funds"],
    )
    assert tools["api_pay"]["parameters"]["properties"] == {"amount": number | {"maximum": 50}, "note": TEXT}


def test_a_parent_with_a_discriminator_offers_its_subtypes_fields(imported, target):
    rule = {"propertyName": "kind", "mapping": {"cat": ref("Cat")["$ref"], "dog": "Dog"}}
    schemas = {
        "Pet": fields("kind", kind=TEXT, name=TEXT) | {"discriminator": rule},
        "Cat": {"allOf": [ref("Pet"), fields("lives", lives={"type": "integer"})]},
        "Dog": {"allOf": [ref("Pet"), fields(bark=TEXT, friend=ref("Pet"))]},
    }
    paths = {
        f"/{name}": {"post": {"operationId": name, **body(schema)}}
        for name, schema in {"pet": ref("Pet"), "cat": ref("Cat"), "home": fields(pet=ref("Pet"))}.items()
    }
    agent, _ = imported(document(paths, **schemas), auth_level=1)
    cat = {"kind": "cat", "lives": 9}
    for name, params in [("pet", cat), ("pet", {"kind": "dog", "friend": cat}), ("home", {"pet": cat})]:
        agent.result(f"api_{name}", params)
        assert target.received[-1].json == params
    assert agent.call("api_home", {"pet": cat | {"lives": "many"}}).http == 422
    offered = {name: tool["parameters"]["properties"] for name, tool in agent.tools().items()}
    assert offered["api_pet"]["lives"]["description"] == "Only when kind is cat. Required for cat."
    assert set(offered["api_cat"]) == {"kind", "name", "lives"}


def test_slips_in_a_document_are_understood_or_named(imported, reach, target, tmp_path):
    inner = fields(size={"type": "string", "enum": [12, True]}) | {"additionalProperties": "false"}
    paths = {
        "/a": {"post": {"operationId": "a", **body(fields(inner=inner) | {"additionalProperties": "no"})}},
        "/b": {"GET": {}, "put": {"parameters": [{"name": "q", "in": "Query"}]}},
        "c": {"get": {}},
    }
    agent, said = imported(document(paths), auth_level=1)
    given = [{"size": "12"}, {"size": "true"}, {"other": 1}]
    assert [agent.call("api_a", {"inner": one}).http for one in given] == [200, 200, 422]
    assert all(cause in said for cause in ("GET /b: not a method", "`in: Query`", "c: a path must start"))
    for text, cause in {
        "": "empty",
        "```json\n{}": "```",
        "// a\n{}": "comment",
        '{"a": 1,}': "comma",
    }.items():
        (source := tmp_path / "api.json").write_text(text)
        options = ("--id", "api", "--base-url", target.url)
        assert cause in reach.attempt("import", "openapi", str(source), *options).stderr


def test_a_required_id_that_inherits_read_only_is_offered_and_a_versioned_accept_is_sent(imported, target):
    version = "application/vnd.shop.v2+json"
    accept = {"name": "Accept", "in": "header", "required": True, "schema": TEXT | {"default": version}}
    linked = fields("id", id={"allOf": [ref("Id")]}, parent={"allOf": [ref("Id")]})
    paths = {"/a": {"post": {"parameters": [accept], **body(linked)}}}
    agent, _ = imported(document(paths, Id=TEXT | {"readOnly": True}), auth_level=1)
    assert list(agent.tools()["api_post_a"]["parameters"]["properties"]) == ["id"]
    agent.result("api_post_a", {"id": "7"})
    assert [(sent.json, sent.headers.get_all("Accept")) for sent in target.received] == [
        ({"id": "7"}, [version])
    ]
