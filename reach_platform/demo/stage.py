"""Setting the demo up: systems, manifest, people, and some calls to look at."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.conf import settings

from reach_platform.accounts import credentials
from reach_platform.accounts.models import Agent, Key, Session, User
from reach_platform.demo import ACTOR
from reach_platform.demo.office import console, outbox
from reach_platform.demo.records import make_records
from reach_platform.demo.serving import serving
from reach_platform.demo.shop import shop
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls.submit import submit
from reach_platform.gateway.config.changes import issue_key
from reach_platform.gateway.config.users import add_user
from reach_platform.gateway.plans import asking
from reach_platform.home import Home
from reach_platform.manifest.apply.run import apply_file

_PEOPLE: dict[str, tuple[str, dict[str, Any]]] = {
    "fiona": ("finance: approves refunds", {"groups": ["finance"]}),
    "frank": ("finance: large refunds need two", {"groups": ["finance"]}),
    "sam": ("support: the agent acts for him", {"groups": ["support"], "department": "Customer care"}),
    "admin": ("configures everything", {"admin": True}),
    "audrey": ("auditor: reads everything", {"auditor": True}),
}


@contextmanager
def staged(folder: Path) -> Iterator[str]:
    """Yields what to tell the person trying it."""
    home, token = Home(folder), secrets.token_urlsafe(24)
    with (
        serving(shop(token)) as shop_url,
        serving(console(token)) as console_url,
        serving(outbox()) as outbox_url,
    ):
        variables = {
            "SHOP_URL": shop_url,
            "SHOP_TOKEN": token,
            "CONSOLE_URL": console_url,
            "OUTBOX_URL": outbox_url,
        }
        home.dotenv.write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        shutil.copy(Path(__file__).with_name("reach.yaml"), home.manifest)
        make_records(folder)
        home.policies.mkdir()
        shutil.copy(Path(__file__).with_name("refunds.json"), home.policies)
        passwords = {name: secrets.token_hex(6) for name in _PEOPLE}
        for name, (_, role) in _PEOPLE.items():
            add_user(name, password=passwords[name], actor=ACTOR, addresses={"feishu": name}, **role)
        apply_file(home, home.manifest, actor=ACTOR)
        key = issue_key(Key(agent=Agent.objects.get(), user=User.objects.get(username="sam")), actor=ACTOR)
        _make_calls(key)
        yield _greeting(home, passwords, key, outbox_url)


_REFUNDS = [
    ("1002", 15, "Refund 15 on order 1002 for the late delivery.", "The lamp came three days late."),
    ("1002", 200, "Refund 200 on order 1002.", "The customer says that the lamp cost 200."),
    (
        "1001",
        80,
        "Refund 80 on order 1001, the kettle is dented.",
        "The kettle arrived dented, and the customer accepts a partial refund.",
    ),
]


_PLANS = {
    "The desk came scratched. Refund 300, and make up for it with the gold tier.": [
        {"id": "order", "action": "get_order", "params": {"order_id": "1003"}},
        {"id": "tier", "action": "set_customer_tier", "params": {"customer_id": 3, "tier": "gold"}},
        {
            "id": "refund",
            "action": "refund_order",
            "params": {"amount": 300},
            "from": {"order_id": "order.id"},
        },
    ],
    # It needs nobody. There is no customer 99, which shows only when that step runs.
    "Two accounts have lapsed. Move both to the standard tier.": [
        {"id": "tier", "action": "set_customer_tier", "params": {"customer_id": 4, "tier": "standard"}},
        {"id": "partner", "action": "set_customer_tier", "params": {"customer_id": 99, "tier": "standard"}},
    ],
}


def _make_calls(key: str) -> None:
    session = credentials.authenticate(key, client_ip="127.0.0.1")
    assert isinstance(session, Session)
    submit(
        CallRequest(
            session,
            "set_customer_tier",
            {"customer_id": 1, "tier": "standard"},
            reason="No order this month.",
        )
    )
    for reason, steps in _PLANS.items():
        asking.submit(asking.PlanRequest(session, steps, reason=reason, waits=False))
    for order, amount, words, reason in _REFUNDS:
        params = {"order_id": order, "amount": amount}
        submit(CallRequest(session, "refund_order", params, reason=reason, utterance=words))


def _greeting(home: Home, passwords: dict[str, str], key: str, outbox_url: str) -> str:
    url = settings.REACH_PUBLIC_URL
    sign_ins = "\n".join(f"  {name:<8}{passwords[name]}  {role}" for name, (role, _) in _PEOPLE.items())
    call = '{"action": "get_order", "params": {"order_id": "1001"}}'
    return f"""
Agent-Reach is running with sample systems. The agent has asked for three refunds:
  15 ran by itself, 200 was denied because less was paid, and 80 is waiting. Sign in as fiona and approve it.
It also moved customer 1 to the standard tier by mistake. Sign in as sam, find that under Calls, and undo it.
Under Plans, one that spans the shop and the database waits for fiona. Another failed at its last step, and was put back.

Admin: {url}/admin/
{sign_ins}

Call as the agent, before and after approving:
  curl -s {url}/api/v1/calls -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d '{call}'

Messages that were sent: {outbox_url}
API docs: {url}/api/docs
For commands such as `reach logs`: export REACH_HOME={home.root}
Ctrl-C stops the demo and removes its data."""
