"""The log stays sound, and searchable, while it grows, its file fails, people are renamed and calls are pruned."""

from django.db import connection

from audit.verify import verify
from harness.clients import PASSWORD, Person
from harness.shop import ORDER, ORDER_FACT, REFUND, SNAPSHOT, direct_write, get_order, keep_accounts, shop


def test_a_log_verifies_while_it_grows(reach, target):
    reach.apply(shop(target))
    agent = reach.agent()

    def read_first(execute, *query):
        agent.result("get_order", ORDER)
        return execute(*query)

    with connection.execute_wrapper(read_first):
        assert verify().faults == []


def test_a_torn_mirror_line_is_a_warning_and_a_failed_write_an_alert(installation):
    installation.add_user("sam")
    mirror = installation.folder / "logs/reach-audit.log"
    first = mirror.read_text().splitlines()[0]
    with mirror.open("a") as file:  # as earlier releases left it: the next event on the torn line
        file.write(first[:60].replace('"seq":1,', '"seq":2,') + first + "\n" + first[:60])
    installation.add_user("sue")
    assert mirror.read_text().splitlines()[-2] == first[:60]
    verified = installation.attempt("audit", "verify")
    assert verified.returncode == 0 and "2 line(s)" in verified.stdout + verified.stderr

    mirror.unlink()
    mirror.mkdir()
    installation.run("user", "add", "sal")
    [(message,)] = installation.sql("SELECT message FROM gateway_alert WHERE kind = 'mirror'")
    assert "could not be written" in message


def test_a_person_is_found_under_every_name_and_their_new_password_is_an_event(reach):
    from audit.actors import Actor
    from reach_platform.accounts.models import User
    from reach_platform.gateway.config.changes import changing

    old = reach.new_user("--group", "support")
    passwords = dict.fromkeys(("new_password1", "new_password2"), f"{PASSWORD}-2")
    Person(reach.url, old).save("/admin/password_change/", old_password=PASSWORD, **passwords)
    before = reach.events("--user", old)
    assert before[-1]["actor"] == f"user:{old}" and "password" in str(before[-1]["body"]["changes"])

    with changing(Actor("test")) as changes:
        changes.watch(user := User.objects.get(username=old))
        user.username = new = f"{old}-married"
        user.save()
    after = reach.events("--user", new)
    assert after[:-1] == before and reach.events("--user", old) == after

    reach.add_user(old)  # someone else
    assert reach.events("--user", new) == after and len(reach.events("--user", old)) == 1


def test_pruning_removes_error_bodies_and_facts_but_totals_still_hold(reach, target):
    keep_accounts(target)["paid"] = 54321
    target.routes["GET /orders/8"] = lambda request: request.reply(400, {"why": "private-words"})
    reach.write_policy(
        {
            "id": "seen",
            "actions": ["refund_order"],
            "when": "facts.order.paid > 0",
            "then": "deny",
            "mode": "watch",
        },
        {
            "id": "cap",
            "actions": ["refund_order"],
            "total": {"sum": "facts.order.paid", "by": "user.name", "window": "1h"},
            "when": "total > 60000",
            "then": "deny",
        },
    )
    reach.apply(shop(target, get_order(), direct_write(facts={"order": ORDER_FACT})))
    agent = reach.agent(reach.new_user("--group", "support"))
    calls = [agent.call("get_order", {"order_id": "8"}), agent.call("refund_order", REFUND)]
    ids = ", ".join(f"'{call['id'].replace('-', '')}'" for call in calls)

    def kept():
        stored = str(reach.sql(f"SELECT * FROM gateway_call WHERE id IN ({ids})"))
        return [text for text in ("private-words", "54321") if text in stored]

    assert kept() == ["private-words", "54321"]
    reach.run("prune", "--results", "0s")
    assert kept() == [] and agent.wait(calls[0])["error"]["code"] == calls[0]["error"]["code"]
    assert agent.call("refund_order", REFUND | {"amount": 1})["status"] == "denied"


def test_doctor_names_an_undo_that_cannot_see_later_changes(reach, target):
    undo = {"action": "seeing", "params": {"order_id": "params.order_id", "amount": "params.amount"}}
    writes = direct_write(name="blind", undo=undo), direct_write(name="seeing", undo=undo, snapshot=SNAPSHOT)
    reach.apply(shop(target, get_order(), *writes))
    said = " ".join(reach.attempt("doctor").stdout.split())
    assert "An undo of blind waits" in said and "An undo of seeing" not in said
