"""What the single benchmarks share."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness.installation import Installation
from harness.programs import Postgres
from harness.target import Target


def milliseconds(step: Callable[..., object], *arguments: str) -> float:
    started = time.perf_counter()
    step(*arguments)
    return (time.perf_counter() - started) * 1000


def on_postgres(measure: Callable[[Installation, Target], None]) -> None:
    postgres = Postgres()
    with tempfile.TemporaryDirectory() as folder, Target() as target:
        site = Installation(Path(folder), DATABASE_URL=postgres.new_database())
        try:
            measure(site, target)
        finally:
            site.stop()
            postgres.remove()
