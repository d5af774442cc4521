"""`python confine.py PLAN COMMAND...` confines itself, and then becomes the command. Linux only.

Landlock can only allow, so it cannot hide `.env` and still let a probe make a file beside it. Mounts can, so they
cover the gateway's files where the system permits them. Landlock does the rest, and keeps the mounts in place.
It is a script of its own because a namespace can only be entered before any thread has started.
"""

import ctypes
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from py_landlock import AccessFs, Landlock, LandlockError

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _NO_DEVICES, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 4, 32, 4096, 16384, 1 << 19
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev, noexec: a user namespace may not clear them

_READ = AccessFs.READ_FILE | AccessFs.EXECUTE
_WRITE = AccessFs(sum(AccessFs)) & ~(_READ | AccessFs.READ_DIR | AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
_OF_A_FILE = _READ | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
_HARMLESS = ("/dev/null", "/dev/zero", "/dev/shm")

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE and NET_RAW.
_KEPT_CAPABILITIES, _DROP_CAPABILITY = {0, 1, 3, 4, 5, 6, 7, 10, 13}, 24

_libc = ctypes.CDLL(None, use_errno=True)


def _mount(source: str, target: Path, flags: int, kind: str = "", options: str = "") -> None:
    names = map(os.fsencode, (source, str(target), kind))
    if _libc.mount(*names, ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), "mount")


def _bind_read_only(source: str, target: Path) -> None:
    _mount(source, target, _BIND | _RECURSIVE)
    _mount("", target, _REMOUNT | _BIND | _READ_ONLY | _NO_DEVICES | os.statvfs(target).f_flag & _KEPT_FLAGS)


def _cover(hidden: list[Path], read_only: list[Path]) -> None:
    user, group = os.getuid(), os.getgid()
    if _libc.unshare(_NEW_MOUNTS):  # only root can do without a user namespace
        if _libc.unshare(_NEW_USERS | _NEW_MOUNTS):
            raise OSError(ctypes.get_errno(), "unshare")
        for name, text in {
            "setgroups": "deny",
            "uid_map": f"{user} {user} 1",
            "gid_map": f"{group} {group} 1",
        }.items():
            Path("/proc/self", name).write_text(text)
    _mount("", Path("/"), _RECURSIVE | _SLAVE)
    for path in filter(Path.exists, read_only):
        _bind_read_only(str(path), path)
    for path in filter(Path.exists, hidden):
        if path.is_dir():
            _mount("tmpfs", path, _READ_ONLY, "tmpfs", "mode=000")
        else:
            _bind_read_only(os.devnull, path)  # a device that may not be opened


def _can_cover(hidden: list[Path], read_only: list[Path]) -> bool:
    """Tried in a child, since a namespace that is only half set up cannot be left."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        _cover(hidden, read_only)
    except OSError:
        os._exit(1)
    os._exit(0)


def _around(path: Path, denied: list[Path]) -> Iterator[Path]:
    """The fewest paths that cover all of `path` but `denied`."""
    if path.is_symlink() or not path.exists() or any(map(path.is_relative_to, denied)):
        return
    if not any(own.is_relative_to(path) for own in denied):
        yield path
        return
    # A folder that cannot be listed can still be passed through.
    listed = path.iterdir() if os.access(path, os.R_OK) else ()
    on_the_way = (path / own.relative_to(path).parts[0] for own in denied if own.is_relative_to(path))
    for child in {*listed, *on_the_way}:
        yield from _around(child, denied)


def confine(plan: dict[str, Any]) -> dict[str, Any]:
    rules = Landlock(strict=False)
    try:
        version = rules.abi_version
    except LandlockError:
        return {"landlock": 0, "mounts": False}
    hidden, read_only = ([*map(Path, plan[key])] for key in ("hidden", "read_only"))
    if covered := _can_cover(hidden, read_only):
        _cover(hidden, read_only)
        hidden = read_only = []
    writable = [Path("/")]
    if "write" in plan:
        writable = [*map(Path, [*plan["write"], plan["scratch"], *_HARMLESS])]
        Path(plan["scratch"]).mkdir(0o700, parents=True, exist_ok=True)
        os.environ["TMPDIR"] = plan["scratch"]
        rules.allow_network(*plan["ports"], bind=False)
    else:
        rules.allow_all_network().allow_all_scope()
    rules.add_path_rule("/", access=AccessFs.READ_DIR)
    for access, roots, denied in ((_READ, [Path("/")], hidden), (_WRITE, writable, hidden + read_only)):
        for path in (path for root in roots for path in _around(root, denied)):
            rules.add_path_rule(path, access=access if path.is_dir() else access & _OF_A_FILE)
    rules.apply()
    for capability in set(range(64)) - _KEPT_CAPABILITIES:  # with the others, root could look past all this
        _libc.prctl(_DROP_CAPABILITY, ctypes.c_ulong(capability), 0, 0, 0)
    return {"landlock": version, "mounts": covered}


if __name__ == "__main__":
    _, given, *command = sys.argv
    applied = confine(json.loads(given))
    if command:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
        os.execvp(command[0], command)
    print(json.dumps(applied))
