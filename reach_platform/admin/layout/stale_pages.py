"""What every admin page does with a change that is stale, refused or sent for review.

A form carries the revision that it was drawn from.
"""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import SimpleTemplateResponse, TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from reach_platform.admin.base.record_admin import url_of
from reach_platform.gateway.config import stale
from reach_platform.gateway.config.change import ChangeRefused
from reach_platform.gateway.config.proposals import WaitsForReview

# Every form that posts has this, so no template can leave the revision out.
_CSRF_INPUT = b'<input type="hidden" name="csrfmiddlewaretoken"'
_MOST_NAMED = 10


def checked(site: AdminSite, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def checking(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # A form that comes back, as after an error, still holds the old values. So it keeps its revision.
        posted = request.POST.get("_revision", "")
        reading = stale.Reading(
            int(posted) if re.fullmatch("[0-9]{1,18}", posted) else stale.current_revision()
        )
        try:
            with stale.based_on(reading):
                response = view(request, *args, **kwargs)
        except stale.StaleChange as refusal:
            return _refuse(request, refusal, partly_saved=reading.has_saved)
        except ChangeRefused as refusal:
            return _back(request, f"{_('Nothing was saved.')} {refusal}")
        except WaitsForReview as waiting:
            response = _sent_for_review(site, request, waiting)
        if isinstance(response, SimpleTemplateResponse):
            response.add_post_render_callback(lambda page: _stamp(page, reading.revision))
        return response

    return checking


def _stamp(page: HttpResponse, revision: int) -> None:
    stamp = b'<input type="hidden" name="_revision" value="%d">' % revision
    page.content = page.content.replace(_CSRF_INPUT, stamp + _CSRF_INPUT)


def _refuse(request: HttpRequest, refusal: stale.StaleChange, *, partly_saved: bool) -> HttpResponse:
    outcome = _("Only a part was saved.") if partly_saved else _("Nothing was saved.")
    cause = _("Since you opened this page, someone changed: %s. Check what is there now, and do it again.")
    return _back(request, f"{outcome} {cause % '; '.join(refusal.overwritten[:_MOST_NAMED])}")


def _sent_for_review(site: AdminSite, request: HttpRequest, waiting: WaitsForReview) -> HttpResponse:
    list(messages.get_messages(request))
    messages.warning(request, _("Nothing has changed yet. A second person must approve this first."))
    if not waiting.keys:
        return redirect(url_of(waiting.request.approval))
    shown = {"title": _("Key"), "token": waiting.keys[0].token, "waits_at": url_of(waiting.request.approval)}
    return TemplateResponse(request, "admin/reach/new_key.html", site.each_context(request) | shown)


def _back(request: HttpRequest, error: str) -> HttpResponse:
    list(messages.get_messages(request))  # Django reports success before the change commits
    messages.error(request, error)
    origin = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(origin, {request.get_host()})
    return redirect(origin if is_ours else request.get_full_path())
