"""The number of database queries in a call, which is what its speed rests on."""

import pytest
from django.db import connection
from django.test import Client

from harness.shop import ORDER, REFUND, direct_write, get_order, shop

QUERIES = {"read": {"postgresql": 4, "sqlite": 16}, "write": {"postgresql": 7, "sqlite": 19}}


@pytest.mark.parametrize("effect", ["read", "write"])
def test_queries_in_a_call(reach, target, effect, caplog):
    caplog.set_level("WARNING", "reach_platform")
    reach.apply(shop(target, get_order(), direct_write()))
    client, made = Client(headers={"Host": "127.0.0.1", "Authorization": f"Bearer {reach.agent().key}"}), []
    action, params = ("get_order", ORDER) if effect == "read" else ("refund_order", REFUND)

    def count(execute, sql, *arguments):
        made.append(sql)
        return execute(sql, *arguments)

    for note in "ab":  # the first call also opens the session
        made.clear()
        with connection.execute_wrapper(count):
            body = {"action": action, "params": params | {"note": note}}
            assert client.post("/api/v1/calls", body, content_type="application/json").status_code == 200
    assert len(made) == QUERIES[effect][connection.vendor], "\n".join(sql.strip()[:120] for sql in made)
