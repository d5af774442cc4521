"""Following a job while it runs: its progress, its questions to the user, and whether it is still wanted."""

from typing import Any

LONGEST_WITH_PROGRESS = 600  # seconds, however much progress it reports
LONGEST_ANSWER_WAIT = 300


class Watcher:
    """This one hears nothing, and can ask nobody."""

    may_cancel = False

    def progress(self, said: dict[str, Any]) -> None:
        return None

    def ask(self, question: dict[str, Any]) -> dict[str, Any] | None:
        """It blocks. None where there is nobody to ask, or no answer came."""
        return None

    def is_cancelled(self) -> bool:
        return False
