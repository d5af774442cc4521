from typing import Any

from django.db import migrations

from probes.cel.errors import ExpressionError
from probes.cel.syntax import parse

RENAMED = {("user", "username"): "name", ("agent", "name"): "id"}
UNRECORDED = ["user.groups", "user.department", "user.email", "action.risk"]


def _uses(expression: str, path: tuple[str, str]) -> int:
    return sum(used[:2] == path for _, used in parse(expression).uses())


def _renamed(expression: Any) -> Any:
    """A word is replaced only where the syntax tree then has one use less, so texts and comments stay."""
    if not isinstance(expression, str):
        return expression
    try:
        for path, new in RENAMED.items():
            old, place = path[1], len(expression)
            while _uses(expression, path) and (place := expression.rfind(old, 0, place)) >= 0:
                changed = expression[:place] + new + expression[place + len(old) :]
                if _uses(changed, path) < _uses(expression, path):
                    expression = changed
    except ExpressionError:
        pass  # it could not be evaluated before either
    return expression


def _rename_keys(holder: Any, *keys: str) -> None:
    for key in set(keys) & set(holder or ()):
        holder[key] = _renamed(holder[key])


def _rename_in(state: dict[str, Any]) -> None:
    _rename_keys(state, "auto_when")
    for rule in state.get("rules") or ():
        _rename_keys(rule, "when")
        _rename_keys(rule.get("total"), "sum", "by")
    for fact in (state.get("facts") or {}).values():
        _rename_keys(fact, "each")
        _rename_keys(fact.get("params"), *(fact.get("params") or ()))


def rename_variables(apps: Any, editor: Any) -> None:
    """Also in what was last applied from a file, or the change would look like an admin's edit."""
    for model, columns in {"gateway.Policy": ["rules"], "probes.Action": ["auto_when", "facts"]}.items():
        rows = apps.get_model(model).objects
        for state in list(rows.values("id", "applied", *columns)):
            before = repr(state)
            _rename_in(state)
            _rename_in(state["applied"] or {})
            if repr(state) != before:
                rows.filter(pk=state.pop("id")).update(**state)


def _decision(call: Any) -> str | None:
    """None if the call was denied before any policy was asked."""
    details = (call.error or {}).get("details") or {}
    if call.status == "denied" and not call.approval_id and details.get("reason") != "no_approver":
        return "deny" if "rule" in details or details.get("reason") == "untrusted_network" else None
    holds = [hold for hold in call.holds if not hold["why"].startswith("remembered values")]
    if not holds:
        return "allow"
    return "confirm" if all(hold["confirm"] for hold in holds) else "approve"


def _auth_level(call: Any, decision: str) -> int:
    """Its holds say whether a level applied. A denied call has none, so it takes its action's."""
    action = call.action
    if decision != "deny":
        reasons = {hold["why"] for hold in call.holds}
        return next((level for level in (3, 2) if f"auth level {level}" in reasons), 1)
    level = action.auth_level or action.probe.auth_level
    if action.risk and level in (None, 1):
        return 3
    return int(level or (3 if call.write and action.probe.type != "message" else 1))


def _context(call: Any, decision: str) -> dict[str, Any]:
    effect = "write" if call.write else "read"
    return {
        "user": {"name": call.user.username},
        "agent": call.agent.slug,
        "action": {"name": call.action_name, "probe": call.action.probe.slug, "effect": effect, "labels": []},
        "auth_level": _auth_level(call, decision),
        "auto_when": call.action.auto_when if decision == "deny" else "",
        "ip": call.client_ip or "",
        "totals": {},
        "session": None,
        "follows_unknown": False,
        "restores": False,
        "now": call.created_at.isoformat(),
        "unknown": UNRECORDED,
        "decision": decision,
        "rules": [],
        "sensitive": [],
    }


def add_contexts(apps: Any, editor: Any) -> None:
    """Release 0.1 did not record what its policies saw."""
    calls = apps.get_model("gateway.Call").objects
    old = calls.filter(context__isnull=True).defer("result", "params").order_by("pk")
    old, later = old.prefetch_related("user", "agent", "action__probe"), dict[str, Any]()
    while batch := list(old.filter(**later)[:500]):
        later = {"pk__gt": batch[-1].pk}
        for call in batch:
            if decision := _decision(call):
                calls.filter(pk=call.pk).update(context=_context(call, decision))


class Migration(migrations.Migration):
    dependencies = [("gateway", "0012_stranded_alerts"), ("probes", "0005_protection")]

    operations = [migrations.RunPython(rename_variables), migrations.RunPython(add_contexts)]
