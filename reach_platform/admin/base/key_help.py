"""A line of help for manifest keys, as the admin's forms show them."""

from django.utils.translation import gettext_lazy as _

_DURATION = _("A duration, such as 10s, 30m or 24h.")

HELP = {
    "id": _("Letters, digits, - and _. It cannot be changed later."),
    "name": _("What a model calls it: letters, digits, - and _."),
    "description": _("What it does. A model reads this to choose its tools."),
    "owners": _("They manage it here and see its calls, and need no role."),
    "agents": _("Their ids, one a line."),
    "approve_in_chat": _("The notification is then a card with buttons."),
    "acts_for": _("With its agent key, it can open sessions for these people."),
    "allow": _("Agents may call it for these people, and for nobody else."),
    "events.url": _("When a call that had to wait ends, the gateway posts it here."),
    "auth.authorization_endpoint": _(
        "With personal credentials, people connect their account by signing in here."
    ),
    "result.keep": _("One path a line, such as orders.id."),
    "approvers": _("Nobody approves their own call."),
    "target": _("Such as postgresql://HOST/NAME, mysql://HOST/NAME or sqlite:///PATH."),
    "repositories": _("One a line, such as shop/web. shop/* means all that are directly below shop."),
    "graphql": _("Such as /graphql. Queries are then one read, and each mutation needs an action."),
    "allowed_resources": _("What their addresses begin with, one a line, such as file:///docs/."),
    "shared": _("Only for a server that keeps no state between calls."),
    "tools": _("With search, a model finds actions by searching, which suits hundreds of them."),
    "root": _("A folder on the gateway's machine. Nothing outside it can be reached."),
    "url": _("The server's MCP address, such as https://HOST/mcp."),
    "entry_url": _("The browser starts here, and stays on this host."),
    "tls.ca_file": _(
        "A PEM file on the gateway's machine, if the target's certificate comes from your own authority."
    ),
    "path": _("Such as /orders/{order_id}. Each name in braces becomes a parameter."),
    "sql": _("One statement. Each :name in it becomes a parameter."),
    "risk": _("An action with a risk waits for a person, unless a condition lets it through."),
    "summary": _("One line for inboxes and notices, such as: Refund {amount} on order {order_id}"),
    "undo": _("A value can come from params, result, or the snapshot before or after the write."),
    "escalate.after": _DURATION,
    "escalate.to": _("After that time these people are told, and may decide as well."),
    "standing_approvals.for": _(
        "The longest that an approver may approve such calls in advance, such as 8h."
    ),
    "auth_level": _("Unless you choose, reads run at once and writes wait for approval."),
    "quorum": _("How many people must approve."),
    "session_ttl": _DURATION,
    "approval_ttl": _DURATION,
    "timeout": _DURATION,
    "cache_ttl": _DURATION,
    "dedupe_window": _("For this long, a user's identical write returns the earlier call."),
    "max_result_size": _("A size, such as 500KB."),
    "rate_limit": _("For the whole probe, such as 5/s."),
    "user_rate_limit": _("For one user and action, such as 60/m."),
    "auto_when": _(
        "A CEL condition, such as params.amount <= 50. Where it holds, the auth level is skipped."
    ),
    "facts": _("Reads whose results the rules can use, such as the order that is being refunded."),
    "labels": _(
        "One a line. Write untrusted if outsiders can write what this returns, and private if it must not leak."
    ),
    "trusted_fields": _("In an untrusted result, such as id or sender. One path a line."),
    "needs_source": _(
        "Those that say who or what is affected, one a line. After untrusted text, their values must come from "
        "the user or a trusted result. Write false to check nothing."
    ),
    "computed": _(
        "Parameters that the agent works out itself, one a line. The user need not have said them."
    ),
    "trusted_networks": _(
        "One a line, such as 10.0.0.0/8. If any is listed, calls from elsewhere are denied."
    ),
    "sensitive_windows": _('JSON, such as [{"days": ["fri"], "from": "22:00", "to": "06:00"}].'),
    "rules": _(
        'JSON, such as [{"id": "large", "actions": ["refund"], "when": "params.amount > 500", "then": "approve"}].'
    ),
    "suspend_after": _(
        "An agent is suspended for a user after this many limits or denials in a minute. Default 30."
    ),
    "suspend_for": _("For this long. Default 5m."),
    "base_url": _("Changing the target or the way of signing in clears the stored secrets."),
    "allowed_paths": _("One a line. Whole segments: /orders admits /orders/7, never /orders-old."),
    "sensitive": _("Parameter and result fields to mask in logs, one a line."),
    "absent_when": _(
        "For a read: a CEL condition over status, body and message that means the record does not exist."
    ),
    "slashes": _(
        'Path parameters that may hold slashes. JSON, such as {"filepath": "keep", "project": "encode"}.'
    ),
    "response_headers": _("Headers of the answer that the agent gets, such as Link. One a line."),
    "allowed_tables": _(
        "Only these tables and views can be reached. A view needs its own masks and row filter."
    ),
    "row_filters": _(
        "On a probe, a condition for each table that limits every read, write and undo to some rows. "
        'JSON, such as {"customer": "owner = :reach_user"}. '
        "On a statement, no lets it reach every row. A statement that serves as a fact must say yes or no."
    ),
    "writable": _(
        'What agents may change without a statement. JSON, such as {"invoice": ["billing_city"]}. "*" means every column.'
    ),
    "harmless_triggers": _(
        "Those that do not keep a write from being undone, such as one that stamps the time."
    ),
    "min_rows": _("A write that matches fewer rows changes nothing, and the agent is told at once."),
    "snapshot.action": _("A read that shows what this write changes."),
}
