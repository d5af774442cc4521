"""The project folder: its paths, its variables and its generated keys."""

import json
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dotenv import dotenv_values

from probes.project import project_root

DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
Stamps = dict[Path, tuple[int, int]]


class UserError(Exception):
    """Something that the person running a command can put right. Shown without a traceback."""


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def current(cls) -> "Home":
        return cls(project_root())

    @property
    def manifest(self) -> Path:
        return self.root / "reach.yaml"

    @property
    def dotenv(self) -> Path:
        return self.root / ".env"

    @property
    def probes(self) -> Path:
        return self.root / "probes"

    @property
    def policies(self) -> Path:
        return self.root / "policies"

    def policy_files(self) -> list[Path]:
        return sorted(
            path for path in self.policies.glob("[!.]*") if path.suffix.lower() in DOCUMENT_SUFFIXES
        )

    def stamps(self) -> Stamps:
        """The time and size of each file that a server applies."""
        found = {}
        for path in [self.manifest, self.dotenv, *self.policies.glob("[!.]*"), *self.probes.rglob("*.py")]:
            with suppress(OSError):
                status = path.stat()
                found[path] = (status.st_mtime_ns, status.st_size)
        return found

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def state(self) -> Path:
        return self.root / ".reach"

    @property
    def restoring(self) -> Path:
        """Exists from the start of a restore until its unfinished calls are settled."""
        return self.state / "restoring"

    def variables(self) -> dict[str, str]:
        """The environment over `.env`, read afresh so that a running server sees edits."""
        try:
            stored = dotenv_values(self.dotenv, encoding="utf-8-sig", interpolate=False)
        except UnicodeDecodeError:
            raise UserError(f"{self.dotenv} is not UTF-8. Save it as UTF-8.") from None
        return {name: value for name, value in stored.items() if value is not None} | dict(os.environ)

    def make_state(self) -> Path:
        if not self.root.is_dir():
            raise UserError(f"{self.root} is not a folder. Check REACH_HOME, or run `reach init`.")
        self.state.mkdir(mode=0o700, exist_ok=True)
        return self.state

    def generated_key(self, name: str) -> str:
        path = self.make_state() / "keys.json"
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=self.state) as draft, suppress(FileExistsError):
                json.dump({key: secrets.token_urlsafe(48) for key in ("secret", "encryption")}, draft)
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)  # of two processes starting at once, the first wins
        return str(json.loads(path.read_text())[name])
