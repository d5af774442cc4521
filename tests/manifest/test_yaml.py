import json

from hypothesis import given
from hypothesis import strategies as st

from harness.shop import ORDER_FACT, REFUND, get_order, keep_accounts, refund_order, shop
from reach_platform.manifest.files.yaml_parser import parse
from reach_platform.manifest.files.yaml_writer import as_yaml

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8) | st.sampled_from(
    ["<<", "no", "1e3", "007", "a: b", "a #b", "- a", "~", "a\u2028b", "a\x85b", "k" * 1100]
)
VALUES = st.recursive(
    TEXT | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
def test_what_is_written_reads_back_the_same(value):
    assert parse(as_yaml({"value": value}, escape=False), None).data == {"value": value}


def test_size_is_counted_after_aliases_at_every_door(reach, target, tmp_path):
    repeated = f"a: &a {'x' * 20_000}\nb: &b [{'*a,' * 250}]\nc: [{'*b,' * 240}]\n"
    (path := tmp_path / "big.yaml").write_text(repeated)
    options = ("--id", "api", "--base-url", target.url)
    said = [
        reach.attempt(*command, str(path)).stderr
        for command in (["apply"], ["policy", "replay"], ["policy", "test"], ["import", "openapi", *options])
    ]
    form = {"probe_id": "api", "base_url": target.url}
    said.append(reach.person("admin").upload("/admin/probes/probe/import/", "big.yaml", repeated, **form))
    assert ["big.yaml:3: the file is over 10 MB once its aliases" in text for text in said] == [True] * 5
    path.write_text(f"a: &a [{'1,' * 2000}]\nb: [{'*a,' * 600}]\n")
    assert "more than 1,000,000 values" in reach.attempt("apply", str(path)).stderr


def test_facts_may_stand_in_any_order_but_not_in_a_cycle(reach, target, tmp_path):
    def manifest(order):
        facts = {"again": {"action": "get_order", "params": {"order_id": "facts.order.id"}}, "order": order}
        return {"agent": {"id": "bot"}, "probes": [shop(target, get_order(), refund_order(facts=facts))]}

    keep_accounts(target)
    reach.write_policy(
        {
            "id": "paid",
            "actions": ["refund_order"],
            "when": "params.amount > facts.again.paid",
            "then": "deny",
        }
    )
    (path := tmp_path / "sorted.json").write_text(json.dumps(manifest(ORDER_FACT), sort_keys=True))
    reach.run("apply", str(path))
    agent = reach.agent()
    assert [agent.call("refund_order", REFUND | {"amount": n}).http for n in (500, 501)] == [202, 403]
    path.write_text(json.dumps(manifest(ORDER_FACT | {"params": {"order_id": "facts.again.id"}})))
    assert "form a cycle: again → order → again" in reach.attempt("apply", str(path)).stderr
