import sys

from django import db
from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import include, path, re_path
from django.views.decorators.csrf import csrf_exempt
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView

from reach_platform.admin import site
from reach_platform.admin.layout import errors
from reach_platform.admin.layout.middleware import set_language
from reach_platform.api.health import healthz, metrics, readyz
from reach_platform.gateway.errors import AUDIT_UNAVAILABLE


@csrf_exempt
def scim(request: HttpRequest, path: str = "") -> HttpResponse:
    from reach_platform.scim.endpoint import (
        respond,
    )  # its models are slow to load, and few installations use it

    return respond(request, path)


@csrf_exempt
def chat(request: HttpRequest, slug: str) -> HttpResponse:
    from reach_platform.chat.endpoint import respond  # likewise

    return respond(request, slug)


urlpatterns = [
    path("api/", include("reach_platform.api.urls")),
    path("api/schema", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs", SpectacularSwaggerView.as_view(url_name="schema")),
    path("admin/language/", set_language, name="set_language"),
    *([path("admin/sso/", include("reach_platform.admin.sign_in.oidc"))] if settings.REACH_OIDC_URL else []),
    path("admin/", site.urls),
    re_path(r"^scim/v2(?:/(?P<path>.*))?$", scim),
    path("chat/<slug:slug>", chat),
    path("healthz", healthz),
    path("readyz", readyz),
    path("metrics", metrics),
    path("", RedirectView.as_view(pattern_name="admin:index")),
]


def server_error(request: HttpRequest) -> HttpResponse:
    """Also for what fails outside a view, such as reading the session of a person who votes."""
    is_outage = isinstance(sys.exception(), db.OperationalError | db.InterfaceError)
    if is_outage and request.path.startswith("/api/"):
        return JsonResponse({"error": AUDIT_UNAVAILABLE.as_json()}, status=503)
    page = errors.server_error(request)
    page.status_code = 503 if is_outage else 500
    return page


handler400, handler403 = errors.bad_request, errors.forbidden
handler404, handler500 = errors.not_found, server_error
