"""Who must use a second factor, and whether a browser session has."""

import time

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from approvals.models import Approval
from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes import vault
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User

PAGE = "/admin/second-factor/"
FRESH_SECONDS = 300
_CHECKED_AT = "mfa_checked_at"


def has_factor(user: User) -> bool:
    return bool(Authenticator.objects.filter(user=user).exists())


def is_required(user: User) -> bool:
    wanted = settings.REACH_REQUIRE_MFA
    if "everyone" in wanted or ("admins" in wanted and user.is_superuser):
        return True
    # Managers, stand-ins and those whom a rule names hold no grant: they are approvers once something waits for them.
    return "approvers" in wanted and (
        any(
            model.objects.filter(grants.held_by(user, model, "approve")).exists() for model in (Probe, Action)
        )
        or Approval.objects.awaiting(user).filter(is_confirmation=False).exclude(confirmer=user).exists()
    )


def seconds_since_check(request: HttpRequest) -> float:
    return time.time() - request.session.get(_CHECKED_AT, float("-inf"))


def is_checked(request: HttpRequest) -> bool:
    return _CHECKED_AT in request.session


def is_fresh(request: HttpRequest) -> bool:
    return seconds_since_check(request) < FRESH_SECONDS


def mark_checked(request: HttpRequest) -> None:
    request.session.cycle_key()
    request.session[_CHECKED_AT] = time.time()


def record_change(user: User, change: str, *, actor: Actor) -> None:
    record(Kind.MFA_CHANGED, {"change": change}, actor=actor.label, user=user.username)


def reset(user: User, *, actor: Actor) -> None:
    """It also signs them out everywhere, since whoever has the lost device may be signed in."""
    with transaction.atomic():
        Authenticator.objects.filter(user=user).delete()
        User.objects.filter(pk=user.pk).update(signed_out_at=timezone.now())
        record_change(user, "reset", actor=actor)


def reseal(*, erase_unreadable: bool) -> tuple[int, list[str]]:
    """As `resealing.reseal`, for the secrets that allauth stores."""
    done, unreadable = 0, []
    with transaction.atomic():
        for row in Authenticator.objects.select_for_update().exclude(type=Authenticator.Type.WEBAUTHN):
            name = "secret" if row.type == Authenticator.Type.TOTP else "seed"
            if secrets := vault.unseal(row.data[name]):
                row.data[name], done = vault.seal(secrets), done + 1
                row.save(update_fields=["data"])
            else:
                unreadable.append(f"second factor of {row.user}")
                if erase_unreadable:
                    row.delete()
    return done, unreadable
