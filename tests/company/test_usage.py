"""`reach usage` and its page."""

import json
import re
from datetime import UTC, datetime, timedelta

from harness.programs import eventually
from harness.shop import ORDER, REFUND
from harness.teams import two_teams


def test_usage_is_counted_and_stays_right_after_pruning(installation, target):
    site = two_teams(installation, target)
    sam, fiona, pat = site.agent(), site.agent("fiona"), site.person("pat")
    size = len(json.dumps(sam.result("get_order", ORDER), separators=(",", ":")))
    site.person("fiona").review(refund := sam.call("refund_order", REFUND))
    sam.wait(refund)
    assert fiona.call("get_order", ORDER).http == 403

    def usage(by, since="30d"):
        rows = json.loads(site.arrange("usage", "--since", since, "--by", by, "--format", "json"))
        return {row.pop("key"): list(row.values()) for row in rows}

    by_user = usage("user")
    assert {name: row[:4] for name, row in by_user.items()} == {"sam": [2, 1, 0, 1], "fiona": [1, 0, 1, 0]}
    assert abs(usage("action")["get_order"][4] - size / 4) <= 1 and list(usage("department")) == [None]

    past = f"'{datetime.now(UTC) - timedelta(days=40):%Y-%m-%d %H:%M:%S}'"
    site.sql(
        f"UPDATE gateway_call SET created_at = {past}, updated_at = {past}",
        f"UPDATE accounts_key SET created_at = {past}",
        f"UPDATE accounts_session SET used_at = {past}",
        f"UPDATE probes_historicalprobegroupgrant SET history_date = {past}",
    )
    eventually(lambda: site.sql("SELECT 1 FROM gateway_dayusage"), timeout=60)
    site.arrange("prune", "--results", "1d")
    assert (usage("user"), usage("user", "60d")) == ({}, by_user)

    page = "/admin/gateway/call/usage/"
    assert "refund_order" in pat.read(f"{page}?days=90&by=action")
    assert "Usage" in re.search("<h1.*?</h1>", pat.read(page), re.S)[0]
    assert "group:support may call shop" in pat.read(page) and sam.client.headers["Authorization"][
        7:26
    ] in pat.read(page)
    assert pat.post(page, of="probe:zebra", principal="group:support").status_code == 403
    pat.post(page, of="probe:shop", principal="group:support")
    assert sam.call("get_order", ORDER).http == 403
