"""A sample shop API with orders and refunds."""

import json
import re
import threading
from typing import Any

from reach_platform.demo.serving import Handler

_ORDERS = [
    ("1001", "Li Na", "Electric kettle", 299),
    ("1002", "Sam Okafor", "Desk lamp", 149.5),
    ("1003", "张伟", "Standing desk", 2400),
]


def shop(token: str) -> type[Handler]:
    orders: dict[str, dict[str, Any]] = {
        number: {"id": number, "customer": name, "item": item, "status": "paid", "paid": paid, "refunded": 0}
        for number, name, item, paid in _ORDERS
    }
    lock = threading.Lock()

    class Shop(Handler):
        def do_GET(self) -> None:
            if self.headers.get("Authorization") != f"Bearer {token}":
                return self.send_json(401, {"error": "The token is wrong."})
            route = re.fullmatch(r"/api/orders(?:/(\w+)(/refunds|/reversals)?)?", self.path)
            if route is None or (route[1] and route[1] not in orders):
                return self.send_json(404, {"error": "There is no such order."})
            if (self.command == "POST") != bool(route[2]):
                return self.send_json(405, {"error": "That method is not allowed here."})
            if route[2]:
                amount = json.loads(self.body())["amount"]
                return self._refund(orders[route[1]], amount if route[2] == "/refunds" else -amount)
            return self.send_json(200, orders[route[1]] if route[1] else list(orders.values()))

        def do_POST(self) -> None:
            self.do_GET()

        def _refund(self, order: dict[str, Any], amount: float) -> None:
            with lock:
                refunded = round(order["refunded"] + amount, 2)
                if not 0 <= refunded <= order["paid"]:
                    return self.send_json(422, {"error": "That is more than is left."})
                status = {0: "paid", order["paid"]: "refunded"}.get(refunded, "part refunded")
                order.update(refunded=refunded, status=status)
            return self.send_json(201, {"order_id": order["id"], "amount": amount, "refunded": refunded})

    return Shop
