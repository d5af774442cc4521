"""Earlier releases, taken from git, so that they can write the data that an upgrade must open."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from harness.installation import STARTUP

FIRST, SECOND = "88cd03f", "80f71b1"


@cache
def released(commit):
    """The variable that makes `reach` run that release."""
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {commit}")
    folder = Path(tempfile.mkdtemp(prefix="reach-release-"))
    atexit.register(shutil.rmtree, folder)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    starter = folder / "probes/sandbox/process.py"  # or its sandbox would find today's code first
    starter.write_text(starter.read_text().replace("sys.path.append(", "sys.path.insert(0, "))
    return {"PYTHONPATH": f"{folder}:{STARTUP}"}
