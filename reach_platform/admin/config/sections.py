"""How the forms of probes and actions are laid out: the few keys that matter first, and the rest folded away."""

from django.utils.translation import gettext_lazy as _

from reach_platform.admin.base.entry_admin import Section

_ADDRESS = ("base_url", "repositories", "target", "root", "url", "entry_url", "channel", "recipients")
_MESSAGING = (
    "webhook_url",
    "secret",
    "app_id",
    "app_secret",
    "agent_id",
    "token",
    "smtp_host",
    "smtp_port",
    "smtp_security",
    "sender",
)
_CREDENTIAL = (
    *("username", "password", "login.username", "login.password", "auth.type", "auth.token", "auth.username"),
    *("auth.password", "auth.key", "auth.secret", "auth.key_id", "auth.header", "auth.token_endpoint"),
    *("auth.client_id", "auth.client_secret", "auth.scope"),
)
_ACCESS = Section(_("Who may call and approve"), ("allow", "approvers", "auth_level", "owners", "agents"))
_REVIEW = Section(
    _("More on approval"),
    (
        "quorum",
        "auto_when",
        "approval_ttl",
        "escalate",
        "standing_approvals",
        "editable",
        "fresh_mfa",
        "notify_via",
        "approve_in_chat",
    ),
    folded=True,
)
_LIMITS = Section(
    _("Limits"),
    (
        "timeout",
        "slow",
        "max_result_size",
        "rate_limit",
        "user_rate_limit",
        "cache_ttl",
        "dedupe_window",
        "max_in_flight",
    ),
    folded=True,
)
_RESULT = Section(_("What the model may see"), ("result",), folded=True)
_SOURCES = Section(_("Planted instructions"), ("labels", "trusted_fields", "needs_source"), folded=True)
_REST = Section(_("Everything else"), (), folded=True)

PROBE = [
    Section(None, ("id", "description", *_ADDRESS, *_MESSAGING, *_CREDENTIAL, "default_actions")),
    Section(
        _("More on signing in, and certificates"),
        ("tls", "verify_tls", "auth", "login", "personal_credentials"),
        folded=True,
    ),
    _ACCESS,
    Section(
        _("What it may reach"),
        (
            *(
                "allowed_paths",
                "graphql",
                "allowed_tools",
                "allowed_resources",
                "allowed_prompts",
                "allowed_hosts",
                "operations",
                "permissions",
                "allowed_schemas",
                "allowed_tables",
            ),
            *(
                "denied_tables",
                "masked_columns",
                "row_filters",
                "writable",
                "read_only",
                "allow_extensions",
                "exposure",
            ),
        ),
        folded=True,
    ),
    _RESULT,
    _SOURCES,
    _REVIEW,
    _LIMITS,
    _REST,
]
ACTION = [
    Section(
        None,
        (
            "name",
            "title",
            "description",
            "method",
            "path",
            "mutation",
            "sql",
            "parameters",
            "risk",
            "is_active",
        ),
    ),
    _ACCESS,
    Section(
        _("Preview, facts and undo"), ("summary", "snapshot", "facts", "undo", "ignore_changes"), folded=True
    ),
    _RESULT,
    _SOURCES,
    _REVIEW,
    _LIMITS,
    _REST,
]
