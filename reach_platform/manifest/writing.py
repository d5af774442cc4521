"""Manifest entries as YAML that reads back as the same values."""

import io
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(
    Decimal, lambda it, number: it.represent_scalar("tag:yaml.org,2002:float", str(number))
)


def _escaped(value: Any) -> Any:
    """Or a vendor's description could read a secret from the environment."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def as_yaml(entries: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_escaped(entries), text)
    return text.getvalue()
