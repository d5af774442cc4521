"""Whose credential a request carries."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from django.conf import settings
from pydantic import ValidationError

from agent_reach import ProbeError, exact_json
from probes import secret_files
from probes.kinds.base import KindConfig
from probes.models import Credential, Probe


@dataclass(frozen=True)
class Identity:
    probe: Probe
    secrets: dict[str, str]
    holder: int = 0  # the user whose own credential this is; 0 for the service account
    earlier: tuple[str, ...] = ()  # what its files held before they were rotated

    @cached_property
    def _restored(self) -> tuple[KindConfig, tuple[str, ...]]:
        return _restore(self.probe.kind.Config, exact_json.dumps([self.probe.config, self.secrets]))

    @property
    def config(self) -> KindConfig:
        return self._restored[0]

    @property
    def hidden(self) -> tuple[str, ...]:
        """Every form in which a target could echo the credential."""
        return (*self._restored[1], *self.earlier)


@lru_cache(maxsize=1024)
def _restore(shape: type[KindConfig], config_and_secrets: str) -> tuple[KindConfig, tuple[str, ...]]:
    config = shape.restore(*exact_json.loads(config_and_secrets))
    return config, (*config.secrets().values(), *config.derived_secrets())


def target_digest(probe: Probe) -> str:
    target = [probe.type, *(probe.config.get(key) for key in probe.kind.config.target_keys)]
    return hashlib.sha256(exact_json.canonical(target).encode()).hexdigest()


def personal_credential(probe: Probe, user: Any) -> dict[str, str]:
    """Empty once the probe has moved: a person gave it for one target only."""
    stored = Credential.objects.filter(probe=probe, user=user, target=target_digest(probe)).first()
    return stored.secrets if stored else {}


def _page_for(probe: Probe) -> str:
    return f"{settings.REACH_PUBLIC_URL}/admin/probes/credential/#{probe.slug}"


def lapsed(probe: Probe, why: str) -> ProbeError:
    """For a person's own credential, which says nothing against the target."""
    message = f"{why} Tell the user to connect their account again in the admin, under Credentials: {_page_for(probe)}"
    return ProbeError(message, code="missing_credential", details={"url": _page_for(probe)})


_read_from_files: dict[str, dict[str, None]] = {}  # by probe, oldest first
_MOST_REMEMBERED = 30


def service_identity(probe: Probe) -> Identity:
    """With its files read. A person's own credential never names a file. Raises ProbeError."""
    stored = probe.secrets
    if not (named := secret_files.references(stored)):
        return Identity(probe, stored)
    secrets = stored | {name: secret_files.value_of(reference) for name, reference in named.items()}
    try:
        hidden = Identity(probe, secrets).hidden
    except ValidationError:  # its text would quote the value
        raise secret_files.unusable(", ".join(named.values()), "its value is not of the right form") from None
    known = [*(text for text in _read_from_files.get(probe.slug, ()) if text not in hidden), *hidden]
    _read_from_files[probe.slug] = remembered = dict.fromkeys(known[-_MOST_REMEMBERED:])
    return Identity(probe, secrets, earlier=tuple(remembered))


def identity_for(probe: Probe, user: Any | None) -> Identity:
    """`user` is None for the service account. Raises ProbeError (`missing_credential`)."""
    service = service_identity(probe)
    config, secrets, holder = probe.kind.config, service.secrets, 0
    if user is not None and (keys := config.personal_keys()):
        own = personal_credential(probe, user)
        if not all(own.get(key) for key in keys):
            url = _page_for(probe)
            step = "connect their account" if config.connects_accounts else "enter it"
            raise ProbeError(
                f"{probe.slug} acts with each person's own credential, and {user.get_username()} has none "
                f"stored. Tell the user to {step} in the admin, under Credentials: {url}",
                code="missing_credential",
                details={"url": url},
            )
        secrets, holder = secrets | own, user.pk
    if config.missing(secrets):
        message = f"The probe {probe.slug} lacks a credential. Tell the user to ask an administrator."
        raise ProbeError(message, code="missing_credential")
    return Identity(probe, secrets, holder, service.earlier)
