"""Keeping a password that was typed inside an address off the page."""

import re
from typing import Any

from django import forms
from django.utils.translation import gettext as _

_HIDDEN = "***"
_FIELD = re.compile(r"(^|_)(target|url|endpoint|proxy)$")
# Wider than a URL parser, since the address is often the very thing that cannot be read.
_PASSWORDS = (
    re.compile(r"^(\s*(?:[\w+.:-]+://)?+[^:]*:).+(?=@)"),
    re.compile(r"^([^@]*://[^:/@\[]*:)(?![0-9]+\s*(?:[/?]|$))[^@]+$"),  # the @ was forgotten
    re.compile(r"(?i)((?:password|passwd|pwd)\s*=).+"),
)


def _without_password(address: str) -> str:
    for pattern in _PASSWORDS:
        address = pattern.sub(rf"\g<1>{_HIDDEN}", address, count=1)
    return address


class AddressForm(forms.BaseForm):
    """When it comes back with errors, its addresses have *** in place of their passwords."""

    def full_clean(self) -> None:
        super().full_clean()
        self.hide_passwords()

    def hide_passwords(self) -> None:
        """Call it again after adding an error."""
        typed = self._addresses_with_passwords()
        if not (self.errors or any(_HIDDEN in address for address in typed.values())):
            return
        message = _(
            "A page never shows a password. Type it again in place of ***, or take it out of the address."
        )
        for name, address in typed.items():
            data: Any = self.data.copy()  # type: ignore[attr-defined]
            data[name] = _without_password(address)
            self.data = data
            if message not in self.errors.get(name, ()):
                self.add_error(name, message)

    def _addresses_with_passwords(self) -> dict[str, str]:
        typed = {
            name: self.data.get(name, "")
            for name, field in self.fields.items()
            if _FIELD.search(name) and not isinstance(field.widget, forms.PasswordInput)
        }
        return {
            name: text
            for name, text in typed.items()
            if text != self.initial.get(name) and (_HIDDEN in text or _without_password(text) != text)
        }
