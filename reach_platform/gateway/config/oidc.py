"""People as the OpenID Connect provider knows them."""

import time
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.utils.translation import gettext as _

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes.connections import release_connection
from reach_platform.accounts.credentials import Refused
from reach_platform.accounts.grants import Spellings, folded
from reach_platform.accounts.models import Department, User
from reach_platform.gateway import notifications
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.users import find_person, plain_name
from reach_platform.gateway.models import Alert

PROVIDER = Actor("sign-in provider")
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_KEYS_KEPT = 60  # seconds


def announce() -> None:
    """Before each request to the provider."""
    record(Kind.PROVIDER_REQUESTED, {"target": settings.REACH_OIDC_URL}, actor="gateway")
    release_connection()


@lru_cache(maxsize=1)
def _issuer_and_keys(period: int) -> tuple[str, Any]:
    from allauth.socialaccount.adapter import get_adapter

    def fetch(url: str) -> Any:
        with get_adapter().get_requests_session() as session:
            return session.get(url).json()

    described = fetch(f"{settings.REACH_OIDC_URL}/.well-known/openid-configuration")
    return described["issuer"], fetch(described["jwks_uri"])


def person_with(token: str) -> User:
    """Raises Refused. A token never changes the groups of someone who is known, since it may be an old one."""
    if not settings.REACH_OIDC_URL:
        raise Refused("user_token needs a sign-in provider. An administrator sets REACH_OIDC_URL.")
    import jwt

    try:
        issuer, keys = _issuer_and_keys(int(time.monotonic() // _KEYS_KEPT))
    except (OSError, ValueError, KeyError, TypeError):
        raise Refused("The sign-in provider cannot be reached, so user_token cannot be verified.") from None
    try:
        key = jwt.PyJWKSet.from_dict(keys)[jwt.get_unverified_header(token)["kid"]]
        required: Any = {"require": ["exp", "sub"]}
        claims = jwt.decode(
            token,
            key,
            _ALGORITHMS,
            required,
            audience=settings.REACH_OIDC_AUDIENCES,
            issuer=issuer,
            leeway=30,
        )
    except (jwt.PyJWTError, KeyError, ValueError):
        raise Refused(
            "user_token is not a current token of the sign-in provider, made for this gateway."
        ) from None
    return _known(claims) or admit(claims)


def _subject(claims: dict[str, Any]) -> str:
    name = settings.REACH_OIDC_SUBJECT_CLAIM
    if not claims.get(name):
        raise Refused(_("The provider's token lacks the claim %s.") % name)
    return f"{claims['iss']} {claims['sub']}" if name == "sub" else f"{claims['iss']} {name}={claims[name]}"


def _known(claims: dict[str, Any]) -> User | None:
    """Also by `sub`, for those who signed in before another claim was chosen."""
    people = User.objects.all()
    return (
        people.filter(subject=_subject(claims)).first()
        or people.filter(subject=f"{claims['iss']} {claims['sub']}").first()
    )


def admit(claims: dict[str, Any]) -> User:
    """Find or add the person, and take over what the provider says of them. Raises Refused."""
    with changing(PROVIDER) as changes:
        user = _known(claims) or _first_match(claims)
        if not (user.is_active or user.is_placeholder):
            raise Refused(_("This person is disabled."))
        changes.watch(user)
        user.subject, user.is_active, user.is_placeholder = _subject(claims), True, False
        user.display_name = str(claims.get("name") or user.display_name)[:150]
        user.email = _verified_email(claims) or user.email
        named = _names("department", claims.get(settings.REACH_OIDC_DEPARTMENT_CLAIM))
        if named or settings.REACH_OIDC_DEPARTMENT_CLAIM in claims:
            name = Spellings.of_departments()(named[0]) if named else None
            user.department = Department.objects.get_or_create(name=name)[0] if name else None
        if settings.REACH_OIDC_MANAGER_CLAIM in claims:
            user.manager = find_person(str(claims[settings.REACH_OIDC_MANAGER_CLAIM] or "").replace("\0", ""))
        earlier, told = user.provider_groups, not _has_too_many_groups(claims)
        user.provider_groups = _groups(claims) if told else earlier
        user.save()
        user.groups.remove(*Group.objects.filter(name__in=set(earlier) - set(user.provider_groups)))
        user.groups.add(*(Group.objects.get_or_create(name=name)[0] for name in user.provider_groups if told))
    if not told:
        said = (
            f"The sign-in provider sent no `{settings.REACH_OIDC_GROUPS_CLAIM}` claim for {user}, so their groups "
            "stay as they were. Check them by hand. With Entra, send only the groups assigned to the application."
        )
        notifications.raise_once(Alert.Kind.SIGN_IN, None, said)
    return user


def _has_too_many_groups(claims: dict[str, Any]) -> bool:
    """Entra then sends one of these in place of the claim. Without them, a missing claim means no groups."""
    return settings.REACH_OIDC_GROUPS_CLAIM not in claims and bool(
        claims.keys() & {"_claim_names", "hasgroups"}
    )


def _verified_email(claims: dict[str, Any]) -> str:
    verified = claims.get("email_verified", settings.REACH_OIDC_TRUST_EMAIL) in (True, "true")
    return str(claims.get("email") or "")[:254] if verified else ""


def _first_match(claims: dict[str, Any]) -> User:
    """At some providers people choose their own name, so a name alone never opens an account that is in use."""
    email, name = _verified_email(claims), str(claims.get(settings.REACH_OIDC_USERNAME_CLAIM) or "")
    by_email = list(User.objects.filter(email__iexact=email, subject=None)[:2]) if email else []
    if len(by_email) == 1:
        return by_email[0]
    # By what the company's directory has said of them.
    provisioned = User.objects.filter(subject=None, is_superuser=False, is_auditor=False)
    ids = [str(claims[claim]) for claim in ("sub", "oid") if claims.get(claim)]
    named = Q(directory_entry__external_id__in=ids) | Q(
        directory_entry__name__in=[folded(email)] if email else []
    )
    if len(found := list(provisioned.filter(named)[:2])) == 1:
        return found[0]
    user = User.objects.filter(username__iexact=name or email).first() or User(
        username=name or email, password="!"
    )
    if user.subject or user.email or user.has_usable_password() or user.sees_everything:
        raise Refused(
            _("Another account has your username. Ask an administrator to give it your email address.")
        )
    try:
        user.clean_fields(exclude=["password"])
    except ValidationError:
        raise Refused(_("The provider gave no usable username.")) from None
    return user


def _names(form: str, claim: Any) -> list[str]:
    names = [
        str(name).replace(":", "-").strip("/ ")
        for name in (claim if isinstance(claim, list) else [claim or ""])
    ]
    return [plain_name(form, name) for name in names if name.isprintable() and 0 < len(name) <= 120]


def _groups(claims: dict[str, Any]) -> list[str]:
    given, mapping = claims.get(settings.REACH_OIDC_GROUPS_CLAIM) or [], settings.REACH_OIDC_GROUPS
    given = given if isinstance(given, list) else [given]
    return sorted(set(_names("group", [mapping.get(str(name), "") for name in given] if mapping else given)))
