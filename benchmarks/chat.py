"""200 requests at once, each with a card in Slack. PYTHONPATH=tests python -m benchmarks.chat"""

import time
from functools import partial
from statistics import median
from typing import Any

import httpx

from benchmarks.measuring import milliseconds, on_postgres
from benchmarks.tables import table
from harness.chat import Slack
from harness.clients import Agent, http, together
from harness.installation import Installation
from harness.programs import eventually
from harness.shop import REFUND, refund_order, shop
from harness.target import Target

REQUESTS, PRESSES, WINDOW = 200, 40, 10


class TimedSlack(Slack):
    def __init__(self, vendor: Target, site: Installation) -> None:
        super().__init__(vendor, site)
        self.times: list[float] = []
        # Past its limit of idle connections, httpx can close one that another thread has just taken.
        self.gateway = http(site.url, limits=httpx.Limits(max_keepalive_connections=PRESSES))

    def answer(self, seen: Any) -> Any:
        if seen.path.startswith("/chat."):
            self.times.append(time.monotonic())
        return super().answer(seen)


def measure(site: Installation, target: Target) -> None:
    site.add_user("sam", "--group", "support")
    site.add_user("fiona", "--group", "finance", "--address", "slack=UFIONA")
    with Target() as vendor:
        slack = TimedSlack(vendor, site)
        site.write(shop(target, refund_order(), notify_via="chat", approve_in_chat=True), slack.probe())
        site.serve()
        agent, started = site.agent(), time.monotonic()
        refunds = [REFUND | {"order_id": str(number)} for number in range(REQUESTS)]
        calls = together(
            *(partial(Agent(site.url, agent.key).call, "refund_order", refund) for refund in refunds)
        )
        assert {call.http for call in calls} == {202}
        # One more, since the gateway knows a card only once Slack's answer has reached it.
        eventually(lambda: len(slack.cards) > PRESSES, timeout=300)
        cards = list(slack.cards)[:PRESSES]
        answers = together(*(partial(milliseconds, slack.press, card) for card in cards))
        eventually(lambda: len(slack.cards) == REQUESTS, timeout=900)
        seconds = time.monotonic() - started
        busiest = max(sum(start <= one < start + WINDOW for one in slack.times) for start in slack.times)
        slack.socket.close()
    table(
        [
            "Seconds until the last card",
            f"Most messages in {WINDOW} s",
            "A press, median ms",
            "Slowest",
            "Writes",
        ],
        [[seconds, busiest, median(answers), max(answers), len(target.writes)]],
    )


if __name__ == "__main__":
    on_postgres(measure)
