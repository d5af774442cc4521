"""Forms that take a password. Guesses are limited across all servers, and recorded."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib.auth.signals import user_logged_in
from django.core.exceptions import ValidationError
from django.db import transaction
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils.translation import gettext as _
from unfold.forms import AdminOwnPasswordChangeForm, AuthenticationForm

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway import locks
from reach_platform.gateway.limits import rate_limits
from reach_platform.gateway.limits.rate_limits import Limit


@contextmanager
def guess(username: str, address: str, *, secret: str = "password") -> Iterator[None]:
    """Counted beforehand, so that guesses sent together are limited too. A right one is given back."""
    who = hashlib.sha256(username.casefold().encode(errors="replace")).hexdigest()[:32]
    # From one address the limit is low; for a name it is higher, so that a stranger cannot easily lock it.
    counted = [
        Limit(f"guess:{who}:{address}", "5/5m", ""),
        Limit(f"guess:{who}", "50/15m", ""),
        Limit(f"guess:{address}", "100/5m", ""),
    ]
    with transaction.atomic():
        locks.hold(*(limit.key for limit in counted))
        if rate_limits.check_limits(counted):
            raise ValidationError(_("Too many wrong passwords or codes. Wait a few minutes, then try again."))
        hits = rate_limits.use(counted)
    try:
        yield
    except ValidationError:
        # An unknown name stays out of the log: it is often a password, typed in the wrong field.
        known = username if User.objects.filter(username=username).exists() else ""
        record(
            Kind.ACCESS_REFUSED,
            {"reason": f"wrong {secret}", "client_ip": address},
            actor="sign-in",
            user=known,
        )
        raise
    rate_limits.give_back(hits)


class SignInForm(AuthenticationForm):
    def clean(self) -> Any:
        with guess(self.cleaned_data.get("username", ""), self.request.META.get("REMOTE_ADDR", "")):
            return super().clean()


class OwnPasswordForm(AdminOwnPasswordChangeForm):
    def clean_old_password(self) -> Any:
        with guess(self.user.username, "signed-in"):
            return super().clean_old_password()


@receiver(user_logged_in)
def _record_sign_in(request: HttpRequest, user: User, **_: Any) -> None:
    body = {"client_ip": request.META.get("REMOTE_ADDR")}
    record(Kind.SIGNED_IN, body, actor=Actor.person(user).label, user=user.username)
