"""`reach apply FOLDER`, and `use`."""

import shutil

from harness.blank import database_for
from harness.shop import ORDER, REFUND, get_order, shop
from harness.teams import PAYMENTS, manifest, write_files

RULES = {"rules": [{"id": "none", "actions": ["refund_order"], "then": "deny"}]}


def test_a_folder_is_applied_whole_or_not_at_all(reach, target, tmp_path):
    other = shop(target, get_order(name="get_stock"), id="stock")
    folder = write_files(
        tmp_path / "config",
        a=manifest("bot", {"id": "shop", "use": ["get_order"]}, other),
        b=manifest("clerk", shop(target), "stock"),
        limits={"rules": [{"id": "typo", "actions": ["refund_ordr"], "then": "deny"}]},
        package={"name": "${{ not ours }}"},
    )
    refused = reach.attempt("apply", folder)
    assert refused.returncode == 1 and "Did you mean 'refund_order'" in refused.stderr
    assert reach.sql("SELECT slug FROM probes_probe WHERE state = 'active'") == []

    write_files(tmp_path / "config", limits=RULES)
    checked = reach.attempt("apply", "--check", folder)
    assert checked.returncode == 1 and "+ probe shop\n" in checked.stdout and "t0ken" not in checked.stdout
    assert "package.json is neither a manifest nor a policy" in reach.run("apply", folder)
    assert "No changes" in reach.run("apply", "--check", folder)
    bot, clerk = reach.agent(), reach.agent(agent="clerk")
    assert sorted(bot.tools()) == ["get_order", "get_stock"] and bot.call("refund_order", REFUND).http == 404
    reach.run(
        "apply", reach.write(name="applied.yaml", id="third")
    )  # which applies the project's own policies
    assert clerk.call("refund_order", REFUND).http == 403

    # Another checkout, in which two files are gone.
    copy = shutil.copytree(
        folder, tmp_path / "checkout", ignore=shutil.ignore_patterns("a.json", "limits.json")
    )
    write_files(copy, b=manifest("clerk", shop(target)))
    reach.run("apply", str(copy))
    checked = reach.attempt("apply", "--check", str(copy))
    assert checked.returncode == 1 and "- agent bot" in checked.stdout and "- policy limits" in checked.stdout
    assert bot.call("get_stock", ORDER).http == 200
    reach.run("apply", "--prune", str(copy))
    assert (bot.call("get_stock", ORDER).http, clerk.call("refund_order", REFUND).http) == (401, 202)
    assert "No changes" in reach.run("apply", "--check", str(copy))


def test_faults_name_their_files(reach, target, tmp_path):
    twice = write_files(
        tmp_path / "twice", a=manifest("bot", shop(target)), b=manifest("clerk", shop(target))
    )
    assert "both define the probe 'shop'" in reach.attempt("apply", twice).stderr
    using = manifest("clerk", {"id": "shop", "use": ["get_ordr"]})
    assert (
        "b.json:1: probes[0].use[0]: shop has no action"
        in reach.attempt("apply", write_files(tmp_path / "twice", b=using)).stderr
    )
    assert "no manifest and no policy" in reach.attempt("apply", write_files(tmp_path / "empty")).stderr


def test_an_export_gives_an_empty_installation_the_same_configuration(installation, target, tmp_path):
    auth = {"type": "bearer", "token": "${file:/run/secrets/shop}"}
    folder = write_files(
        tmp_path / "config",
        a=manifest("bot", {"id": "shop", "use": ["get_order"]}, owners="user:ann"),
        b=manifest("clerk", shop(target, auth=auth, agents=["bot"], **PAYMENTS)),
        limits=RULES | PAYMENTS,
    )
    installation.arrange("apply", folder)
    (tmp_path / "all").mkdir()
    (tmp_path / "all/all.yaml").write_text(exported := installation.arrange("export", "--all"))
    assert all(
        text in exported for text in ("use:", "user:ann", " ${file:/run/secrets/shop}", "group:payments")
    )
    empty = type(installation)(tmp_path / "second", **database_for(tmp_path / "second"))
    empty.arrange("apply", str(tmp_path / "all"))
    assert empty.arrange("export", "--all") == exported
