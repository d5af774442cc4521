"""Authenticator apps, passkeys and recovery codes, by allauth.

Its own pages assume its own sign-in form, so this uses the modules beneath them. They are named `internal`:
tests/admin/test_second_factor.py shows whether a new release has moved them.
"""

from typing import Any

from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal import auth as totp
from allauth.mfa.webauthn.internal import auth as webauthn
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agent_reach import exact_json
from probes import vault
from reach_platform.accounts.models import User

Type = Authenticator.Type


class Adapter(DefaultMFAAdapter):
    def encrypt(self, text: str) -> str:
        return vault.seal({"text": text})

    def decrypt(self, encrypted_text: str) -> str:
        """Without the key, a secret that no code fits."""
        return vault.unseal(encrypted_text).get("text") or totp.generate_totp_secret()

    def _get_user_identifier(self, user: User) -> str:
        return user.username


def new_app_secret(user: User, secret: str = "") -> dict[str, str]:
    secret, adapter = secret or totp.generate_totp_secret(), Adapter()
    picture = adapter.build_totp_svg(adapter.build_totp_url(user, secret))
    return {"secret": secret, "sealed": adapter.encrypt(secret), "picture": picture}


def add_app(user: User, secret: str, code: str) -> None:
    if not totp.validate_totp_code(secret, code):
        raise ValidationError(_("That code is not right."))
    Authenticator.objects.filter(user=user, type=Type.TOTP).delete()
    totp.TOTP.activate(user, secret)


def check_code(user: User, code: str) -> Authenticator:
    for row in Authenticator.objects.filter(user=user).exclude(type=Type.WEBAUTHN):
        if row.wrap().validate_code(code):
            return row
    raise ValidationError(_("That code is not right."))


def passkey_options(user: User, *, adding: bool) -> Any:
    """It keeps the challenge in the browser's session."""
    return (webauthn.begin_registration(user, False) if adding else webauthn.begin_authentication(user))[
        "publicKey"
    ]


def use_passkey(user: User, answer: str, *, add_as: str = "") -> Authenticator:
    try:
        credential = exact_json.loads_untrusted(answer)
        if not add_as:
            return webauthn.complete_authentication(user, credential)
        webauthn.complete_registration(credential)
        return webauthn.WebAuthn.add(user, add_as, credential).instance
    except (ValueError, TypeError, KeyError, AttributeError, ValidationError):
        raise ValidationError(_("The passkey was not accepted.")) from None


def new_recovery_codes(user: User) -> list[str]:
    Authenticator.objects.filter(user=user, type=Type.RECOVERY_CODES).delete()
    return list(RecoveryCodes.activate(user).get_unused_codes())
