"""The manual's examples, run as written."""

import re
import shlex
from pathlib import Path

from harness.clients import Agent, Person
from harness.shop import keep_accounts, shop

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)


def test_the_first_system(own, target):
    keep_accounts(target)
    _, set_up, curl = blocks("first-system.md", "sh")
    (own.folder / ".env").write_text(f"SHOP_URL={target.url}\nSHOP_TOKEN=the-token\n")
    (own.folder / "reach.yaml").write_text(*blocks("first-system.md", "yaml"))
    _, fiona, *_, key = (own.run(*shlex.split(line)[1:]) for line in set_up.splitlines())
    own.serve()
    agent = Agent(own.url, key.strip())
    call = agent.post("/calls", shlex.split(curl)[-1])
    Person(own.url, "fiona", fiona.split()[-1]).review(call)
    assert agent.wait(call)["result"] == {"refunded": 80}


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)


def test_the_custom_probe_and_the_database_entry(reach, tmp_path):
    reach.write_code("rates.py", *blocks("probes/python.md", "python"))
    entries = [blocks(f"probes/{page}.md", "yaml")[0] for page in ("python", "database")]
    manifest = "agent: {id: bot}\nprobes:\n" + "".join(entries).replace("${CRM_PASSWORD}", "secret")
    (tmp_path / "m.yaml").write_text(manifest)
    reach.run("apply", str(tmp_path / "m.yaml"))
    assert reach.agent().result("get_rate", {"currency": "EUR"}) == {"rate": 7.8}


def test_the_policy_and_its_examples_in_an_empty_installation(own):
    (own.folder / ".env").write_text("SHOP_URL=http://127.0.0.1:9\nSHOP_TOKEN=the-token\n")
    (own.folder / "policies").mkdir()
    for name, page, language in [
        ("reach.yaml", "first-system.md", "yaml"),
        ("policies/a.json", "policies.md", "json"),
        ("examples.yaml", "policies.md", "yaml"),
    ]:
        (own.folder / name).write_text(*blocks(page, language))
    assert "2 passed" in own.run("policy", "test", "examples.yaml")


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
