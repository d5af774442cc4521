"""Whether a file or the admin owns a piece of configuration, and what applying would do to it."""

from typing import Any

from django.utils.translation import gettext as _

from audit.timeline import shown
from reach_platform.admin.base.key_names import label_for
from reach_platform.gateway.config.diff import label_of, last_applied, printable, state_of


def owner_of(row: Any) -> str:
    return _("A file") if row.applied else _("The admin")


def edits_since_apply(row: Any) -> list[tuple[str, str, str]]:
    """Each setting that was changed here, with the file's value and the present one."""
    applied, stored = last_applied(row), state_of(row)
    return [
        (
            label_for(label_of(key)),
            *(shown(printable(key, side.get(key)) or "—") for side in (applied, stored)),
        )  # type: ignore[misc]
        for key in (applied | stored if applied else ())
        if applied.get(key) != stored.get(key) and (applied.get(key) or stored.get(key))
    ]
