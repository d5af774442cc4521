"""What a confined program needs to read in order to start: the system, its interpreter and its packages.

It is worked out from the layout of files. Nothing is run, since that would be outside the sandbox.
"""

# Unlike pathlib, os.path does not raise for a name that is too long or may not be looked at.
# ruff: noqa: PTH112, PTH113

import json
import os
import re
import shutil
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from probes.project import located, project_root

_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
# Not all of /etc or /usr/local: they also hold passwords, private keys and applications' data.
_SYSTEM = {
    "/": " ".join(_PROGRAM_FOLDERS) + " nix/store",
    "/usr": " ".join(_PROGRAM_FOLDERS) + " share include",
    "/usr/local": " ".join(_PROGRAM_FOLDERS) + " share include",
    "/dev": "random urandom",
    "/etc": "ld.so.* ld-musl* resolv.conf hosts host.conf gai.conf nsswitch.conf services protocols passwd group "
    "localtime timezone locale.alias mime.types os-release fonts python3* java* perl odbcinst.ini "
    "ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates crypto-policies pki/ca-trust pki/tls/certs "
    "pki/tls/openssl.cnf",
    "/proc": "cpuinfo meminfo stat loadavg uptime version filesystems sys/vm sys/kernel/osrelease",
    "/sys": "devices/system/cpu fs/cgroup kernel/mm",
}
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_VERSION_FILES = (".python-version", ".node-version", ".nvmrc", ".tool-versions")
_CODE_SUFFIXES = {".py", ".so", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar", ".dll"}
_CODE_NAMES = {"node_modules", "package.json", "pyproject.toml", "lib", "src", "dist"}
_FETCHED = {"npx": (".npm/_npx", ".npm/_cacache"), "uvx": (".local/share/uv/python", ".local/share/uv/tools")}


def _holds_private_files(folder: Path) -> bool:
    return any(own.is_relative_to(folder) for own in (project_root(), located(Path.home())))


def _is_code(path: Path) -> bool:
    if path.name in _CODE_NAMES or path.suffix in (".dist-info", ".egg-info"):
        return True
    return os.path.isfile(path / "__init__.py" if os.path.isdir(path) else path) and (
        os.path.isdir(path) or path.suffix in _CODE_SUFFIXES
    )


def _code_in(folder: Path) -> Iterator[Path]:
    """Source files and packages, without the data beside them. The folder itself may only be listed."""
    found = (path for path in map(located, folder.glob("*")) if _is_code(path))
    yield from (path for path in found if not _holds_private_files(path))


class Readable:
    """`paths` may be read with all that is below them. `listed` may only be listed, as Python's import does."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self.listed: set[Path] = set()
        self._seen: set[Path] = set()

    def add_import_folder(self, folder: Path) -> None:
        self.paths.update(_code_in(folder))
        if not located(Path.home()).is_relative_to(folder):
            self.listed.add(folder)

    def add_site_packages(self, folder: Path) -> None:
        """With packages that are links, and the source folders of editable installs."""
        self.paths.add(folder)
        for real in map(located, filter(Path.is_symlink, folder.glob("*"))):
            if real.parent.name == "site-packages":
                self.paths.add(real.parent)
            elif _is_code(real):
                self.paths.add(real)
        for file in folder.glob("*.pth"):
            for line in file.read_text(errors="replace").splitlines():
                if line and os.path.isdir(folder / line):
                    self.add_import_folder(located(folder / line))
        for file in folder.glob("*.dist-info/direct_url.json"):
            origin = json.loads(file.read_bytes())
            if origin.get("dir_info", {}).get("editable"):
                self.add_import_folder(located(unquote(urlsplit(origin["url"]).path)))

    def add_installation(self, programs: Path) -> None:
        """What belongs to a folder of programs: a venv, or a version under pyenv, nvm, conda or uv."""
        prefix = located(programs.parent)
        if programs in self._seen or str(prefix) in _SYSTEM:
            return
        self._seen.add(programs)
        if programs.name == "shims":  # a version manager, which picks the real program
            self.paths.update(prefix.glob("version*"), prefix.glob("*.d"), map(located, _VERSION_FILES))
            self.paths.update(prefix / name for name in ("shims", "installs", "plugins"))
        elif programs.name != "bin":
            return
        self.paths.update(prefix / name for name in _PROGRAM_FOLDERS)
        if os.path.isfile(venv := prefix / "pyvenv.cfg"):
            for base in re.findall(r"^home *= *(.+)$", venv.read_text(), re.M):
                self.add_installation(Path(base))
        if os.path.isfile(venv) or os.path.isdir(prefix / "conda-meta"):
            self.paths.update([venv, prefix / "share", prefix / "ssl"])
        for packages in prefix.glob("lib/python*/site-packages"):
            self.add_site_packages(packages)

    def add_program(self, path: Path) -> None:
        """A program or script, its interpreter, and the code that it can import."""
        if path in self._seen or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return
        self._seen.add(path)
        real = located(path)
        self.paths.add(real)
        self.add_installation(path.parent)
        self.add_installation(real.parent)
        with real.open("rb") as file:
            first_line = file.readline(512)
        if interpreter := re.match(rb"#! *(/[^\s\0]+)", first_line):
            self.add_program(Path(os.fsdecode(interpreter[1])))
        if interpreter or real.suffix in _CODE_SUFFIXES:
            self.add_import_folder(real.parent)
            self._add_node_packages(real)

    def _add_node_packages(self, script: Path) -> None:
        """Node looks for packages in every folder above a script."""
        self.paths.update(
            folder / name for folder in script.parents for name in ("node_modules", "package.json")
        )
        package = next((folder for folder in script.parents if os.path.isfile(folder / "package.json")), None)
        if package:
            self.paths.update(_code_in(package))
            if script.parent != package and not _holds_private_files(script.parent):
                self.paths.add(script.parent)  # its build output, under whatever name

    def add_environment(self, variables: Mapping[str, str]) -> None:
        for parent, patterns in _SYSTEM.items():
            self.paths.update(path for pattern in patterns.split() for path in Path(parent).glob(pattern))
        self.paths.update(located(variables[name]) for name in _CERTIFICATES if variables.get(name))
        for folder in filter(None, variables.get("PATH", "").split(os.pathsep)):
            self.add_installation(project_root() / folder)
        for name in ("PYTHONPATH", "NODE_PATH"):
            for folder in filter(None, variables.get(name, "").split(os.pathsep)):
                self.add_import_folder(located(folder))
        for packages in Path.home().glob(".local/lib/python*/site-packages"):
            self.add_site_packages(packages)


@cache
def for_gateway_code() -> Readable:
    """For our own interpreter, which Python probes run in."""
    found = Readable()
    found.add_environment({name: os.environ.get(name, "") for name in ("PATH", *_CERTIFICATES)})
    found.add_program(Path(sys.executable))
    found.paths.add(Path(os.__file__).parent)
    for packages in site.getsitepackages():
        found.add_site_packages(Path(packages))
    if (root := Path(__file__).resolve().parents[2]) not in found.paths:
        found.add_import_folder(root)
    return found


def for_command(command: Sequence[str], env: Mapping[str, str]) -> Readable:
    """Of its arguments only scripts count. A folder or a data file needs a grant."""
    found, path = Readable(), env.get("PATH", os.environ.get("PATH", ""))
    found.add_environment({"PATH": path, **env})
    if program := shutil.which(project_root() / command[0] if "/" in command[0] else command[0], path=path):
        found.add_program(project_root() / program)
    for word in {*command[1:], *" ".join(command[1:]).split()}:  # also within `sh -c "node server.js"`
        file = project_root() / word
        if os.path.isfile(file) and (file.suffix in _CODE_SUFFIXES or file.parent.name in ("bin", ".bin")):
            found.add_program(file)
    if "-m" in command:  # Python then imports from the folder that it starts in
        found.add_import_folder(project_root())
    found.paths.update(Path.home() / folder for folder in _FETCHED.get(Path(command[0]).name, ()))
    return found
