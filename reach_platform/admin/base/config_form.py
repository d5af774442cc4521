"""The base of every configuration form: it undoes nobody's change, and drops nothing that was typed."""

import json
from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext as _

from audit.signing import sign
from audit.timeline import shown
from reach_platform.admin.base.typed_addresses import AddressForm
from reach_platform.gateway.config import stale
from reach_platform.gateway.config.diff import SECRET, columns_of, label_of


class ConfigForm(AddressForm, forms.ModelForm):
    request: HttpRequest

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.update(self.stored_values())
        self._stored = self._as_shown() if self.instance.pk else {}  # validating changes the instance
        self.breaks: list[str] = []

    def stored_values(self) -> dict[str, Any]:
        """For fields that are not columns."""
        return {}

    def broken_dependents(self) -> list[str]:
        """What saving would break. The admin may save all the same."""
        return list(getattr(self.request, "broken_dependents", ()))

    def _as_shown(self) -> dict[str, Any]:
        values = {name: field.prepare_value(self.initial.get(name)) for name, field in self.fields.items()}
        columns = columns_of(self.instance).items()
        return values | {key: value for key, value in columns if key.startswith(SECRET) or key == "state"}

    @cached_property
    def stored_digests(self) -> str:
        """A digest of each stored value, which the page sends back."""
        ordered = {
            key: sorted(map(str, v)) if isinstance(v, list) else str(v) for key, v in self._stored.items()
        }
        return json.dumps({key: sign("form", repr(value))[:8] for key, value in ordered.items()})

    def _changed_by_others(self) -> list[str]:
        try:
            seen, now = (
                dict(json.loads(self.data.get("_version") or self.stored_digests)),
                json.loads(self.stored_digests),
            )
        except (ValueError, TypeError):
            seen, now = {}, json.loads(self.stored_digests)
        return [key for key in now | seen if now.get(key) != seen.get(key)]

    def _show_stored(self, name: str) -> None:
        data: Any = self.data.copy()  # type: ignore[attr-defined]
        value = self._stored[name]
        if isinstance(self.fields[name], forms.BooleanField):
            value = ["on"] if value else []
        data.setlist(
            name, [*map(str, value)] if isinstance(value, list) else ["" if value is None else str(value)]
        )
        self.data = data

    def _describe(self, key: str) -> str:
        if key not in self.fields:
            return label_of(key)
        value = self._stored[key]
        if isinstance(self.fields[key], forms.ModelChoiceField):
            return str(self.fields[key].label)
        text = _("Yes") if value is True else _("No") if value is False else shown(value or "—")
        return f"{self.fields[key].label} ({' '.join(text.split())[:200]})"

    @property
    def typed_secrets(self) -> list[str]:
        """A page never shows these again, so after an error they must be typed once more."""
        owed = self.data.get("_retype", "").split()
        secrets = (
            name for name, field in self.fields.items() if isinstance(field.widget, forms.PasswordInput)
        )
        return [name for name in secrets if self.data.get(name) or (name in owed and name in self.data)]

    def full_clean(self) -> None:
        conflicts = self._changed_by_others() if self.is_bound else []
        for name in self.fields.keys() & set(conflicts):
            self._show_stored(name)
        super().full_clean()
        if not self.is_bound:
            return
        if conflicts:
            stale.catch_up()
            message = _(
                "Nothing was saved. Since you opened this page, someone changed: %s. "
                "The form now has their values together with your other edits. Check it, and save again."
            )
            self.add_error(None, message % "; ".join(map(self._describe, conflicts)))
        if refusal := getattr(self.request, "refusal", ""):
            self.add_error(None, refusal)
        if not (self.errors or self.data.get("_despite_dependents")):
            self.breaks = self.broken_dependents()
            for fault in self.breaks:
                self.add_error(None, fault)
        if self.errors or not all(map(self.data.get, self.typed_secrets)):
            for name in set(self.typed_secrets) - self.errors.keys():
                self.add_error(name, _("Type this again. To keep the stored value, open the page afresh."))
        self.hide_passwords()
