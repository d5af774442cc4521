import hashlib
import json
import re
import textwrap

import pytest

from agent_reach.receipts import InvalidReceipt, check_receipt
from harness.installation import Installation
from harness.programs import eventually
from harness.shop import ORDER, REFUND, get_order, refund_order, shop
from harness.tampering import drop_triggers
from harness.vendors import Vendors


@pytest.fixture
def approved(reach, target):
    reach.apply(shop(target, get_order(), refund_order(sensitive=["note"])))
    agent = reach.agent()
    call = agent.call("refund_order", REFUND | {"note": "private"}, reason="退款 é")
    agent.call("get_order", {"order_id": "of-another-call"})
    reach.person("fiona").review(call)
    return agent.wait(call)


def test_a_receipt_is_checked_with_nothing_but_the_public_key(reach, approved, tmp_path):
    text, key = reach.run("audit", "receipt", approved["id"][:8]), reach.run("audit", "public-key").strip()
    assert "of-another-call" not in text and "private" not in text
    outsider = Installation(tmp_path / "elsewhere")
    (outsider.folder / "receipt.json").write_text(text, "utf-16")  # as PowerShell saves it
    assert "call.reviewed  user:fiona" in outsider.run("audit", "check-receipt", "receipt.json", "--key", key)
    assert outsider.attempt("audit", "check-receipt", "receipt.json", "--key", "ab" * 32).returncode == 1
    assert [path.name for path in outsider.folder.iterdir()] == ["receipt.json"]
    download = f"/admin/gateway/call/{approved['id']}/do/receipt/"
    assert check_receipt(reach.person("audrey").post(download).text, key)["call_id"] == approved["id"]
    assert reach.person("sam").post(download).status_code == 403


def test_changing_any_byte_of_a_receipt_fails_it(reach, approved):
    receipt, key = json.loads(reach.run("audit", "receipt", approved["id"])), reach.run("audit", "public-key")
    whole = json.dumps(receipt, separators=(",", ":"), ensure_ascii=False).encode()
    assert check_receipt(whole, key) == receipt
    changed = [whole[:n] + bytes([whole[n] ^ (1, 32)[n % 2]]) + whole[n + 1 :] for n in range(len(whole))]
    fewer = receipt | {part: receipt[part][1:] for part in ("events", "proofs")}
    for text in [*changed, json.dumps(fewer), b'{"call_id":"another",' + whole[1:]]:
        with pytest.raises(InvalidReceipt):
            check_receipt(text, key)


def test_the_tree_is_that_of_rfc_9162_across_tiles(reach):
    from agent_reach.receipts import leaf_hash
    from audit import chain, heads, reading, tree
    from audit.models import Kind

    def root(leaves):
        if len(leaves) == 1:
            return leaves[0]
        half = max(2**n for n in range(20) if 2**n < len(leaves))
        return hashlib.sha256(b"\1" + root(leaves[:half]) + root(leaves[half:])).digest()

    for count in (1, 255, 600):
        chain.record_many(Kind.EXPORTED, [({}, {})] * count, actor="test")
        last = heads.sign_head()["seq"]
    leaves = [leaf_hash(row.seq, row.digest, row.signed_text) for row in reading.rows_between(1, last)]
    for size in (1, 2, 255, 256, 257, 512, 769, last):
        assert tree.Tree(size).root() == root(leaves[:size])


REWRITE = """
from audit.append import link
from audit.models import *
from audit.signing import sign
Body.objects.filter(pk=2).update(text="{}")
previous = GENESIS
for event in Event.objects.order_by("seq"):
    event.digest = sign("event", event.signed_text(event.body.text))
    event.hash = previous = link(previous, event.digest)
    event.save()
Head.objects.update(hash=previous)
Checkpoint.objects.all().delete()
Tile.objects.all().delete()
"""


def test_a_head_that_was_sent_out_shows_a_rewrite_by_the_holder_of_every_key(installation, target):
    site, vendors = installation, Vendors(target)
    site.variables |= {"REACH_HEADS_VIA": "chat", "REACH_SIGNING_KEYS": "first"}
    site.add_user("sam", "--group", "support")
    site.apply(shop(target), vendors.probe("slack_bot"))
    site.serve()
    call = site.agent().call("get_order", ORDER)
    sent = eventually(lambda: next((asked for asked in target.writes if b"head " in asked.body), None))
    site.stop()
    (site.folder / "kept.txt").write_text(sent.json["text"])
    (site.folder / "old.json").write_text(site.run("audit", "receipt", call["id"]))

    site.variables["REACH_SIGNING_KEYS"] = "second, first"
    new, old, _ = site.run("audit", "public-key", "--all").split()
    check_receipt((site.folder / "old.json").read_text(), old)
    check_receipt(site.run("audit", "receipt", call["id"]), new)
    assert "OK" in site.run("audit", "verify", "--head", "kept.txt", "--head", site.run("audit", "head"))
    line = site.run("audit", "head").strip()
    assert "OK" in site.run("audit", "verify", "--head", "\r\n> ".join(textwrap.wrap(line, 76)))
    assert "cut short" in site.attempt("audit", "verify", "--head", f"{line}\n{line[:150]}").stderr

    drop_triggers(site)
    site.run("manage", "shell", "-c", REWRITE)
    (site.folder / "logs/reach-audit.log").write_text("")
    assert "OK" in site.run("audit", "verify")
    found = site.attempt("audit", "verify", "--head", "kept.txt")
    assert found.returncode == 1 and re.search("rewritten .* the head that you gave", found.stdout)
    site.sql(f"UPDATE audit_event SET actor = 'someone' WHERE call_id = '{call['id']}'")
    assert "was altered" in site.attempt("audit", "receipt", call["id"]).stderr
