"""A table with one hidden value, each protection that can hide it, and each way that data leaves the gateway."""

import html
from dataclasses import dataclass, field

from harness.databases import Database, statement
from harness.programs import eventually
from harness.shared import call_page
from harness.shop import OPEN_TO_SUPPORT
from harness.workload import SECRET

HIDDEN = "zq81-hidden"
ROW = {"id": 1}
RULES = [
    {"id": "seen", "actions": ["change"], "when": "facts.row.rows.exists(r, r.pin != '')", "then": "confirm"},
    {"id": "broken", "actions": ["fail"], "when": "int(facts.row.rows[0].pin) > 0", "then": "deny"},
]
# The keys of the probe, and those of its reads.
PROTECTIONS = {
    "none": ({}, {}),
    "grant": ({}, {"allow": ["group:finance"]}),
    "row filter": ({"row_filters": {"people": "owner = :reach_user"}}, {}),
    "masked column": ({"masked_columns": ["people.pin"]}, {}),
    "denied table": ({"denied_tables": ["people"]}, {}),
    "result": ({}, {"result": {"mask": ["pin"]}}),
    "sensitive": ({}, {"sensitive": ["pin"]}),
}


@dataclass
class Scene:
    reach: object
    db: Database
    receiver: object
    user: str
    calls: dict = field(default_factory=dict)

    def __post_init__(self):
        self.db.run(
            "CREATE TABLE people (id INTEGER PRIMARY KEY, owner TEXT, pin TEXT);\n"
            f"INSERT INTO people VALUES (1, 'sue', '{HIDDEN}');\n"
            "CREATE TABLE others (id INTEGER PRIMARY KEY, owner TEXT, pin TEXT)"
        )
        self.reach.write_policy(*RULES)

    def protect(self, protection):
        of_probe, of_reads = PROTECTIONS[protection]
        table = "others" if protection == "denied table" else "people"  # `apply` refuses any other statement
        filtered = {"row_filters": True} if protection == "row filter" else {}
        read = statement(f"SELECT id, pin FROM {table} WHERE id = :id", "read", filtered, id="integer")
        fact = {"facts": {"row": {"action": "read", "params": {"id": "params.id"}}}} | filtered
        undo = {"action": "change", "params": {"id": "params.id", "to": "before.rows[0].pin"}}
        watched = fact | {"snapshot": {"action": "read", "params": {"id": "id"}}, "undo": undo}
        update = f"UPDATE {table} SET pin = :to WHERE id = :id"
        actions = [
            {"name": "select"} | of_reads,
            read | of_reads,
            read | of_reads | {"name": "cached", "cache_ttl": "1h"},
            read | of_reads | {"name": "held", "auth_level": 2},
            statement(update, "change", watched | {"auth_level": 2}, id="integer", to="string"),
            statement(update, "fail", fact, id="integer", to="string"),
        ]
        probe = {"id": "db", "type": "database", "target": self.db.url, "permissions": ["select", "update"]}
        self.reach.apply(
            probe | {"actions": actions} | OPEN_TO_SUPPORT | of_probe,
            events={"url": self.receiver.url, "secret": SECRET},
        )
        self.agent, self.person = self.reach.agent(self.user), self.reach.person(self.user)

    def ask(self, action, params=ROW):
        self.calls[action] = self.agent.call(action, params, key=action)
        return self.calls[action]

    def confirmed(self, call):
        if call.get("status") != "pending_approval":
            return call
        self.person.review(call)
        return self.agent.wait(call)

    def page(self, path):
        return html.unescape(self.person.get(path).text)


def a_call(scene):
    return scene.ask("read"), scene.agent.tool("db_select", {"table": "people"})


def a_join(scene):
    twice = {"table": "people", "joins": [{"table": "people", "as": "p", "on": ["people.id", "p.id"]}]}
    return scene.agent.call("db_select", twice)


def an_alias(scene):
    named = {"table": "people", "columns": [{"column": "pin", "as": "code"}]}
    least = {"table": "people", "aggregates": [{"function": "min", "column": "pin"}]}
    return [scene.agent.call("db_select", question) for question in (named, least)]


def the_cache(scene):
    return [scene.agent.call("cached", ROW) for _ in range(2)][1]


def an_event(scene):
    call = scene.ask("held")
    if call["approval"]:
        scene.confirmed(call)
        eventually(lambda: scene.receiver.received)
    return [event.json for event in scene.receiver.received]


def an_error(scene):
    call = scene.ask("fail", ROW | {"to": "x"})
    return call, scene.page(call_page(call))


def a_fact(scene):
    body = {"action": "change", "params": ROW | {"to": "new"}, "dry_run": "facts"}
    return scene.agent.post("/calls", body), scene.ask("change", ROW | {"to": "new"})


def a_preview(scene):
    return scene.page(scene.calls["change"]["approval"]["url"])


def a_snapshot(scene):
    return scene.page(call_page(scene.confirmed(scene.calls["change"])))


def an_undo(scene):
    undo = scene.agent.post(f"/calls/{scene.calls['change']['id']}/undo", {})
    page = undo.get("approval") and scene.page(undo["approval"]["url"])
    return undo, page, scene.person.get("/api/v1/approvals").text


def a_plan(scene):
    steps = [
        {"id": "read", "action": "read", "params": ROW},
        {"id": "copy", "action": "change", "params": ROW, "from": {"to": "read.rows.0.pin"}},
    ]
    plan = scene.agent.plan(*steps, key="plan")
    scene.agent.post(f"/plans/{plan['id']}/cancel", {})
    return plan


def a_plans_page(scene):
    return scene.page(f"/admin/gateway/plan/{a_plan(scene)['id']}/change/")


def the_call_list(scene):
    return scene.agent.get("/calls"), scene.agent.tool("reach_list_calls"), scene.page("/admin/gateway/call/")


def a_call_page(scene):
    return [scene.page(call_page(call)) for call in scene.calls.values()]


def a_repeat(scene):
    return scene.ask("read")


def memory(scene):
    return scene.agent.get("/memories")


def an_export(scene):
    return scene.reach.events(), scene.reach.run("calls", "export", "--since", scene.reach.since)


# In the order in which they are taken. Those of the second list give what was stored before.
LIVE = [
    a_call,
    a_join,
    the_cache,
    an_event,
    an_alias,
    an_error,
    a_plan,
    a_plans_page,
    a_fact,
    a_preview,
    a_snapshot,
]
STORED = [a_plan, an_undo, the_call_list, a_call_page, a_repeat, memory]


def leaks(scene, ways):
    return {way.__name__ for way in ways if HIDDEN in str(way(scene))}
