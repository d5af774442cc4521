"""Manifest entries for a shop with orders and refunds."""

TOKEN = "shop-t0ken/with+symbols"
ORDER = {"order_id": "7"}
REFUND = {"order_id": "7", "amount": 100}
OPEN_TO_SUPPORT = {
    "allow": ["group:support"],
    "approvers": ["group:finance"],
    "rate_limit": "1000/s",
    "user_rate_limit": "1000/s",
    "cache_ttl": 0,
    "exposure": "open",
}


def schema(*required, **properties):
    typed = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": typed, "required": list(required)}


def get_order(**settings):
    parameters = schema("order_id", order_id="string", note="string")
    return {"name": "get_order", "path": "/orders/{order_id}", "parameters": parameters} | settings


def refund_order(**settings):
    amount = {"type": "number", "minimum": 0.01, "description": "Amount in CNY"}
    return {
        "name": "refund_order",
        "method": "POST",
        "path": "/orders/{order_id}/refunds",
        "risk": ["funds"],
        "parameters": schema("order_id", "amount", order_id="string", amount=amount, note="string"),
    } | settings


def direct_write(**settings):
    return refund_order(**{"risk": [], "auth_level": 1} | settings)


SNAPSHOT = {"action": "get_order", "params": {"order_id": "order_id"}}
ORDER_FACT = {"action": "get_order", "params": {"order_id": "params.order_id"}}
WITHIN_PAID = {
    "id": "within-paid",
    "actions": ["refund_order"],
    "when": "params.amount > facts.order.paid - facts.order.refunded",
    "then": "deny",
    "description": "A refund cannot exceed what is left of the payment.",
}


def shop(target, *actions, **settings):
    return {
        "id": "shop",
        "type": "http",
        "base_url": target.url,
        "auth": {"type": "bearer", "token": TOKEN},
        "allowed_paths": ["/orders"],
        "actions": list(actions) or [get_order(), refund_order()],
        **OPEN_TO_SUPPORT,
    } | settings


def keep_accounts(target):
    """Makes the target remember refunds of order 7."""
    order = {"id": "7", "paid": 500, "refunded": 0}

    def refund(request):
        order["refunded"] += request.seen.json["amount"]
        request.reply(201, {"refunded": order["refunded"]})

    target.routes |= {"GET /orders/7": lambda request: request.reply(200, order), "POST": refund}
    return order
