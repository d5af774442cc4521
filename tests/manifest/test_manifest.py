import time

import pytest
import yaml
from django.db import transaction

from harness.programs import eventually
from harness.shop import ORDER, get_order, refund_order, shop
from reach_platform.gateway import locks

MANIFEST = """\
version: v1
agent:
  id: bot
  display_name: 订单助手
  session_ttl: 30m
probes:
  - id: shop
    type: http
    base_url: http://127.0.0.1:9/api
    allowed_paths: [/orders]
    allow: [group:support]
    timeout: 5s
    max_result_size: 10MB
    actions:
      - name: refund
        method: POST
        path: /orders/{order_id}
        risk: [funds]
        parameters:
          properties:
            order_id: {type: string, maxLength: 9}
          required: [order_id]
"""


def attempt(reach, tmp_path, content, *options):
    (path := tmp_path / "shop.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return reach.attempt("apply", str(path), *options)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        (
            "allowed_paths",
            "alowed_paths",
            ":10: probes[0].alowed_paths: unknown key. Did you mean 'allowed_paths'?",
        ),
        ("type: http", "type: htpp", ":8: probes[0].type: must be one of"),
        ("[funds]", "[fund]", "Did you mean 'funds'?"),
        ("maxLength", "maxLenght", "Did you mean 'maxLength'?"),
        ("group:support", "support", "Did you mean 'group:support'?"),
        ("5s", "soon", ":12: probes[0].timeout: expected a duration"),
        ("5s", "${NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE is not set"),
        ("risk: [funds]", "risk: [funds]\n        auth_level: 1", ":19: probes[0].actions[0].auth_level"),
        ("timeout: 5s", "permission_mode: override", "needs an `override_reason`"),
        ("timeout: 5s", "allow: [group:all]", "already set on line 11"),
        ("name: refund", "name: reach_refund", "reserved"),
        ("risk: [funds]", "allow:\n          # - user:sam", ":18: probes[0].actions[0].allow: has no value"),
        ("[/orders]", "", ":10: probes[0].allowed_paths: has no value"),
        ("version: v1", "```yaml", ":1: not valid: found character '`' that cannot start any token. Remove"),
        ("path: /orders/", "path: /admin/", "outside `allowed_paths`"),
        ("    timeout", "\ttimeout", "not tabs"),
        ("[/orders]", "[" * 100 + "]" * 100, "deep"),
        ("{type: string, maxLength: 9}", "{$ref: 'http://127.0.0.1:9/x'}", "not valid JSON Schema"),
    ],
)
def test_a_wrong_manifest_is_located_and_changes_nothing(reach, tmp_path, right, wrong, said):
    done = attempt(reach, tmp_path, MANIFEST.replace(right, wrong))
    assert (done.returncode, "shop.yaml:" in done.stderr) == (1, True)
    assert said in done.stderr
    changes = [event["body"] for event in reach.events() if event["kind"] == "config.changed"]
    assert [change for change in changes if not change["object"].startswith("policy")] == []


def test_a_manifest_as_people_save_it_reads_like_a_clean_one(reach, tmp_path):
    assert attempt(reach, tmp_path, MANIFEST, "--check").returncode == 1
    assert attempt(reach, tmp_path, MANIFEST).returncode == 0
    windows = MANIFEST.replace("\n", "\r\n")
    spellings = [("10MB", "10 MB"), ("10MB", "10mb"), ("5s", "5"), ("30m", "1800"), ("POST", "post")]
    spellings += [("[/orders]", "/orders"), ("5s", "${UNSET:-5s}"), ("/api", "/api/")]
    for content in [
        *(windows.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        *(MANIFEST.replace(*pair) for pair in spellings),
    ]:
        done = attempt(reach, tmp_path, content, "--check")
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "Save it as UTF-8" in attempt(reach, tmp_path, MANIFEST.encode("gbk")).stderr


def test_a_probe_of_each_type_applies_without_its_secrets_or_its_target(reach):
    oauth = {"type": "oauth2", "token_endpoint": "https://127.0.0.1:9/token"}
    said = reach.apply(
        {
            "id": "db",
            "type": "database",
            "target": "postgresql://u:p@127.0.0.1:9/x",
            "allowed_schemas": ["a", "b"],
        },
        {
            "id": "api",
            "type": "http",
            "base_url": "https://127.0.0.1:9/x",
            "auth": oauth,
            "allowed_paths": ["/a"],
        },
        {"id": "dir", "type": "filesystem", "root": "/no/such/folder", "max_file_size": "10MB"},
        {
            "id": "chat",
            "type": "message",
            "channel": "feishu",
            "actions": ["send_approval", "revoke_approval"],
        },
        {"id": "web", "type": "browser", "entry_url": "https://localhost/a", "allowed_hosts": ["localhost"]},
    )
    assert (said.count("+ probe"), said.count("lacks a credential"), "chat_send_approval" in said) == (
        5,
        2,
        True,
    )


def test_apply_shows_the_difference_and_a_dry_run_keeps_none_of_it(reach, tmp_path):
    assert "Nobody can approve refund" in attempt(reach, tmp_path, MANIFEST).stdout
    changed = MANIFEST.replace("5s", "7s")
    for _ in range(2):
        assert "timeout: 5s → 7s" in attempt(reach, tmp_path, changed, "--dry-run").stdout


def test_applying_keeps_edits_made_in_the_admin(reach, target):
    reach.apply(shop(target, timeout="5s"))
    reach.person("admin").save(reach.page_of("probe", "shop"), timeout="3s", allow="group:support\nuser:otto")
    changed = shop(target, timeout="5s", max_result_size="2MB", allow=["user:sue"])
    assert "timeout stays 3s" in reach.apply(changed)
    assert "within 3s, up to 2MB" in reach.agent("otto").tools()["get_order"]["description"]
    assert (reach.agent("sam").tools(), len(reach.agent("sue").tools())) == ({}, 2)
    reach.run("apply", reach.write(changed, name="applied.yaml"), "--force")
    assert reach.agent("otto").tools() == {}


def test_an_edit_in_the_admin_does_not_hold_back_a_later_protection(reach, target):
    def rule(name):
        return {"id": name, "actions": ["get_order"], "when": f"params.order_id == '{name}'", "then": "deny"}

    def edit_as_an_admin(content):
        (path := reach.folder / "download.yaml").write_text(yaml.safe_dump(content))
        reach.run("apply", "--force", str(path))

    target.routes["GET"] = lambda request: request.reply(200, dict.fromkeys("abcd", "plain"))
    reach.write_policy(rule("a"), rule("b"))
    reach.apply(shop(target, get_order(result={"mask": ["a", "b"]})))
    edit_as_an_admin({"id": "policy", "rules": [rule("a"), rule("b"), rule("c")]})
    edit_as_an_admin({"probe": "shop"} | get_order(result={"mask": ["a", "b", "c"]}))
    reach.write_policy(rule("b"), rule("d"))
    for _ in range(2):
        reach.apply(shop(target, get_order(result={"mask": ["b", "d"]})))
        agent = reach.agent()
        assert [agent.call("get_order", {"order_id": name}).http for name in "abcd"] == [200, 403, 403, 403]
        assert agent.call("get_order", ORDER).text.count("plain") == 1


def test_what_leaves_the_manifest_is_withdrawn_and_can_come_back(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()
    for probes, names in [([shop(target, refund_order())], 1), ([], 0), ([shop(target)], 2)]:
        reach.apply(*probes)
        assert len(agent.tools()) == names


def test_a_running_server_follows_its_folder(installation, target):
    installation.add_user("sam", "--group", "support")
    (installation.folder / ".env").write_text("REACH_SECRET_SHOP=first-secret\r\n", encoding="utf-8-sig")
    installation.write(shop(target, get_order(), auth={"type": "bearer"}))
    installation.serve()
    agent = installation.agent()
    installation.write(shop(target, auth={"type": "bearer"}))
    eventually(lambda: len(agent.tools()) == 2)

    installation.write(shop(target, get_order(), timeout="soon"))
    eventually(lambda: "last good configuration" in installation.log.read_text())
    assert len(agent.tools()) == 2
    agent.result("get_order", ORDER)
    assert target.received[-1].headers["Authorization"] == "Bearer first-secret"


def test_every_form_of_yaml_text_reads_as_the_specification_says(reach, target, tmp_path):
    forms = {
        ">\n          two\n          lines\n\n          apart": "two lines\napart\n",
        "|-\n          a\n          b": "a\nb",
    }
    forms |= {"plain\n          wrapped": "plain wrapped", "!!str 1.50": "1.50", '"a\\\n          b"': "ab"}
    actions = "".join(
        f"      - name: a{n}\n        path: /x\n        description: {form}\n" for n, form in enumerate(forms)
    )
    head = f"agent: {{id: bot}}\nprobes:\n  - id: shop\n    type: http\n    base_url: {target.url}\n    actions:\n"
    (manifest := tmp_path / "m.yaml").write_text(head + actions)
    reach.run("apply", str(manifest))
    exported = yaml.safe_load(reach.run("export", "bot"))["probes"][0]["actions"]
    assert [action["description"] for action in exported] == list(forms.values())


def test_applying_warns_of_a_rule_that_reads_an_optional_parameter(reach, target):
    rule = {"actions": ["refund_order"], "then": "deny"}
    reach.write_policy(
        rule | {"id": "bare", "when": "params.note == 'x'"},
        rule | {"id": "safe", "when": "has(params.note) && params.note == 'x' && params.amount > 1"},
    )
    said = reach.apply(shop(target))
    assert "The rule bare reads params.note, which is optional" in said and "rule safe" not in said
    assert "The rule bare reads params.note" in reach.person("admin").read(reach.page_of("policy", "policy"))


def test_actions_that_are_saved_in_bulk_have_their_history_and_events(reach, target):
    reach.apply(shop(target, get_order()))
    reach.apply(shop(target, get_order(title="Second")))
    page = reach.person("admin").read(reach.page_of("action", "get_order") + "../history/")
    assert page.count("cli:") == 2 and "Second" in page
    changes = [event["body"] for event in reach.events() if event["body"].get("object") == "action get_order"]
    assert [(body["change"], body["revision"]) for body in changes] == [("created", 1), ("edited", 2)]


def test_a_server_that_had_to_wait_does_not_apply_an_outdated_file(reach, target):
    reach.apply(shop(target))
    with transaction.atomic():
        locks.hold("configuration")
        reach.write_policy({"id": "outdated", "actions": ["refund_order"], "then": "approve"})
        time.sleep(1.5)  # the server reads it, and waits for the lock
        reach.write_policy({"id": "newest", "actions": ["refund_order"], "then": "deny"})
    eventually(lambda: "newest" in str(reach.events()))
    assert "outdated" not in str(reach.events())
