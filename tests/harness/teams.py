"""Two teams, each with a probe, an agent and a policy. Everything of the second has `zebra` in it."""

import json

from harness.shop import get_order, refund_order, shop

PEOPLE = {"sam": "support", "fiona": "finance", "pat": "payments", "pia": "payments", "hal": "hr"}
PAYMENTS, HR = {"owners": ["group:payments"]}, {"owners": ["group:hr"]}


def write_files(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return str(folder)


def manifest(agent, *probes, **keys):
    return {"agent": {"id": agent, "acts_for": ["group:support"]} | keys, "probes": list(probes)}


def two_teams(site, target, **variables):
    site.variables |= {"REACH_OWNER_HOSTS": f"127.0.0.1:{target.url.rpartition(':')[2]}"} | variables
    for name, group in PEOPLE.items():
        site.add_user(name, "--group", group)
    site.add_user("admin", "--admin")
    actions = get_order(name="zebra_read"), refund_order(name="zebra_write")
    folder = write_files(
        site.folder / "config",
        bot=manifest("bot", shop(target, **PAYMENTS), **PAYMENTS),
        zebra=manifest("zebra-bot", shop(target, *actions, id="zebra", **HR), **HR),
        refunds={
            "rules": [
                {"id": "small", "actions": ["refund_order"], "when": "params.amount > 900", "then": "deny"}
            ]
        }
        | PAYMENTS,
        zebra_rules={
            "rules": [
                {
                    "id": "zebra-rule",
                    "when": "has(params.order_id) && params.order_id == 'no'",
                    "then": "deny",
                }
            ]
        }
        | HR,
    )
    site.arrange("apply", folder)
    site.serve()
    return site
