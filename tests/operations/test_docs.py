"""The manual's examples, run as written."""

import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from harness.clients import Agent, Person
from harness.manual import ROOT, blocks
from harness.shop import (
    OPEN_TO_SUPPORT,
    ORDER,
    REFUND,
    direct_write,
    get_order,
    keep_accounts,
    refund_order,
    shop,
)


@pytest.mark.parametrize("page", ["first-system.md", "quick-start.zh.md"])
def test_the_first_system(installation, target, page):
    keep_accounts(target)
    _, set_up, curl = blocks(page, "sh")
    (installation.folder / ".env").write_text(
        blocks(page, "ini")[0].replace("http://127.0.0.1:8101", target.url)
    )
    (installation.folder / "reach.yaml").write_text(*blocks(page, "yaml"))
    _, approver, *_, key = (installation.run(*shlex.split(line)[1:]) for line in set_up.splitlines())
    installation.serve()
    agent = Agent(installation.url, key.strip())
    call = agent.post("/calls", shlex.split(curl)[-1])
    assert agent.post("/calls", shlex.split(curl)[-1].replace("80", "800")).http == (
        422 if "zh" in page else 202
    )
    Person(installation.url, set_up.splitlines()[1].split()[3], approver.split()[-1]).review(call)
    assert agent.wait(call)["result"] == {"refunded": 80}


def test_the_commands_for_upkeep(installation):
    installation.add_user("sam")
    for line in "".join(blocks("upkeep.md", "sh")).replace("--before 365d", "--before 0s").splitlines():
        said = installation.run(*shlex.split(line)[1:])
    assert said.startswith("OK")


def test_the_smaller_examples(reach, target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(
            """CREATE TABLE genre (id INT PRIMARY KEY, name); CREATE TABLE track (id INT PRIMARY KEY, g REFERENCES genre);
            CREATE TABLE invoice (id INT PRIMARY KEY, invoice_date DATE);
            CREATE TABLE invoice_line (i REFERENCES invoice, t REFERENCES track, unit_price REAL, quantity INT);
            INSERT INTO genre VALUES (1, 'Jazz'); INSERT INTO track VALUES (1, 1);
            INSERT INTO invoice VALUES (1, '2025-03-01'); INSERT INTO invoice_line VALUES (1, 1, 0.1, 3)"""
        )
    orders = OPEN_TO_SUPPORT | {
        "id": "db",
        "type": "database",
        "actions": ["select"],
        "target": f"sqlite:///{tmp_path}/shop.db",
    }
    [response], [[time]] = (map(YAML().load, blocks(f"probes/{page}.md", "yaml")) for page in ("http", "mcp"))
    target.answer("GET", 200, {"errcode": 40003, "errmsg": "no such order"})
    reach.apply(shop(target, **response), orders)
    assert "get_current_time" in reach.run("apply", "--dry-run", reach.write(time, name="time.yaml"))

    agent = reach.agent()
    assert "no such order" in agent.call("get_order", ORDER)["error"]["message"]
    selected = agent.result("db_select", json.loads(*blocks("probes/database-questions.md", "json")))
    assert selected["rows"] == [{"year": "2025", "name": "Jazz", "revenue": 0.3}]
    call = agent.call("refund_order", REFUND)
    assert call.keys() == json.loads(*blocks("rest.md", "json")).keys()

    listing = {"get": {"operationId": "deals", "tags": ["contacts"]}}
    Path("api.yaml").write_text(json.dumps({"openapi": "3.0.3", "paths": {"/deals": listing}}))
    commands = "".join(blocks("openapi.md", "sh") + blocks("audit.md", "sh")[:1])
    for line in commands.replace("7d", "5s").replace("--follow", "").replace("8f3a", call["id"]).splitlines():
        assert reach.run(*shlex.split(line, comments=True)[1:])


def test_the_examples_for_a_company(reach, tmp_path):
    tokens = {"${SLACK_BOT_TOKEN}": "xoxb-t0ken", "${SLACK_APP_TOKEN}": "xapp-t0ken"}
    chat = "agent: {id: support-bot}\nprobes:\n" + blocks("approving-in-chat.md", "yaml")[0]
    for name, value in tokens.items():
        chat = chat.replace(name, value)
    (tmp_path / "chat.yaml").write_text(chat)
    (tmp_path / "team.yaml").write_text(blocks("teams.md", "yaml")[0].replace("[get_order]", "[shop_get]"))
    checked = reach.attempt("apply", "--check", str(tmp_path))  # which contacts no host
    assert "+ agent billing-bot" in checked.stdout and "approve_in_chat: true" in checked.stdout
    assert reach.attempt(*shlex.split(*blocks("usage.md", "sh"))[1:]).returncode == 0


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for link, part in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            linked = page.parent / link if link else page
            assert linked.exists(), (page.name, link)
            headings = re.findall(r"^#+ (.+)", linked.read_text().lower(), re.M) if part else [""]
            assert part in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings], (page.name, part)


def test_the_custom_probe_and_the_database_entry(reach, tmp_path):
    reach.write_code("rates.py", *blocks("probes/python.md", "python"))
    entries = [blocks(f"probes/{page}.md", "yaml")[0] for page in ("python", "database")]
    manifest = "agent: {id: bot}\nprobes:\n" + "".join(entries).replace("${CRM_PASSWORD}", "secret")
    (tmp_path / "m.yaml").write_text(manifest)
    reach.run("apply", str(tmp_path / "m.yaml"))
    assert reach.agent().result("get_rate", {"currency": "EUR"}) == {"rate": 7.8}


def test_the_policy_and_its_examples_in_an_empty_installation(installation):
    (installation.folder / ".env").write_text("SHOP_URL=http://127.0.0.1:9\nSHOP_TOKEN=the-token\n")
    (installation.folder / "policies").mkdir()
    for name, page, language in [
        ("reach.yaml", "first-system.md", "yaml"),
        ("policies/a.json", "policies.md", "json"),
        ("examples.yaml", "policies.md", "yaml"),
    ]:
        (installation.folder / name).write_text(*blocks(page, language))
    assert "2 passed" in installation.run("policy", "test", "examples.yaml")


def test_the_agent_loop_and_the_mcp_set_up(reach, target, monkeypatch, capsys):
    reach.apply(shop(target))
    key, asked = reach.agent().key, {"name": "get_order", "arguments": '{"order_id": "7"}'}

    def model(request):
        last = request.seen.json["messages"][-1]
        calls = {"tool_calls": [{"id": "c1", "type": "function", "function": asked}]}
        said = {"content": last["content"]} if last["role"] == "tool" else calls
        request.reply(200, {"choices": [{"message": {"role": "assistant", **said}}]})

    target.routes["POST /v1/chat/completions"] = model
    variables = {"OPENAI_BASE_URL": f"{target.url}/v1", "OPENAI_API_KEY": "none", "MODEL": "m"}
    for name, value in (variables | {"REACH_URL": reach.url, "REACH_KEY": key}).items():
        monkeypatch.setenv(name, value)
    exec(blocks("python-client.md", "python")[0], {})
    assert '"result":{"path":"/orders/7"}' in capsys.readouterr().out

    exec(blocks("mcp.md", "python")[0], {})
    assert "succeeded" in capsys.readouterr().out


def test_the_recipes(reach, target):
    order = keep_accounts(target)
    order |= {"paid": 19.99, "refunded": 10, "owner": "sam", "status": "shipped"}
    facts = YAML(typ="safe").load(*blocks("recipes.md", "yaml"))
    reach.write_policy(*map(json.loads, blocks("recipes.md", "json")))
    send = refund_order(name="send", risk=["external"], auto_when="true")
    writes = [direct_write(**facts), direct_write(name="set_address", **facts), send]
    reach.apply(shop(target, get_order(labels=["untrusted", "private"]), *writes))
    sam, sue = reach.agent(), reach.agent("sue")

    def denied_by(agent, action, amount):
        return (agent.call(action, REFUND | {"amount": amount})["error"] or {}).get("details", {}).get("rule")

    assert [denied_by(sam, "refund_order", 10), denied_by(sue, "refund_order", 10)] == [
        "within-paid",
        "own-orders",
    ]
    assert [denied_by(sam, "refund_order", 9.99), denied_by(sam, "set_address", 1)] == [
        None,
        "not-after-shipping",
    ]
    assert [
        sam.call(name, params).http
        for name, params in [("send", REFUND), ("get_order", ORDER), ("send", REFUND)]
    ] == [200, 200, 202]
