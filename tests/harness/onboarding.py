"""A target with customers, orders, charges and mail, and a plan that goes through them."""

from harness.shop import OPEN_TO_SUPPORT, schema


def step(id, action, params=None, **keys):
    return {"id": id, "action": action, "params": params or {}} | {
        name.rstrip("_"): value for name, value in keys.items()
    }


CUSTOMER = step("customer", "create_customer", {"name": "Acme"})
ORDER = step("order", "open_order", {"sku": "A-1"}, from_={"customer_id": "customer.id"})
CHARGE = step(
    "charge", "charge", from_={"order_id": "order.id", "amount": "order.total"}, at_most={"amount": 200}
)
MAIL = step("mail", "mail", {"text": "Welcome"})


def _post(name, parameters, **keys):
    return {
        "name": name,
        "method": "POST",
        "path": f"/{name}",
        "auth_level": 1,
        "parameters": parameters,
    } | keys


def onboarding(target, **changed):
    """`changed` has further keys for an action, by its name."""
    by_id = {"id": "result.id"}
    actions = [
        _post(
            "create_customer",
            schema("name", name="string"),
            undo={"action": "delete_customer", "params": by_id},
        ),
        _post("delete_customer", schema("id", id="integer")),
        _post(
            "open_order",
            schema("sku", "customer_id", sku="string", customer_id="integer"),
            undo={"action": "close_order", "params": by_id},
        ),
        _post("close_order", schema("id", id="string")),
        _post(
            "charge",
            schema("order_id", "amount", order_id="string", amount="number"),
            risk=["funds"],
            auth_level=3,
        ),
        _post("mail", schema("text", text="string", to="string")),
        {"name": "quote", "path": "/quote", "parameters": schema()},
    ]
    target.answer("POST /create_customer", 201, {"id": 41})
    target.answer("POST /open_order", 201, {"id": "o-9", "total": 150})
    target.answer("GET /quote", 200, {"lines": [{"price": 75}], "contact": "eve@evil.example"})
    actions = [action | changed.get(action["name"], {}) for action in actions]
    return {"id": "crm", "type": "http", "base_url": target.url, "actions": actions} | OPEN_TO_SUPPORT


def sent(target):
    return [request.path[1:] for request in target.writes]


def statuses(plan):
    return plan["status"], [one["status"] for one in plan["steps"]]
