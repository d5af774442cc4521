import json

from harness.programs import eventually, free_port
from harness.shop import ORDER, get_order, schema, shop

DESCRIBED = {
    "description": "Look it up.",
    "parameters": schema("order_id", order_id={"description": "Its number"}),
}


def probe(target, name, action=DESCRIBED, **keys):
    return shop(target, get_order(name=name, **action), id=name, exposure="auto", **keys)


def scan(reach):
    return {entry["id"]: entry for entry in json.loads(reach.run("scan", "--format", "json"))}


def test_scores_decide_who_may_call(reach, target):
    reach.apply(
        probe(target, "good"),
        probe(target, "vague", {"description": "Look it up."}),
        probe(target, "anonymous", auth={"type": "none"}),
        probe(target, "dead", base_url=f"http://127.0.0.1:{free_port()}"),
    )
    agent, pilot = reach.agent(), reach.agent("sam", "--pilot")
    assert len(agent.tools()) == 4
    scores = scan(reach)
    assert {name: (entry["score"], entry["grade"]) for name, entry in scores.items()} == {
        "good": (1, "A"),
        "vague": (0.87, "A"),
        "anonymous": (0.7, "B"),
        "dead": (0.5, "C"),
    }
    assert "vague.order_id" in scores["vague"]["advice"] and "authentication" in scores["anonymous"]["advice"]
    assert (list(agent.tools()), list(pilot.tools())) == (["good", "vague"], ["anonymous", "good", "vague"])
    assert "closed, because its score is 0.5" in pilot.call("dead", ORDER)["error"]["message"]
    assert "dead is closed, since its score is 0.5" in reach.run("doctor")
    assert target.writes == []
    assert "0.87" in reach.person("admin").read(reach.page_of("probe", "vague"))


def test_a_probe_that_was_open_stays_open_in_an_outage_and_raises_an_alert(reach, target):
    reach.apply(probe(target, "good", health_path="/health"))
    scan(reach)
    target.answer("GET /health", 500)
    assert "-0.27" in reach.run("scan")
    assert reach.agent().call("good", ORDER).http == 200
    assert "The score of good fell from 1.0 to 0.73" in reach.person("admin").read("/admin/")
    target.routes.clear()
    scan(reach)
    assert "The score of good fell" not in reach.person("admin").read("/admin/")


def test_the_server_scores_new_and_changed_probes(installation, target):
    installation.variables["REACH_CHECK_INTERVAL"] = "1h"
    installation.add_user("sam", "--group", "support")
    installation.write(probe(target, "it", auth={"type": "none"}))
    installation.serve()
    agent = installation.agent()
    eventually(lambda: not agent.tools())
    installation.write(probe(target, "it"))
    eventually(agent.tools)
