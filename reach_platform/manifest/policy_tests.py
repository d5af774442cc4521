"""Running a team's example calls against its manifest and policies. Nothing is kept, and nothing is sent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from django.db import transaction
from django.utils import timezone
from pydantic import IPvAnyAddress, TypeAdapter

from agent_reach import ProbeError
from probes.models import Action
from probes.parameters import normalize_params, validate_params
from probes.schema import Names, OneOrMore, Schema, SchemaError, did_you_mean
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, Department, User
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.policy import engine, totals
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.session_history import UNTRUSTED
from reach_platform.gateway.sources.checked import checked_values
from reach_platform.gateway.sources.conversation import Source
from reach_platform.home import Home
from reach_platform.manifest.apply.run import apply_if_changed
from reach_platform.manifest.files.document import Document
from reach_platform.manifest.validation.drafts import SchemaErrors, errors_under


class ExampleSession(Schema):
    labels: Names = []
    actions: Names = []


class Example(Schema):
    name: str | None = None
    action: str
    params: dict[str, Any] = {}
    agent: str | None = None
    user: str | None = None
    groups: Names | None = None
    department: str | None = None
    ip: IPvAnyAddress | None = None
    now: datetime | None = None
    earlier_total: Decimal = Decimal(0)
    facts: dict[str, Any] = {}
    session: ExampleSession = ExampleSession()
    sources: dict[str, Annotated[list[Source], OneOrMore]] = {}
    expect: Literal["allow", "confirm", "approve", "pending_approval", "deny"]


@dataclass(frozen=True)
class Result:
    example: Example
    decision: str
    why: str

    @property
    def passed(self) -> bool:
        waits = self.decision in ("confirm", "approve")
        return self.example.expect in (self.decision, "pending_approval" if waits else "")


def run_examples(home: Home, path: Path) -> list[Result]:
    document = Document(path, None)
    with transaction.atomic():
        apply_if_changed(home)
        try:
            with errors_under():
                results = list(_run_all(document.data))
        except SchemaErrors as error:
            raise document.error(error.faults) from None
        transaction.set_rollback(True)
    return results


def _run_all(data: Any) -> Iterator[Result]:
    if not isinstance(data, list) or not data:
        raise SchemaError("expected a list of calls, each with `action`, `params` and `expect`")
    for place, example in enumerate(TypeAdapter(list[Example]).validate_python(data)):
        with errors_under(place), transaction.atomic():
            result = Result(example, *_decide(example))
            transaction.set_rollback(True)
        yield result


def _named(rows: Any, column: str, typed: str, key: str) -> Any:
    if row := rows.filter(**{column: typed}).first():
        return row
    raise SchemaError(
        f"there is no such {key}.{did_you_mean(typed, rows.values_list(column, flat=True))}", key
    )


def _person(example: Example) -> User:
    """Made up where the example describes one, since a CI database holds no people."""
    if example.user and example.groups is None and example.department is None:
        return _named(User.objects.all(), "username", example.user, "user")
    user = User.objects.get_or_create(username=example.user or "someone")[0]
    user.groups.set([grants.resolve(f"group:{name}").pk for name in example.groups or ()])
    user.department = (
        Department.objects.get_or_create(name=example.department)[0] if example.department else None
    )
    user.save()
    return user


def _with_sources(context: PolicyContext, action: Action, example: Example) -> PolicyContext:
    """A parameter that the example gives no source came from the user."""
    declared = action.parameters["properties"]
    for name in example.sources.keys() - declared.keys():
        raise SchemaError(f"{action} has no such parameter.{did_you_mean(name, declared)}", "sources", name)
    sources: dict[str, Any] = {
        name: ["user"] * (name in context.params) for name in declared
    } | example.sources
    is_exposed = UNTRUSTED in example.session.labels or any(UNTRUSTED in found for found in sources.values())
    checked = {one.param for one in checked_values(action, context.params)} if is_exposed else set()
    unsourced = [name for name in sorted(checked) if {"untrusted", "none"}.intersection(sources[name])]
    return context.with_session(example.session.model_dump(), sources, unsourced=unsourced)


def _decide(example: Example) -> tuple[str, str]:
    action, user = (
        _named(Action.objects.filter(is_active=True), "name", example.action, "action"),
        _person(example),
    )
    agent = (
        _named(Agent.objects.all(), "slug", example.agent, "agent")
        if example.agent
        else action.probe.agents.first()
    )
    config = Config()
    somebody = example.user or example.groups or example.department
    if not (agent and config.action(agent, action.name)) or (somebody and not config.may_call(user, action)):
        return "deny", "it is not granted"
    params = normalize_params(action.parameters, example.params)
    try:
        validate_params(action.parameters, params)
        action.address(params)
    except ProbeError as error:
        return "deny", error.message
    for name in example.facts.keys() - set(action.fact_names):
        raise SchemaError(f"{action} has no such fact.{did_you_mean(name, action.fact_names)}", "facts", name)
    now = example.now or timezone.now()
    ip, policies = str(example.ip or "127.0.0.1"), engine.stored_policies()
    context = PolicyContext.of(
        action,
        params,
        user=user,
        agent=agent,
        ip=ip,
        now=now.replace(tzinfo=now.tzinfo or UTC),
        facts=example.facts,
    )
    earlier = dict.fromkeys(totals.covering(policies, action.name), example.earlier_total)
    decision = engine.decide(_with_sources(replace(context, totals=earlier), action, example), policies)
    if decision.is_undecided:
        return "depends_on_facts", f"give {', '.join(context.unknown)} in the example"
    reasons = (
        decision.denial.message if decision.denial else "; ".join(reason.why for reason in decision.reasons)
    )
    return decision.outcome, reasons or "nothing holds it"
