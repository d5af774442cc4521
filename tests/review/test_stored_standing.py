"""A standing approval that an earlier release stored gets the narrower meaning."""

import subprocess
from pathlib import Path

import pytest

from harness.installation import STARTUP, Installation
from harness.shop import REFUND, refund_order, shop

pytestmark = pytest.mark.system


def test_only_a_cap_that_was_chosen_survives_the_upgrade(tmp_path, target, request):
    archive = subprocess.run(
        ["git", "archive", "80f71b1"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the release")
    subprocess.run(["tar", "-x"], cwd=tmp_path, input=archive.stdout, check=True)
    site = Installation(tmp_path / "project", PYTHONPATH=f"{tmp_path}:{STARTUP}")
    request.addfinalizer(site.stop)
    site.add_user("sam", "--group", "support")
    site.add_user("fiona", "--group", "finance")
    keys = {"standing_approvals": {"for": "8h", "calls": 50}, "dedupe_window": 0}
    site.write(shop(target, refund_order(**keys), refund_order(name="tip", **keys)))
    site.serve()
    agent, fiona = site.agent(), site.person("fiona")
    for action, terms in (("refund_order", {}), ("tip", {"caps": {"amount": 150}})):
        fiona.review(call := agent.call(action, REFUND), standing=terms)
        agent.wait(call)
    assert agent.call("tip", REFUND | {"order_id": "8"}).http == 200
    site.stop()

    del site.variables["PYTHONPATH"]
    site.serve()
    changes = ({}, {"amount": 99}, {"order_id": "9"})
    answers = [[agent.call(name, REFUND | one).http for one in changes] for name in ("refund_order", "tip")]
    assert answers == [[200, 202, 202], [200, 200, 202]]
