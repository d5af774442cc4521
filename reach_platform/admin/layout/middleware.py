"""Each person's language, time zone and teams. They apply to pages only: agents are answered in English."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import timezone, translation
from django.utils.cache import patch_vary_headers
from django.views import i18n
from django.views.decorators.http import require_POST

from reach_platform.accounts.models import User
from reach_platform.admin.layout import errors
from reach_platform.gateway.policy import teams

# Alpine, which the theme is built on, evaluates its attributes.
_OWN_HOST_ONLY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; frame-ancestors 'none'; base-uri 'none'"
)


def _use_plain_line_breaks(request: HttpRequest) -> None:
    """A browser sends each line break in a form as CR LF."""
    if request.content_type == "application/x-www-form-urlencoded":
        request.POST = form = request.POST.copy()  # type: ignore[assignment]
        for name, values in form.lists():
            form.setlist(name, [value.replace("\r\n", "\n") for value in values])


def middleware(respond: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def in_their_terms(request: HttpRequest) -> HttpResponse:
        if not request.path.startswith("/admin/"):
            return respond(request)
        if request.method == "POST":
            _use_plain_line_breaks(request)
        user = request.user if isinstance(request.user, User) else None
        language = (user and user.language) or translation.get_language_from_request(request)
        with (
            translation.override(language),
            timezone.override(user.zone if user else None),
            teams.seen_by(user),
        ):
            response = respond(request)
            response = errors.wrong_method(request) if response.status_code == 405 else response
        patch_vary_headers(response, ["Accept-Language"])
        response.headers["Content-Security-Policy"] = _OWN_HOST_ONLY
        return response

    return in_their_terms


@require_POST
def set_language(request: HttpRequest) -> HttpResponse:
    if request.POST.get("language") in dict(settings.LANGUAGES):
        User.objects.filter(pk=request.user.pk or 0).update(language=request.POST["language"])
    return i18n.set_language(request)
