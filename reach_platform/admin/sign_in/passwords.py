"""Forms that take a password. Guesses are limited across all servers, and recorded."""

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
from reach_platform.gateway.config import guesses
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.users import find_person
from reach_platform.gateway.limits import rate_limits


@contextmanager
def guess(username: str, address: str, *, secret: str = "password") -> Iterator[None]:
    """Counted beforehand, so that guesses sent together are limited too. A right one is given back."""
    counted = guesses.limits_on(username, address)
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
    def clean_username(self) -> str:
        """So that guesses are counted for the person, however they are named."""
        typed = self.cleaned_data["username"]
        return person.username if (person := find_person(typed)) else typed

    def clean(self) -> Any:
        with guess(self.cleaned_data.get("username", ""), self.request.META.get("REMOTE_ADDR", "")):
            return super().clean()


class OwnPasswordForm(AdminOwnPasswordChangeForm):
    def clean_old_password(self) -> Any:
        with guess(self.user.username, "signed-in"):
            return super().clean_old_password()

    def save(self, commit: bool = True) -> Any:
        with changing(Actor.person(self.user)) as changes:
            changes.watch(User.objects.get(pk=self.user.pk))  # `self.user` is a lazy proxy
            return super().save(commit)


@receiver(user_logged_in)
def _record_sign_in(request: HttpRequest, user: User, **_: Any) -> None:
    body = {"client_ip": request.META.get("REMOTE_ADDR")}
    record(Kind.SIGNED_IN, body, actor=Actor.person(user).label, user=user.username)
