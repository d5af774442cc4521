"""Listening on one probe's socket, until the worker that started this closes its standard input."""

import logging
import os
import signal
import sys
import threading
from typing import Any

import django


def _end_with_the_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(slug: str) -> None:
    from django.db import close_old_connections

    from audit.chain import record
    from audit.models import Kind
    from probes.credentials import service_identity
    from reach_platform.chat import presses
    from reach_platform.chat.endpoint import VENDORS

    if (via := presses.listening(slug)) is None:
        return
    vendor = VENDORS[via.kind.config.channel]

    def announce() -> None:
        try:
            record(Kind.SOCKET_REQUESTED, {"channel": via.kind.config.channel}, actor="gateway", probe=slug)
        finally:
            close_old_connections()

    def receive(payload: dict[str, Any]) -> Any:
        try:
            return vendor.handle(current, payload) if (current := presses.listening(slug)) else None
        finally:
            close_old_connections()

    try:
        vendor.listen(via, service_identity(via).secrets, announce=announce, receive=receive)
    except Exception as error:  # its text could hold a secret
        logging.getLogger("reach_platform.chat").warning(
            "The socket of %s could not be opened (%s). It is tried again.", slug, type(error).__name__
        )
    os._exit(1)  # the SDK's threads would keep the process alive


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_platform.settings")
    django.setup()
    main(sys.argv[1])
