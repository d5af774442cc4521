"""What is wrong with a secret that somebody typed. No sentence here quotes the secret."""

import re

from django.utils.translation import gettext as _

from agent_reach import ProbeError
from audit.redaction import SHORTEST_SECRET
from probes import secret_files
from probes.kinds.base import KindConfig
from probes.kinds.http.config import AuthenticatedConfig
from probes.kinds.http.plan import fits_header
from probes.kinds.message.config import MessageConfig
from probes.models import Probe

# One word in any script, or a short number. A generated secret mixes cases or kinds of character.
_ORDINARY = re.compile(r"[^\W\d_][^\W\d_A-Z]{0,14}|[A-Z]{1,15}|\d{1,8}")


def unsendable(config: KindConfig, secrets: dict[str, str]) -> dict[str, str]:
    """For each secret that could never be sent, the reason."""
    in_headers = config.header_secrets() if isinstance(config, AuthenticatedConfig | MessageConfig) else []
    reason = _(
        "This travels in a header, which takes only ASCII letters, digits and punctuation. "
        "Copy it again, whole: a shortened one may end in “…”."
    )
    return {
        name: reason
        for name in set(in_headers) - secret_files.references(secrets).keys()
        if not fits_header(secrets.get(name, ""))
    }


def ordinary(secrets: dict[str, str]) -> dict[str, str]:
    """For each secret that cannot be told from the text of an answer, what follows from that."""
    too_short = _(
        "This secret is too short to be found and removed if an answer repeats it. Use a longer one."
    )
    common = _(
        "This secret looks like a common word or number. It is replaced by *** wherever an answer has "
        "that text, even inside other words. Use a long random one."
    )
    return {
        name: too_short if len(value) < SHORTEST_SECRET else common
        for name, value in secrets.items()
        if not name.endswith("username") and (len(value) < SHORTEST_SECRET or _ORDINARY.fullmatch(value))
    }


def warnings(probe: Probe) -> list[str]:
    found = ordinary(probe.secrets) | unsendable(probe.kind.config, probe.secrets)
    for name, reference in secret_files.references(probe.secrets).items():
        try:
            secret_files.value_of(reference)
        except ProbeError as error:
            found[name] = str(error).partition(" Tell the user")[0]
    return [f"{probe}, {name}: {sentence}" for name, sentence in found.items()]
