"""An OpenAPI document as it was read, with what is known about the whole of it."""

import json
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from agent_reach import exact_json
from reach_platform.home import UserError
from reach_platform.manifest.files.document import Document, read_text
from reach_platform.manifest.files.yaml_parser import paste_hint

_MAX_EXPANDED = 40 * 1024 * 1024


class Source(dict[str, Any]):
    _expanded = 0

    def count(self, size: int) -> None:
        """References repeat what they point to, so a small document can describe endless actions."""
        self._expanded += size
        if self._expanded > _MAX_EXPANDED:
            raise UserError(
                "The operations are over 40 MB once their references are expanded. Import fewer at a time."
            )

    @property
    def schemas_at(self) -> str:
        return "#/definitions/" if "swagger" in self else "#/components/schemas/"

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """For the reference of each schema, those of the named schemas that have it in their allOf."""
        named = (
            self.get("definitions") if "swagger" in self else (self.get("components") or {}).get("schemas")
        )
        found = defaultdict(list)
        for name, schema in (named or {}).items():
            for parent in parents_of(schema):
                found[parent].append(self.schemas_at + name.replace("~", "~0").replace("/", "~1"))
        return dict(found)


def parents_of(schema: Any) -> list[str]:
    parts = schema.get("allOf") if isinstance(schema, dict) else None
    listed = parts if isinstance(parts, list) else []
    return [str(part["$ref"]) for part in listed if isinstance(part, dict) and "$ref" in part]


def read_source(path: Path) -> Source:
    """Raises UserError."""
    document: Any
    if path.suffix.lower() != ".json":
        document = Document(path, None).data
    else:
        if not (text := read_text(path)).strip():
            raise UserError(f"{path.name}: the file is empty.")
        try:
            document = json.loads(text, parse_float=exact_json.number, parse_constant=str)
        except json.JSONDecodeError as error:
            hint = paste_hint(text, error.lineno - 1)
            if text[: error.pos].rstrip().endswith(",") and text[error.pos : error.pos + 1] in ("]", "}"):
                hint = " Remove the comma after the last item."
            raise UserError(f"{path.name}:{error.lineno}: not valid JSON: {error.msg}.{hint}") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path.name} is not valid JSON: {error}.") from None
    version = isinstance(document, dict) and (document.get("openapi") or document.get("swagger"))
    if not re.match(r"[23](\.|$)", str(version)) or not isinstance(document.get("paths"), dict):
        raise UserError(f"{path.name} is not a Swagger 2.0 or OpenAPI 3 document with `paths`.")
    return Source(document)
