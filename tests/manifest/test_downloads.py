"""What the admin and `reach export` write can be applied as it is, and no file is skipped silently."""

import pytest

from harness.blank import database_for
from harness.installation import Installation
from harness.shop import (
    ORDER,
    ORDER_FACT,
    REFUND,
    TOKEN,
    WITHIN_PAID,
    get_order,
    keep_accounts,
    refund_order,
    shop,
)

NO_REFUNDS = "rules:\n  - {id: none, actions: [refund_order], then: deny}\n"


@pytest.fixture
def policies(reach):
    folder = reach.folder / "policies"
    folder.mkdir(exist_ok=True)
    yield folder
    for path in folder.iterdir():
        path.rmdir() if path.is_dir() else path.unlink()


def download(reach, model, name):
    return reach.person("admin").get(reach.page_of(model, name).replace("change/", "yaml/?download")).text


def test_a_downloaded_policy_applies_from_the_folder(reach, target, policies):
    reach.write_policy({"id": "none", "actions": ["refund_order"], "then": "deny"}, name="rules")
    reach.apply(shop(target))
    agent, text = reach.agent(), download(reach, "policy", "rules")
    (policies / "rules.yaml").write_text(text)
    assert "both the policy 'rules'" in reach.attempt("apply", str(reach.folder / "applied.yaml")).stderr
    (policies / "rules.json").unlink()
    for name in ("rules.yaml", "rules (1).YML"):
        (policies / name).write_text(text)
        reach.apply(shop(target))
        assert agent.call("refund_order", REFUND).http == 403
        (policies / name).unlink()
    reach.apply(shop(target))
    assert agent.call("refund_order", REFUND).http == 202


def test_a_file_that_is_not_applied_is_named(reach, target, policies):
    (policies / "more").mkdir()
    for name in ("rules.yaml.txt", ".hidden.json"):
        (policies / name).write_text(NO_REFUNDS)
    reach.write_code("shop.yaml", "probes: []")
    (policies / ".gitkeep").touch()
    said = reach.apply(shop(target))
    for name in ("policies/more", "policies/rules.yaml.txt", "policies/.hidden.json", "probes/shop.yaml"):
        assert f"{name} is not applied" in said
    assert ".gitkeep" not in said
    (policies / "bot.yaml").write_text(reach.run("export", "bot"))
    assert (
        "bot.yaml: this is not a policy" in reach.attempt("apply", str(reach.folder / "applied.yaml")).stderr
    )


def test_each_download_applies_as_it_is_and_with_an_edit(reach, target, tmp_path):
    reach.write_policy(WITHIN_PAID)
    reach.apply(shop(target, get_order(timeout="7s"), refund_order(facts={"order": ORDER_FACT})))
    for model, name in {"agent": "bot", "probe": "shop", "policy": "policy", "action": "get_order"}.items():
        (path := tmp_path / f"{name}.yaml").write_text(download(reach, model, name))
        assert "No changes" in reach.run("apply", "--check", str(path)), model
    path.write_text(path.read_text().replace("7s", "8s"))
    assert "1 change(s) made" in reach.run("apply", str(path))
    assert "8s" in download(reach, "action", "get_order")
    assert reach.agent().call("get_order", ORDER).http == 200
    assert list(reach.agent().tools()) == ["get_order", "refund_order"]


def test_the_whole_configuration_moves_to_another_installation(installation, target, tmp_path):
    keep_accounts(target)
    first = Installation(tmp_path / "first", **database_for(tmp_path / "first"))
    first.write_policy(WITHIN_PAID)
    actions = [get_order(), refund_order(facts={"order": ORDER_FACT})]
    first.apply(shop(target, *actions, get_order(name="dropped")))
    first.apply(shop(target, *actions))
    first.apply("shop", id="second")
    (path := tmp_path / "all.yaml").write_text(text := first.run("export", "--all"))
    assert TOKEN not in text
    assert "No changes" in first.run("apply", "--check", str(path))

    installation.variables["REACH_SECRET_SHOP"] = TOKEN
    installation.add_user("sam", "--group", "support")
    installation.run("apply", str(path))
    assert installation.run("export", "--all") == text
    installation.serve()
    agent = installation.agent(agent="second")
    assert list(agent.tools()) == ["get_order", "refund_order"]
    assert agent.call("refund_order", REFUND | {"amount": 501}).http == 403
