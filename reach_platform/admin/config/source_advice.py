"""Offering `trusted_fields` from an untrusted action's latest result."""

from django.contrib import messages
from django.http import HttpRequest
from django.utils.translation import gettext as _

from probes.models import Action
from reach_platform.admin.base.record_admin import actor, require_owner
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.policy.session_history import UNTRUSTED
from reach_platform.gateway.sources import suggestions


def suggested_fields(action: Action) -> list[str]:
    if action.trusted_fields is not None or UNTRUSTED not in action.all_labels:
        return []
    latest = Call.objects.filter(action=action, status=Status.SUCCEEDED, pruned=False).first()
    return suggestions.trusted_fields(action, latest.result) if latest else []


def take_fields(request: HttpRequest, action: Action) -> None:
    require_owner(request, action)
    with changing(actor(request)) as changes:
        action.refresh_from_db()
        changes.watch(action)
        action.trusted_fields = [path[:200] for path in request.POST.getlist("path")]
        action.save()
    messages.success(request, _("Saved."))
