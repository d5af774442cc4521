"""A line of help for manifest keys, as the admin's forms show them."""

from django.utils.translation import gettext_lazy as _

_PEOPLE = _("One a line: user:NAME, group:NAME or department:NAME.")
_DURATION = _("A duration, such as 10s, 30m or 24h.")

HELP = {
    "id": _("Letters, digits, - and _. It cannot be changed later."),
    "name": _("What a model calls it: letters, digits, - and _."),
    "description": _("What it does. A model reads this to choose its tools."),
    "acts_for": _PEOPLE,
    "allow": _("Who may call. One a line: user:NAME, group:NAME or department:NAME; or the word none."),
    "approvers": _("Who may approve: the same forms as allow, or department-head, or manager."),
    "summary": _("One line for inboxes and notices, such as: Refund {amount} on order {order_id}"),
    "undo": _(
        'The write that puts this one back, such as {"action": "set_address", "params": {"address": "before.address"}}; or false.'
    ),
    "escalate.after": _DURATION,
    "escalate.to": _("After that time these people are told, and may decide as well."),
    "standing_approvals.for": _(
        "The longest that an approver may approve such calls in advance, such as 8h."
    ),
    "auth_level": _("1 runs at once, 2 waits for the requester, 3 waits for other people."),
    "quorum": _("How many people must approve."),
    "permission_mode": _("delegate acts as the user; override acts as the service account."),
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
    "facts": _(
        'Reads that rules may use, such as {"order": {"action": "get_order", "params": {"order_id": "params.order_id"}}}.'
    ),
    "labels": _(
        "One a line, such as untrusted or private. Rules find them in session.labels once a session has had a result."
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
    "parameters": _("A JSON Schema of type object."),
    "sensitive": _("Parameter and result fields to mask in logs, one a line."),
    "absent_when": _(
        "For a read: a CEL condition over status, body and message that means the record does not exist."
    ),
    "slashes": _(
        'Path parameters that may hold slashes. JSON, such as {"filepath": "keep", "project": "encode"}.'
    ),
    "response_headers": _("Headers of the answer that the agent gets, such as Link. One a line."),
    "row_filters": _(
        'The rows that a structured select sees. JSON, such as {"customer": "owner = :reach_user"}.'
    ),
    "min_rows": _("A write that matches fewer rows changes nothing, and the agent is told at once."),
    "snapshot.action": _("A read that shows what this write changes."),
    "snapshot.params": _("JSON that maps each parameter of that read to one of ours."),
}
