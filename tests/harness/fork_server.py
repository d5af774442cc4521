"""Runs the commands that set a test up, each in a fork of one process that has already loaded the libraries.

Most of a short command's time goes into imports. The commands that a test is about still start as real processes.
"""

import gc
import json
import os
import pkgutil
import runpy
import subprocess
import sys
import threading
import traceback
from functools import cache
from pathlib import Path

# None of these reads the environment or Django's settings on import.
LIBRARIES = (
    "reach_platform.cli",
    "typer.testing",
    "django.contrib.admin",
    "django.db.migrations.loader",
    "django.db.backends.postgresql.base",
    "cryptography.fernet",
    "jsonschema",
    "kombu",
    "psycopg_pool",
)
_lock = threading.Lock()


@cache
def _server():
    return subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def run_forked(arguments, *, cwd, env, stdin=None):
    with _lock:
        server = _server()
        print(json.dumps([arguments, str(cwd), env, stdin], default=str), file=server.stdin, flush=True)
        answer = json.loads(server.stdout.readline())
    assert answer and answer["ok"], answer
    return answer["output"]


def _run(arguments, cwd, env, stdin):
    from typer.testing import CliRunner

    from reach_platform.cli import app

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    result = CliRunner().invoke(app, arguments, input=stdin)
    if result.exit_code:
        return {"ok": False, "output": result.output + "".join(traceback.format_exception(result.exception))}
    return {"ok": True, "output": result.stdout}


def _serve():
    gc.disable()
    runpy.run_path(str(Path(__file__).parent / "startup/sitecustomize.py"))
    for name in LIBRARIES:
        pkgutil.resolve_name(name)
    for line in sys.stdin:
        if not (child := os.fork()):
            print(json.dumps(_run(*json.loads(line))), flush=True)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            print("null", flush=True)


if __name__ == "__main__":
    _serve()
