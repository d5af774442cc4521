"""The page for one rule: build it, see what it would change on recent calls, and save it."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _

from probes.models import Probe
from reach_platform.admin.base.config_admin import report_ended_calls
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_owner
from reach_platform.admin.rules.form import RuleForm
from reach_platform.admin.rules.sentences import RECENT, sentence_of
from reach_platform.admin.rules.trial import MOST_LISTED, try_on_recent_calls
from reach_platform.gateway.config import stale
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import save_state
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.gateway.models import Policy, RuleHit
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.schema import Rule
from reach_platform.gateway.summaries import summary_of
from reach_platform.manifest.export import policy_entry
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors
from reach_platform.manifest.validation.policies import draft_policy, validate_policy
from reach_platform.manifest.validation.rule_advice import rule_warnings

DEFAULT_POLICY = "rules"


def _find(request: HttpRequest) -> tuple[Policy, dict[str, Any]]:
    """The policy, which is unsaved if this is its first rule, and the rule, which is empty if it is new."""
    team = [] if person(request).is_superuser else teams.teams_of(person(request))[:1]
    default = "-".join([DEFAULT_POLICY, *(name.partition(":")[2] for name in team)])
    slug, wanted = request.GET.get("policy", default), request.GET.get("rule")
    policy = Policy.objects.filter(slug=slug).first() or Policy(slug=slug)
    policy.drafted_owners = team
    rule: dict[str, Any] = next((rule for rule in policy.rules if rule["id"] == wanted), {})
    if (
        (wanted and not rule)
        or not (policy.pk or slug == default)
        or not teams.manages(person(request), policy)
    ):
        raise Http404
    return policy, rule


def _draft(policy: Policy, stored: dict[str, Any], rule: dict[str, Any] | None) -> Draft[Policy]:
    """With `rule` in the place of `stored`. Raises SchemaErrors."""
    rules = [rule if other == stored else other for other in policy.rules] + [rule] * (not stored)
    draft = draft_policy(policy_entry(policy) | {"rules": [one for one in rules if one]})
    if rule:
        validate_policy(draft.row)
    return draft


def rule_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_owner(request)
    (policy, stored), step = _find(request), request.POST.get("step")
    form = RuleForm(stored, request.POST or None, validate=step in ("try", "enforce", "watch"))
    context: dict[str, Any] = {}
    if step == "remove" and _save(request, None):
        return redirect("admin:gateway_policy_changelist")
    if form.is_valid():
        entry = form.entry()
        try:
            draft = _draft(policy, stored, entry)
            # A rule is saved only as it was tried, so that nobody enforces one unseen.
            as_tried = step != "try" and request.POST.get("tried") == sha256_of(entry)
            saved = entry | {"mode": "watch"} if step == "watch" else entry
            if as_tried and _save(request, saved, switch_on=form.cleaned_data["switch_on"]):
                return redirect("admin:gateway_policy_changelist")
            rule, titles = Rule.model_validate(entry), {one.name: one.title for one in form.chosen_actions}
            context = {
                "tried": sha256_of(entry),
                "sentence": sentence_of(rule, titles),
                "warnings": [*form.doubts(), *rule_warnings(rule)],
                **try_on_recent_calls(draft.row),
            }
        except SchemaErrors as error:
            for fault in error.faults:
                form.add_error(form.field_for(fault.path[2:]), fault.message)
    hits = RuleHit.objects.filter(
        call__probe__in=teams.in_view(Probe.objects.all()),
        policy=policy.slug,
        rule=stored.get("id", ""),
        at__gt=timezone.now() - RECENT,
    ).order_by("-at")
    context["hits"] = [
        (hit, summary_of(hit.call)) for hit in hits.select_related("call__action")[:MOST_LISTED]
    ]
    title = _("Change a rule") if stored else _("Write a rule")
    return admin.page(
        request,
        "rule",
        None,
        title=title,
        form=form,
        stored=stored,
        policy=policy,
        hidden={"version": sha256_of(stored)},
        **context,
    )


def _save(request: HttpRequest, rule: dict[str, Any] | None, *, switch_on: bool = False) -> bool:
    with changing(actor(request)) as changes:
        policy, stored = _find(request)
        if request.POST.get("version") != sha256_of(stored):
            stale.catch_up()
            messages.error(
                request,
                _(
                    "Nothing was saved, because someone else has changed this rule. Saving again replaces their version."
                ),
            )
            return False
        if rule and not (policy.is_active or switch_on):
            text = _("Nothing was saved, because the policy %s is switched off, so its rules do nothing.")
            messages.error(request, text % policy)
            return False
        changes.watch(policy)
        save_state(policy, _draft(policy, stored, rule).state | {"is_active": policy.is_active or switch_on})
    messages.success(request, _("The rule is saved.") if rule else _("The rule is removed."))
    report_ended_calls(request, changes.ended_calls)
    return True
