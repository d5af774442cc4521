"""`python confine.py PLAN COMMAND...` confines itself, and then becomes the command. Linux only.

Landlock refuses whatever the plan does not name. It can only allow, so it cannot hide `.env` within a granted folder
and still let a probe make a file beside it. Mounts can, so they cover the gateway's files where the system permits.
It is a script of its own because a namespace can only be entered before any thread has started.
"""

# Unlike pathlib, os.path does not raise for a name that is too long or may not be looked at.
# ruff: noqa: PTH110, PTH114

import ctypes
import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from py_landlock import AccessFs, Landlock, LandlockError, landlock_sys

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _NO_DEVICES, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 4, 32, 4096, 16384, 1 << 19
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev, noexec: a user namespace may not clear them

_READ = AccessFs.READ_FILE | AccessFs.EXECUTE | AccessFs.READ_DIR
_WRITE = AccessFs(sum(AccessFs)) & ~(_READ | AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
_OF_A_FILE = _READ & ~AccessFs.READ_DIR | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
_HARMLESS = [Path("/dev/null"), Path("/dev/zero")]
_SHARED_MEMORY = Path("/dev/shm")
_CONNECT_TO_SOCKET, _SOCKETS_SINCE = 1 << 16, 9  # a right, and the Landlock version that has it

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
    if os.path.islink(path) or not os.path.exists(path) or any(map(path.is_relative_to, denied)):
        return
    if not any(own.is_relative_to(path) for own in denied):
        yield path
        return
    # A folder that cannot be listed can still be passed through.
    listed = path.iterdir() if os.access(path, os.R_OK) else ()
    on_the_way = (path / own.relative_to(path).parts[0] for own in denied if own.is_relative_to(path))
    for child in {*listed, *on_the_way}:
        yield from _around(child, denied)


def _allow(rules: Landlock, access: AccessFs, paths: Iterable[Path]) -> None:
    for path in paths:
        rules.add_path_rule(path, access=access if path.is_dir() else access & _OF_A_FILE)


def _real(names: list[str]) -> list[Path]:
    return [Path(os.path.realpath(name)) for name in names]


def _own_shared_memory(needed: list[Path]) -> list[Path]:
    """An empty one, since the machine's holds other programs' data. Python's locks need it."""
    if not _SHARED_MEMORY.is_dir() or any(path.is_relative_to(_SHARED_MEMORY) for path in needed):
        return []
    _mount("tmpfs", _SHARED_MEMORY, _NO_DEVICES, "tmpfs", "size=256m")
    return [_SHARED_MEMORY]


def _limit_unix_sockets(allowed: list[Path]) -> None:
    """PostgreSQL, Docker and ssh-agent trust whoever reaches their socket. `Landlock` does not know this right."""
    # Every set of rules refuses moves between folders unless it allows them.
    rules = landlock_sys.create_ruleset(landlock_sys.RulesetAttr(_CONNECT_TO_SOCKET | AccessFs.REFER))
    for path, access in [(Path("/"), AccessFs.REFER), *((path, _CONNECT_TO_SOCKET) for path in allowed)]:
        descriptor = os.open(path, os.O_PATH)
        landlock_sys.add_rule(rules, landlock_sys.PathBeneathAttr(access, descriptor))
        os.close(descriptor)
    landlock_sys.restrict_self(rules, None)
    os.close(rules)


def confine(plan: dict[str, Any]) -> dict[str, Any]:
    rules = Landlock(strict=False)
    try:
        version = rules.abi_version
    except LandlockError:
        return {"landlock": 0, "mounts": False}
    os.environ |= plan["variables"] | dict(os.environ) | {"TMPDIR": plan["scratch"]}
    hidden, read_only, code, read, write = (
        _real(plan[key]) for key in ("hidden", "read_only", "code", "read", "write")
    )
    project = Path(plan["project"])
    # A wide grant must not let it change the code that the gateway runs.
    read_only += [path for path in _real(plan["gateway_code"]) if any(map(path.is_relative_to, write))]
    read_only = [path for path in read_only if path not in write or path.parent == project]
    if covered := _can_cover(hidden, read_only):
        _cover(hidden, read_only)
        hidden = read_only = []
        write += _own_shared_memory([project, *code, *read])
    write += _HARMLESS
    # Of /proc only its own entry: others' command lines may hold passwords.
    for root in [*read, *write, *_real(["/proc/self"])]:
        _allow(rules, _READ, _around(root, hidden))
    for root in code:
        _allow(rules, _READ, _around(root, [*hidden, project] if project.is_relative_to(root) else hidden))
    writable = [path for root in write for path in _around(root, hidden + read_only)]
    _allow(rules, _WRITE, writable)
    _allow(rules, AccessFs.READ_DIR, filter(os.path.isdir, [*_real(plan["listed"]), *read]))
    rules.allow_network(*plan["ports"], bind=False)
    rules.apply()
    if version >= _SOCKETS_SINCE:
        _limit_unix_sockets(writable)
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
