"""The second factor. One middleware holds back every signed-in request, whichever form the person signed in by."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from allauth.mfa.models import Authenticator
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from audit.signing import sign
from reach_platform.accounts import authenticators, mfa
from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import actor, person
from reach_platform.admin.sign_in.passwords import guess
from reach_platform.gateway import locks
from reach_platform.gateway.errors import mfa_required
from reach_platform.gateway.limits import rate_limits
from reach_platform.gateway.limits.rate_limits import Limit

_OPEN = (mfa.PAGE, "/admin/login/", "/admin/logout/", "/admin/language/", "/admin/sso/")
_Type = Authenticator.Type


def middleware(respond: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def gate(request: HttpRequest) -> HttpResponse:
        user = request.user
        is_open = not isinstance(user, User) or mfa.is_checked(request) or request.path.startswith(_OPEN)
        if is_open or not (mfa.has_factor(person(request)) or mfa.is_required(person(request))):
            return respond(request)
        if request.path.startswith("/api/"):
            return JsonResponse({"error": mfa_required().as_json()}, status=403)
        return redirect(check_address(request.get_full_path()))

    return gate


def check_address(following: str) -> str:
    return f"{mfa.PAGE}?{urlencode({'next': following})}"


def view(site: Any, request: HttpRequest) -> HttpResponse:
    """Someone who has a factor must have just used it before they change any."""

    user, following = person(request), request.GET.get("next", "")
    following = (
        following if url_has_allowed_host_and_scheme(following, None) and following.startswith("/") else ""
    )
    context: dict[str, Any] = {}
    if request.method == "POST":
        must_check = mfa.has_factor(user) and not mfa.is_fresh(request)
        try:
            codes = (_check if must_check else _change)(request, user)
            if not codes:
                return redirect(following or mfa.PAGE)
            context["recovery_codes"] = codes
        except ValidationError as error:
            messages.error(request, error.messages[0])
    factors = list(Authenticator.objects.filter(user=user).order_by("created_at"))
    checking = bool(factors) and not mfa.is_fresh(request)
    if not checking or any(row.type == _Type.WEBAUTHN for row in factors):
        context["passkey_options"] = authenticators.passkey_options(user, adding=not checking)
    if not checking:
        typed = request.POST.get("sealed")  # after a wrong code, the app already has this secret
        context["app"] = authenticators.new_app_secret(
            user, authenticators.Adapter().decrypt(typed) if typed else ""
        )
    context |= {
        "title": _("Second factor"),
        "checking": checking,
        "factors": [row for row in factors if row.type != _Type.RECOVERY_CODES],
        "has_app": any(row.type == _Type.TOTP for row in factors),
        "must_add": not factors and bool(following),
        "following": following,
    }
    return TemplateResponse(request, "admin/reach/second_factor.html", site.each_context(request) | context)


def _use_once(user: User, code: str) -> None:
    """allauth remembers used codes only within one process."""
    once = [Limit(f"code:{sign('code', f'{user.pk} {code}')[:32]}", "1/2m", "")]
    with transaction.atomic():
        locks.hold(once[0].key)
        if rate_limits.check_limits(once):
            raise ValidationError(_("That code has been used. Wait for the next one."))
        rate_limits.use(once)


def _typed_code(request: HttpRequest) -> str:
    return "".join(filter(str.isalnum, request.POST.get("code", "")))[:32]


def _check(request: HttpRequest, user: User) -> None:
    # Counted for the person, wherever the guesses come from: a code has only six digits.
    with guess(user.username, f"second-factor:{user.pk}", secret="second factor"):
        if answer := request.POST.get("credential"):
            used = authenticators.use_passkey(user, answer)
        else:
            used = authenticators.check_code(user, _typed_code(request))
            _use_once(user, _typed_code(request))
    used.record_usage()
    record(Kind.MFA_CHECKED, {"with": used.type}, actor=Actor.person(user).label, user=user.username)
    mfa.mark_checked(request)


def _change(request: HttpRequest, user: User) -> list[str] | None:
    """Returns recovery codes, where new ones were made."""
    form, own = request.POST, Authenticator.objects.filter(user=user)
    is_first = not own.exists()
    with transaction.atomic():
        if form.get("remove", "").isdecimal():
            own.filter(pk=form["remove"][:18]).delete()
            if not own.exclude(type=_Type.RECOVERY_CODES).exists():
                if mfa.is_required(user):
                    raise ValidationError(_("You must have a second factor. Add another one first."))
                own.delete()
            mfa.record_change(user, "removed one", actor=actor(request))
            return None
        if "sealed" in form:
            if own.filter(type=_Type.TOTP).exists() and not form.get("replace"):
                raise ValidationError(_("You have an app already. To replace it, tick the box."))
            authenticators.add_app(
                user, authenticators.Adapter().decrypt(form["sealed"]), _typed_code(request)
            )
            _use_once(user, _typed_code(request))
            change = "added an authenticator app"
        elif form.get("credential"):
            authenticators.use_passkey(user, form["credential"], add_as=_("Passkey"))
            change = "added a passkey"
        elif "recovery" in form and not is_first:
            change = "made new recovery codes"
        else:
            return None
        codes = authenticators.new_recovery_codes(user) if is_first or "recovery" in form else None
        mfa.record_change(user, change, actor=actor(request))
    mfa.mark_checked(request)
    return codes
