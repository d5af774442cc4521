"""A Celery transport on a folder, for the embedded set-up.

kombu's own filesystem transport can read a message before it is fully written. This one renames.
"""

import time
import uuid
from functools import cached_property
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads


class Channel(virtual.Channel):
    @cached_property
    def _folder(self) -> Path:
        client: Any = self.connection.client
        folder = Path(client.transport_options["folder"])
        folder.mkdir(exist_ok=True)
        return folder

    def _messages(self, queue: str) -> list[Path]:
        return sorted(self._folder.glob(f"*.{queue}.json"))

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        draft = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        draft.write_text(dumps(message))
        draft.rename(draft.with_suffix(f".{queue}.json"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self._messages(queue):
            try:
                text = path.read_text()
                path.unlink()  # of two workers, only one succeeds
                return loads(text)
            except (FileNotFoundError, ValueError):
                continue  # taken, or cut short by a power failure; the sweep sends it again
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _purge(self, queue: str) -> int:
        messages = self._messages(queue)
        for path in messages:
            path.unlink(missing_ok=True)
        return len(messages)


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "folder"
