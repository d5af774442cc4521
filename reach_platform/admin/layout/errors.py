"""Error pages. Each is styled, and offers a way on."""

from urllib.parse import urlsplit

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _


def _page(request: HttpRequest | None, status: int, title: str, advice: str) -> HttpResponse:
    context = {"title": title, "advice": advice}
    return HttpResponse(render_to_string("admin/reach/error.html", context, request), status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(None, 400, _("This request cannot be read"), _("Check the address, or send less."))


def forbidden(request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    return _page(
        request, 403, _("You may not do this"), _("Ask an administrator, or sign in as someone who may.")
    )


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page(
        request,
        404,
        _("There is no such page for you"),
        _("It does not exist, or it is meant for someone else."),
    )


def wrong_method(request: HttpRequest) -> HttpResponse:
    return _page(
        request, 405, _("This address only answers a button"), _("Go back to its page, and press it again.")
    )


def server_error(request: HttpRequest) -> HttpResponse:
    """Without the request, since reading its user needs the database."""
    return _page(
        None, 500, _("Something went wrong"), _("The cause is in the server's log. Try again shortly.")
    )


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Signing in renews the token, so a page that was open in another tab no longer has it."""
    origin = request.headers.get("Referer", "")
    if "csrfmiddlewaretoken" not in request.POST or not url_has_allowed_host_and_scheme(
        origin, {request.get_host()}
    ):
        return _page(
            request, 403, _("This form is out of date"), _("Nothing was done. Open the page afresh.")
        )
    if request.path == reverse("admin:login") and request.user.is_authenticated:
        following = request.POST.get("next") or request.GET.get("next", "")
        return redirect(following if url_has_allowed_host_and_scheme(following, None) else "admin:index")
    messages.warning(
        request, _("Nothing was done, because you have signed in since that page was opened. Do it again.")
    )
    return redirect(urlsplit(origin)._replace(fragment="").geturl())
