"""Probes written in Python."""

from functools import partial

import pytest

from harness.clients import together
from harness.shop import OPEN_TO_SUPPORT, ORDER, get_order, schema, shop

pytestmark = pytest.mark.system

DECLARED = """
    from agent_reach import ReachApp, http_probe

    app = ReachApp(__name__)

    @app.probe(
        id="stock",
        type="http",
        version="v1",
    )
    def stock():
        probe = http_probe(base_url="%s", auth_type="bearer", timeout=5, allowed_paths=["/stock"])
        probe.describe(name="库存查询", description="Stock.", parameters=[{"name": "sku", "type": "string", "required": True}])
        return probe
"""
WILD = """
    import os, sys, time
    from agent_reach import Probe, ProbeError, ReachApp

    app = ReachApp(__name__)
    print("imported")

    @app.probe(id="wild", type="custom")
    class Wild(Probe):
        def __init__(self, secret, options):
            self.secret, self.options = secret, options

        def describe(self):
            parameters = {"properties": {"code": {"type": "string"}}}
            return [{"name": "look", "effect": "read", "parameters": parameters}, {"name": "act", "parameters": parameters}]

        %s def invoke(self, request):
            scope = {**globals(), "self": self, "request": request}
            exec(request.params["code"], scope)
            return scope.get("result")
"""


def wild(reach, *others, prefix="", **keys):
    reach.write_code("wild.py", WILD.replace("%s ", prefix))
    reach.apply({"id": "wild", "type": "custom", **OPEN_TO_SUPPORT, **keys}, *others)
    return reach.agent()


def test_a_declared_http_probe_joins_its_manifest_entry_and_the_narrower_holds(reach, target):
    reach.write_code("stock.py", DECLARED % target.url)
    reach.write_code("unlisted.py", "raise SystemExit")
    entry = {"id": "stock", "type": "http", "auth": {"type": "bearer", "token": "t0ken"}, **OPEN_TO_SUPPORT}
    reach.apply(entry | {"allowed_paths": ["/stock", "/admin"], "timeout": "8s"})
    agent = reach.agent()
    [tool] = agent.tools().values()
    assert (tool["name"], tool["title"], "within 5s" in tool["description"]) == ("stock", "库存查询", True)
    agent.result("stock", {"sku": "A1"})
    assert (target.received[0].target, target.received[0].headers["Authorization"]) == (
        "/stock?sku=A1",
        "Bearer t0ken",
    )
    assert "Allowed paths: /stock\n" in reach.run("test", "stock")
    assert (
        "in common"
        in reach.attempt("apply", reach.write(entry | {"allowed_paths": ["/x"]}, name="a.yaml")).stderr
    )


@pytest.mark.parametrize("prefix", ["", "async "])
def test_code_that_misbehaves_fails_only_its_own_call(reach, target, prefix):
    agent = wild(reach, shop(target), prefix=prefix, timeout="2s")
    bad = ["while True: pass", "sys.exit(1)", "os._exit(1)", "result = bytearray(2**30)", "1 / 0"]
    good = "print('noise'); os.write(1, b'[0, {}]\\n'); result = {'set': {1}}"
    *failed, fine, other = together(
        *(partial(agent.call, "look", {"code": code}) for code in [*bad, good]),
        partial(agent.call, "get_order", ORDER),
    )
    assert [call["status"] for call in failed] == ["failed"] * len(bad)
    assert (fine["result"], other.http) == ({"set": [1]}, 200)
    assert "ZeroDivisionError" in reach.events_of(failed[-1])[-1]["body"]["stack"]


def test_code_gets_its_own_secret_and_none_of_the_platform_s(reach):
    agent = wild(reach, secret="its-own-secret", options={"region": "east"})
    code = "result = [sorted(os.environ), 'django' in sys.modules, self.secret, self.options, request.caller.username]"
    variables, *rest = agent.result("look", {"code": code})
    assert not [name for name in variables if name.startswith(("REACH_SECRET", "DATABASE", "DJANGO"))]
    assert rest == [False, "***", {"region": "east"}, "sam"]


def test_an_undeclared_effect_is_a_write_and_a_crash_in_one_is_unknown(reach):
    assert wild(reach).tools()["act"]["auth_level"] == 3
    agent = wild(reach, actions=["look", {"name": "act", "auth_level": 1}])
    assert agent.call("act", {"code": "raise ProbeError('No such account.')"})["status"] == "failed"
    assert agent.call("act", {"code": "1 / 0"})["status"] == "unknown"


def test_changed_code_does_not_run_under_an_earlier_approval(reach):
    call = wild(reach).call("act", {"code": ""})
    wild(reach, prefix="async ")
    assert reach.person("fiona").review(call).http == 409


def test_an_imported_file_is_part_of_the_code(reach):
    def apply(rate):
        reach.write_code("rates.py", f"RATE = {rate}")
        reach.apply({"id": "wild", "type": "custom", **OPEN_TO_SUPPORT})

    reach.write_code("helpers.py", "from .rates import RATE")
    reach.write_code("wild.py", WILD.replace("%s ", "").replace('print("imported")', "from . import helpers"))
    apply(1)
    agent, look = reach.agent(), {"code": "result = helpers.RATE"}
    assert agent.result("look", look) == 1
    waiting = agent.call("act", {"code": ""})
    reach.write_code("rates.py", "RATE = 2")
    assert "has changed since" in " ".join(reach.attempt("doctor").stdout.split())
    apply(2)
    assert reach.person("fiona").review(waiting).http == 409
    assert agent.result("look", look) == 2


def test_broken_code_is_named_when_applied(reach):
    manifest = reach.write({"id": "wild", "type": "custom"}, name="a.yaml")
    assert "no file in probes/" in reach.attempt("apply", manifest).stderr
    reach.write_code("wild.py", WILD.replace("%s ", "").replace('print("imported")', "import missing"))
    assert "probes/wild.py:6: ModuleNotFoundError" in reach.attempt("apply", manifest).stderr


def test_nested_calls_are_governed_and_stop_at_depth_3(reach, target):
    agent = wild(reach, shop(target, get_order(allow=["user:sue"])))
    inner = agent.result("look", {"code": "result = request.call('get_order', {'order_id': '7'})"})
    assert (inner["error"]["code"], target.received) == ("permission_denied", [])
    call, depth = agent.call("look", {"code": "result = request.call('look', request.params)"}), 1
    while call["status"] == "succeeded":
        call, depth = call["result"], depth + 1
    assert (depth, call["error"]["details"]) == (4, {"reason": "too_deep"})


def test_a_probe_that_points_back_at_the_gateway_stops_at_depth_3(reach, target):
    reach.apply()
    agent = reach.agent()
    loop = {
        "name": "loop",
        "method": "POST",
        "effect": "read",
        "path": "/calls",
        "fixed": {"action": "loop"},
        "parameters": schema(),
    }
    auth = {"type": "bearer", "token": agent.key}
    reach.apply(shop(target, loop, base_url=f"{reach.url}/api/v1", allowed_paths=["/calls"], auth=auth))
    agent.call("loop")
    assert agent.get("/calls")["calls"][0]["error"]["details"] == {"reason": "too_deep"}
    assert max(depth for (depth,) in reach.sql("SELECT depth FROM gateway_call")) == 4


def test_calls_that_wait_for_their_nested_calls_do_not_starve_them(reach):
    code = "time.sleep(1); result = request.call('look', {'code': 'result = 7'})['result']"
    calls = together(*[partial(wild(reach, timeout="60s").call, "look", {"code": code})] * 6)
    assert [call["result"] for call in calls] == [7] * 6
