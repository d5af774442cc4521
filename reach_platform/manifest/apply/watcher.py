"""Applying the project folder's files while a server runs."""

import logging
import threading

from django.db import DatabaseError, connection

from reach_platform.home import Home, Stamps, UserError
from reach_platform.manifest.apply.run import apply_if_changed
from reach_platform.manifest.files.unread import unread_files

logger = logging.getLogger(__name__)

_INTERVAL = 0.5


def apply_or_warn(home: Home) -> bool:
    """False when a file is broken, which leaves the last good configuration in force."""
    for line in unread_files(home):
        logger.warning("%s", line)
    try:
        report = apply_if_changed(home)
    except UserError as error:
        logger.error("Not applied; the last good configuration stays in force.\n%s", error)
        return False
    if report:
        logger.info(
            "Applied the project's files: %d change(s), which ended %d waiting call(s).",
            len(report.changes),
            report.ended_calls,
        )
        for line in [*(f"Kept an admin's edit: {kept}" for kept in report.kept), *report.warnings]:
            logger.warning("%s", line)
    return True


def watch(home: Home, *, applied: Stamps, stop: threading.Event) -> None:
    previous = applied
    while not stop.wait(_INTERVAL):
        current = home.stamps()
        # Unchanged for one interval, so that a half-saved file is not applied.
        if current == previous != applied:
            try:
                apply_or_warn(home)
                applied = current
            except DatabaseError as error:
                logger.error("The manifest will be applied when the database is back: %s", error)
            except Exception:
                logger.exception("The manifest could not be applied.")
                applied = current
            finally:
                connection.close()
        previous = current
