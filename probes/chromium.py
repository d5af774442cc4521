"""Finding a Chromium: the configured one, the system's, or Playwright's own."""

import os
import shutil
from pathlib import Path

HOW_TO_INSTALL = (
    "Install Chromium with your system's package manager or `playwright install chromium`, "
    "or set REACH_CHROMIUM to its path."
)
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_CACHES = ("~/.cache/ms-playwright", "~/Library/Caches/ms-playwright")


def find_chromium(configured: str | None = None) -> str | None:
    if configured:
        return shutil.which(configured)
    caches = [os.environ.get("PLAYWRIGHT_BROWSERS_PATH"), *_CACHES]
    downloaded = (
        str(path)
        for cache in filter(None, caches)
        for path in sorted(Path(cache).expanduser().glob("chromium_headless_shell-*/*/*headless?shell"))
    )
    return next(filter(None, map(shutil.which, (*_NAMES, *downloaded))), None)
