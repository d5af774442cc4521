"""Manifest entries as YAML that reads back as the same values."""

import io
import re
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

# Starts with a letter or a slash, and is none of the words that YAML 1.1 reads as a boolean or null.
_SURELY_TEXT = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)(?:[^\W\d_]|/|\$)", re.I)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(representer: Any, text: str) -> Any:
    style = '"' if not text.isprintable() else None if _SURELY_TEXT.match(text) else "'"
    return representer.represent_scalar("tag:yaml.org,2002:str", text, style=style)


def _fraction(representer: Any, number: float | Decimal) -> Any:
    text = re.sub(r"^(-?\d+)(?=[eE]|$)", r"\1.0", str(number))  # YAML 1.1 needs the point
    return representer.represent_scalar("tag:yaml.org,2002:float", text)


for _type, _represent in ((str, _text), (float, _fraction), (Decimal, _fraction)):
    _Representer.add_representer(_type, _represent)


def escaped(value: Any) -> Any:
    """Or a vendor's description could read a secret from the environment."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def as_yaml(entries: dict[str, Any], *, escape: bool = True) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width, yaml.default_flow_style = 1_000_000, False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(escaped(entries) if escape else entries, text)
    return text.getvalue()
