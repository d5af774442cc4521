"""Reading an uploaded OpenAPI document."""

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from reach_platform.home import UserError
from reach_platform.manifest.openapi.importer import Imported, Selection, import_openapi


def read_openapi(
    file: Any, probe_id: str, base_url: str, also: Collection[Any] = (), **chosen: Any
) -> Imported:
    """Raises UserError."""
    selection = Selection(**{name: value for name, value in chosen.items() if value})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "document.json" if file.name.lower().endswith(".json") else "document.yaml")
        path.write_bytes(file.read())
        try:
            return import_openapi(path, probe_id=probe_id, base_url=base_url, selection=selection, also=also)
        except UserError as error:
            raise UserError(str(error).replace(str(path), file.name).replace(path.name, file.name)) from None
