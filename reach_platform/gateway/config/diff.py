"""A configured row as one flat mapping, which is what gets compared, merged and logged."""

from functools import cache
from typing import Any

from django.db.models import Model

from audit.signing import is_signed, sign
from probes.configured import BOOKKEEPING
from probes.models import Action, Probe, Sealed
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.models import Policy

State = dict[str, Any]

CONFIG, SECRET = "config.", "secret."
# Sets of names: changes to them merge one name at a time.
SETS = ("allow", "approvers", "acts_for", "probes", "owners")
_HIDDEN = {
    "id",
    "revision",
    "last_login",
    "signed_out_at",
    "date_joined",
    "created_at",
    "token_hash",
    "is_staff",
    "is_imported",
    "withheld",
    *BOOKKEEPING,
}
_DERIVED = {"config", "own_allow", "own_approvers", *grants.RELATIVE_APPROVERS.values(), "password", "group"}


def secret_mark(value: str) -> str:
    """Shows that a secret changed, without showing it."""
    return sign("secret", value)


def last_applied(row: Agent | Probe | Action | Policy) -> State:
    """With its marks renewed, or a new secret key would look like an admin's edit of every secret."""
    applied, secrets = row.applied or {}, row.secrets if isinstance(row, Sealed) else {}
    return applied | {
        SECRET + name: secret_mark(value)
        for name, value in secrets.items()
        if is_signed("secret", value, applied.get(SECRET + name) or "")
    }


@cache
def _columns(model: type[Model]) -> list[str]:
    return [field.name for field in model._meta.fields if field.name not in _HIDDEN | _DERIVED]


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return getattr(value, "slug", None) or str(value)
    return value.isoformat() if hasattr(value, "isoformat") else value


def columns_of(row: Model) -> State:
    state = {name: _plain(getattr(row, name)) for name in _columns(type(row))}
    if isinstance(row, Probe):
        state |= {CONFIG + key: value for key, value in row.config.items()}
    if isinstance(row, Sealed):
        state |= {SECRET + name: secret_mark(value) for name, value in row.secrets.items()}
    return state


def state_of(row: Model) -> State:
    state = columns_of(row)
    if isinstance(row, Probe | Agent | Policy):
        state["owners"] = grants.principals(row, "own")
    if isinstance(row, Probe | Action):
        head = grants.relative_approvers(row)
        inherits_allow = isinstance(row, Action) and not row.own_allow
        inherits_approvers = isinstance(row, Action) and not row.own_approvers
        state["allow"] = None if inherits_allow else grants.principals(row, "call")
        state["approvers"] = None if inherits_approvers else sorted(head + grants.principals(row, "approve"))
    elif isinstance(row, Agent):
        state["acts_for"] = grants.principals(row, "use")
        state["probes"] = sorted(row.probes.values_list("slug", flat=True))
    elif isinstance(row, User):
        state["groups"] = sorted(row.groups.filter(department__isnull=True).values_list("name", flat=True))
        state[SECRET + "password"] = secret_mark(row.password) if row.has_usable_password() else None
    return state


def save_state(row: Agent | Probe | Action | Policy, state: State) -> None:
    """Save the keys that `state` has. Secrets and an action's probe are set on the row beforehand."""
    set_columns(row, state)
    row.save()
    _save_lists(row, state)


def set_columns(row: Agent | Probe | Action | Policy, state: State) -> None:
    if isinstance(row, Action) and state.get("definition", row.definition) != row.definition:
        row.pinned, row.offered, row.withheld = None, None, ""  # it is another tool now
    for name in state.keys() & set(_columns(type(row))) - {"probe"}:
        setattr(row, name, state[name])
    if isinstance(row, Probe):
        row.config = config_in(state)
        row.__dict__.pop("kind", None)  # cached from the earlier configuration
    if isinstance(row, Probe | Action) and "approvers" in state:
        for name, column in grants.RELATIVE_APPROVERS.items():
            setattr(row, column, name in (state["approvers"] or ()))
    if isinstance(row, Action):
        row.own_allow, row.own_approvers = state["allow"] is not None, state["approvers"] is not None


def _save_lists(row: Agent | Probe | Action | Policy, state: State) -> None:

    for key, verb in {"allow": "call", "approvers": "approve", "acts_for": "use", "owners": "own"}.items():
        if key in state:
            grants.set_principals(row, verb, set(state[key] or ()) - grants.RELATIVE_APPROVERS.keys())
    if isinstance(row, Agent) and "probes" in state:
        row.probes.set(Probe.objects.filter(slug__in=state["probes"]))


def config_in(state: State) -> dict[str, Any]:
    return {
        key.removeprefix(CONFIG): v for key, v in state.items() if key.startswith(CONFIG) and v is not None
    }


def label_of(key: str) -> str:
    return key.removeprefix(CONFIG).removeprefix(SECRET)


def printable(key: str, value: Any) -> Any:
    return "(a secret)" if key.startswith(SECRET) and value else value


def differences(before: State, after: State) -> dict[str, dict[str, Any]]:
    blank: tuple[Any, ...] = (None, "", [], {})
    return {
        label_of(key): {"from": printable(key, before.get(key)), "to": printable(key, after.get(key))}
        for key in before | after
        if before.get(key) != after.get(key) and (before or after[key] not in blank)
    }
