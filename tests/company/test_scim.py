"""SCIM, with scim2-tester and the requests that Entra and Okta document; and `user import --complete`."""

import uuid

import pytest

from harness.clients import http
from harness.shop import ORDER, REFUND, shop

pytestmark = pytest.mark.system
CORE, ENTERPRISE = (
    "urn:ietf:params:scim:schemas:core:2.0:",
    "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User",
)


class Directory:
    def __init__(self, site):
        self.token = site.run("key", "create", "--scim").strip()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/scim+json"}
        self.client = http(f"{site.url}/scim/v2", headers=headers)

    def add(self, kind, **attributes):
        made = self.client.post(f"/{kind}s", json={"schemas": [CORE + kind]} | attributes)
        assert made.status_code == 201, made.text
        return made.json()["id"]

    def address(self, resource):
        return f"/{'Users' if resource[0] == 'u' else 'Groups'}/{resource}"

    def get(self, resource):
        return self.client.get(self.address(resource)).json()

    def patch(self, resource, *operations):
        body = {"schemas": ["urn:ietf:params:scim:api:messages:2.0:PatchOp"], "Operations": operations}
        return self.client.patch(self.address(resource), json=body).status_code

    def find(self, kind, condition):
        return [
            one["id"]
            for one in self.client.get(f"/{kind}s", params={"filter": condition}).json().get("Resources", [])
        ]


def replace(path, value, op="Replace"):
    return {"op": op, "path": path, "value": value}


def name():
    return f"p{uuid.uuid4().hex[:8]}"


@pytest.fixture
def directory(reach):
    return Directory(reach)


def test_scim2_tester(installation):
    import httpx2
    from scim2_client.engines.httpx2 import SyncSCIMClient
    from scim2_tester import check_server

    installation.serve()
    headers = {"Authorization": f"Bearer {Directory(installation).token}"}
    client = SyncSCIMClient(
        httpx2.Client(base_url=f"{installation.url}/scim/v2", headers=headers, timeout=60)
    )
    results = check_server(client, seed=1)
    failed = [
        (one.title, one.reason) for one in results if one.status.name in ("ERROR", "CRITICAL", "DEVIATION")
    ]
    assert failed == [] and len(results) > 100


def test_entra(reach, directory, target):
    boss, upn, group = directory.add("User", userName=name()), f"{name()}@example.com", name()
    reach.apply(shop(target, allow=[f"group:{group}"]))
    assert directory.find("User", f'userName eq "{upn}"') == []
    user = directory.add(
        "User",
        schemas=[CORE + "User", ENTERPRISE],
        userName=upn,
        externalId="e-" + upn,
        active=True,
        roles=[{"value": "admin"}],
        emails=[{"primary": True, "type": "work", "value": upn}],
        **{ENTERPRISE: {"department": "Sales"}},
    )
    assert (
        directory.find("User", f'userName eq "{upn.upper()}"')
        == directory.find("User", f'externalId eq "e-{upn}"')
        == [user]
    )
    changes = (
        replace('emails[type eq "work"].value', "new@corp.local"),
        replace(f"{ENTERPRISE}:manager", boss, "Add"),
    )
    assert (
        directory.patch(user, *changes, replace('addresses[type eq "work"].locality', "Oslo", "Add")) == 204
    )
    stored = f"SELECT email, manager_id, is_superuser, department_id IS NOT NULL FROM accounts_user WHERE username = '{upn}'"
    assert reach.sql(stored) == [("new@corp.local", int(boss[1:]), False, True)]

    team, agent = directory.add("Group", displayName=group, members=[]), reach.agent(upn)
    joining = [{"$ref": None, "value": user}, {"value": boss}]
    assert agent.call("get_order", ORDER).http == 403
    assert directory.patch(team, replace("members", joining, "Add")) == 204
    assert directory.patch(team, replace("members", joining[1:], "Remove")) == 204
    assert directory.find("Group", f'id eq "{team}" and members[value eq "{user}"]') == [team]
    assert [one["value"] for one in directory.get(team)["members"]] == [user]
    waiting = agent.call("refund_order", REFUND)

    # A leaver is renamed, and may come back.
    assert (
        directory.patch(user, replace("active", "False"), replace("userName", uuid.uuid4().hex + upn)) == 204
    )
    assert agent.call("get_order", ORDER).http == 401 and reach.person("fiona").review(waiting).http == 409
    assert directory.patch(user, replace("active", "True"), replace("userName", upn)) == 204
    assert (agent.call("get_order", ORDER).http, reach.agent(upn).call("get_order", ORDER).http) == (401, 200)
    assert (
        directory.client.delete(f"/Users/{user}").status_code == 204
        and directory.get(user)["status"] == "404"
    )
    assert directory.add("User", userName=upn, externalId="e-" + upn) == user
    directory.client.delete(f"/Users/{user}")
    assert directory.add("User", userName=upn, externalId="a-namesake") != user
    assert reach.agent(upn).call("get_order", ORDER).http == 403


def test_okta_and_renamed_groups(reach, directory, target):
    known, granted, other = reach.new_user("--email", email := f"{name()}@example.com"), name(), name()
    user = directory.add(
        "User", userName=email, emails=[{"value": email}], password="chosen-by-okta", groups=[]
    )
    assert reach.sql(f"SELECT username FROM accounts_user WHERE id = {user[1:]}") == [(known,)]
    reach.apply(shop(target, allow=[f"group:{granted}"], approvers=[f"group:{other}"]))
    team, agent = directory.add("Group", displayName=granted, members=[{"value": user}]), reach.agent(known)
    renamed = {"schemas": [CORE + "Group"], "id": team, "displayName": name()}
    assert directory.client.put(f"/Groups/{team}", json=renamed).status_code == 200
    assert directory.patch(team, {"op": "replace", "value": {"id": team, "displayName": other}}) == 409
    assert (
        directory.get(team)["displayName"] == renamed["displayName"]
        and agent.call("get_order", ORDER).http == 200
    )
    assert directory.patch(team, {"op": "remove", "path": f'members[value eq "{user}"]'}) == 204
    assert agent.call("get_order", ORDER).http == 403
    assert directory.patch(user, {"op": "replace", "value": {"active": False}}) == 204
    assert agent.call("get_order", ORDER).http == 401 and "chosen-by-okta" not in str(
        reach.sql("SELECT * FROM accounts_directoryentry")
    )


def test_a_role_is_never_gained_or_taken_over(reach, directory):
    auditor = reach.new_user("--auditor", "--email", "own@example.com")
    user = directory.add("User", userName=auditor, emails=[{"value": "first@example.com"}])
    stored = f"SELECT email, is_active, is_auditor FROM accounts_user WHERE username = '{auditor}'"
    assert directory.patch(user, replace("emails", [{"value": "thief@example.com"}])) == 400
    assert directory.patch(user, replace("active", False)) == 204
    assert reach.sql(stored) == [("own@example.com", False, True)]
    assert directory.patch(user, replace("active", True)) == 204
    assert reach.sql(stored) == [("own@example.com", True, False)]


def test_a_bad_request_gets_scims_error_and_changes_nothing(reach, directory):
    client, taken = directory.client, name()
    user, team = directory.add("User", userName=taken), directory.add("Group", displayName=name())
    before, person = len(reach.events()), {"schemas": [CORE + "User"]}
    answers = [
        client.post("/Users", content=b"{"),
        client.post("/Users", content=b"[" * 100_000),
        client.post("/Users", json=person | {"userName": " "}),
        client.post("/Users", json=person | {"userName": "a\0b"}),
        client.post("/Users", json=person | {"userName": taken.upper()}),
        client.post(
            "/Groups", json={"schemas": [CORE + "Group"], "displayName": name(), "members": [{"value": "u0"}]}
        ),
        client.get("/Users", params={"filter": "userName eq"}),
        client.get("/Users/u99999999999999999999"),
        client.get("/Users", headers={"Authorization": "Bearer wrong"}),
    ]
    assert [one.status_code for one in answers] == [400, 400, 400, 400, 409, 400, 400, 404, 401]
    assert all(one.json()["schemas"] == ["urn:ietf:params:scim:api:messages:2.0:Error"] for one in answers)
    assert directory.patch(team, replace("members", [{"value": user}, {"value": "x"}], "add")) == 400
    assert len(reach.events()) == before and "members" not in directory.get(team)
    reach.run("key", "revoke", directory.token)
    assert client.get("/Users").status_code == 401


def test_a_complete_file_disables_those_whom_it_leaves_out(installation):
    def import_(count, *options):
        (sheet := installation.folder / "people.csv").write_text(
            "\n".join(["username", *(f"p{n}" for n in range(count))])
        )
        return installation.attempt("user", "import", str(sheet), *options)

    installation.add_user("by-hand")
    import_(20)
    assert "- p19" in import_(19, "--complete").stderr
    assert "--many" in import_(9, "--complete", "--yes").stderr
    assert installation.sql("SELECT username FROM accounts_user WHERE NOT is_active") == [("p19",)]
    assert "Disabled 10." in import_(9, "--complete", "--many").stdout
