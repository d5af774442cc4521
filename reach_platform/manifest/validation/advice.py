"""What `reach apply` tells its user about the configuration now in force."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from django.contrib.auth.models import Group
from django.db.models import Q

from probes import secret_checks
from probes.models import Action, Level, Probe
from probes.units import format_duration
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.policy import catalogue, teams
from reach_platform.gateway.policy.approvers import approvers_source, requirements_for
from reach_platform.gateway.policy.engine import stored_policies
from reach_platform.gateway.policy.expression_text import memberships_in
from reach_platform.gateway.policy.reasons import Cause, Reason
from reach_platform.gateway.review import cards
from reach_platform.gateway.shaping.advice import unshapeable_answers
from reach_platform.manifest.validation import dependencies
from reach_platform.manifest.validation.rule_advice import action_warnings, policy_warnings
from reach_platform.manifest.validation.schema import secret_variable


def _actions(agent: Agent) -> list[Action]:
    return list(
        dependencies.live_actions().filter(pk__in=catalogue.offered_to(agent)).order_by("probe__slug", "name")
    )


def effective_settings(agent: Agent) -> list[dict[str, str]]:
    return [
        {
            "Action": action.name,
            "Probe": action.probe.slug,
            "Effect": action.effect,
            "Level": str(action.level),
            "Mode": action.setting("permission_mode"),
            "Timeout": format_duration(action.longest_seconds),
            "Result": action.setting("max_result_size"),
            "Rate": f"{action.setting('rate_limit')}, {action.setting('user_rate_limit')} a user",
        }
        for action in _actions(agent)
    ]


def warnings(*agents: Agent) -> list[str]:
    probes = Probe.objects.filter(agents__in=agents, state=Probe.State.ACTIVE).distinct()
    of_agents = [line for agent in agents for line in _warnings_of(agent)]
    return [*of_agents, *_people_to_add(), *configuration_warnings(list(probes))]


def _warnings_of(agent: Agent) -> list[str]:
    found = [
        f"The probe {probe} lacks a credential. Set {secret_variable(probe.slug)}, or enter it in the admin."
        for probe in agent.probes.filter(state=Probe.State.ACTIVE)
        if probe.missing_secrets()
    ]
    found += [
        f"The agent {agent.slug} cannot use {probe}, which another team owns. Add it to that probe's `agents`."
        for probe in teams.probes_closed_to(agent)
    ]
    callers, approvable = cache(grants.principals), {}
    for action in _actions(agent):
        if not callers(action if action.own_allow else action.probe, "call"):
            found.append(f"Nobody may call {action.name}. Name people or groups under `allow`.")
        fixed = action.level == Level.APPROVE and not grants.relative_approvers(approvers_source(action))
        needs = (approvers_source(action), action.setting("quorum"))
        if fixed and needs not in approvable:
            approvable[needs] = requirements_for(action, None, [Reason(Cause.LEVEL)]).unmet(None)
        if fixed and (need := approvable[needs]):
            found.append(
                f"Nobody can approve {action.name} yet: it needs {need}, and there are too few of them."
            )
    return found


def _people_to_add() -> Iterator[str]:
    granted = (
        Q(agentusergrant__isnull=False) | Q(probeusergrant__isnull=False) | Q(actionusergrant__isnull=False)
    )
    for user in User.objects.filter(granted, is_placeholder=True).distinct():
        yield f"user:{user.username} takes effect after `reach user add {user.username}`."


def configuration_warnings(probes: list[Probe]) -> list[str]:
    """Configuration that is valid, but does not do what it seems to."""
    return [
        *dependencies.faults([probe.pk for probe in probes]),
        *(warning for probe in probes for warning in pointless_grants(probe)),
        *(warning for probe in probes for warning in _doubtful_definitions(probe)),
        *(warning for probe in probes for warning in secret_checks.warnings(probe)),
        *(warning for probe in probes for warning in unshapeable_answers(probe)),
        *(warning for policy in stored_policies() for warning in policy_warnings(policy)),
        *(warning for probe in probes for warning in _cards_without_buttons(probe)),
        *_unfit_facts(),
        *_unused_labels(),
        *_look_alike_groups(),
    ]


def _cards_without_buttons(probe: Probe) -> Iterator[str]:
    in_chat = [action for action in probe.actions.filter(is_active=True) if action.setting("approve_in_chat")]
    for name in sorted({action.setting("notify_via") or "" for action in in_chat}):
        via = Probe.objects.filter(slug=name, type="message").first()
        if not (via and via.kind.config.has_cards):
            yield f"{probe}: `approve_in_chat` needs `notify_via` to name a Slack or Feishu app."
        elif not cards.hears_presses(via):
            ways = {
                "slack": "`signing_secret` or `app_token`",
                "feishu": "`encrypt_key`, or install reach-platform[feishu]",
            }
            yield f"{via} cannot hear buttons, so its cards offer only Open. Give it {ways[via.kind.config.channel]}."


def pointless_grants(probe: Probe) -> Iterator[str]:
    """Where people who are left out of one action's `allow` can do the same through another action."""
    actions, callers = list(probe.actions.filter(is_active=True)), cache(grants.principals)

    def allowed(action: Action) -> set[str]:
        return set(callers(action if action.own_allow else probe, "call"))

    if len(actions) * sum(action.own_allow for action in actions) > 1_000_000:
        return  # too many pairs to compare
    defined = {action: action.defined for action in actions}
    for restricted in (action for action in actions if action.own_allow):
        for other in (action for action in actions if action != restricted):
            for wide, narrow in [(other, restricted)] + [(restricted, other)] * (not other.own_allow):
                if probe.kind.covers(defined[wide], defined[narrow]) and (
                    extra := allowed(wide) - allowed(narrow)
                ):
                    yield (
                        f"{wide} lets {', '.join(sorted(extra))} do what {narrow} does, "
                        f"so the `allow` of {narrow} does not keep them out."
                    )


def _doubtful_definitions(probe: Probe) -> Iterator[str]:
    yield from (f"{probe}: {warning}" for warning in probe.kind.config_warnings())
    for action in probe.actions.filter(is_active=True):
        yield from (f"{action}: {warning}" for warning in probe.kind.warnings(action.defined))
        yield from action_warnings(action)


def _unfit_facts() -> Iterator[str]:
    lists = dependencies.live_actions().filter(facts__isnull=False).values_list("facts", flat=True)
    for reader in dependencies.live_actions().filter(
        name__in={fact["action"] for facts in lists for fact in facts.values()}
    ):
        if fault := reader.probe.kind.fact_fault(reader.defined):
            yield f"{reader}: {fault}"


def _unused_labels() -> Iterator[str]:
    rows = dependencies.live_actions().order_by().values_list("labels", "probe__labels").distinct()
    given = {label for row in rows for labels in row for label in labels or ()}
    for rule in (rule for policy in stored_policies() for rule in policy.rules):
        for label, holder in memberships_in(rule.when):
            if holder == ("session", "labels") and label not in given:
                yield f"The rule {rule.id} looks for the label {label}, which no probe or action has."


def _look_alike_groups() -> Iterator[str]:
    spellings = defaultdict(list)
    for group in Group.objects.order_by("name"):
        spellings[grants.folded(group.name)].append(grants.label(group))
    yield from (
        f"{' and '.join(same)} look alike, but are separate." for same in spellings.values() if same[1:]
    )
