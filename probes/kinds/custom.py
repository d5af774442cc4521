"""Probes written in a project's `probes/` folder. That code is imported here, in the sandbox, and nowhere else."""

import importlib
import inspect
import sys
import traceback
import types
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr

from agent_reach import Health, Probe, ProbeError, ReachApp, Request
from agent_reach.app import Declaration, Registration
from probes.kinds.base import Effect, Kind, KindConfig, call_either
from probes.kinds.custom_source import digest_of, files_of
from probes.kinds.values import plain
from probes.project import project_root
from probes.sandbox import advice
from probes.sandbox.confinement import Confinement, SandboxGrant
from probes.sandbox.progress import mark_sent, mark_unsent
from probes.schema import PublicValues, Schema, SchemaError, did_you_mean

# Under its own name the folder would shadow this package.
_PACKAGE = "_reach_project_probes"


class CustomConfig(KindConfig):
    target_keys = ("options",)
    manifest_only = ("file", "digest", "offers", "sandbox")

    unbound_keys = ("offers",)

    options: PublicValues = {}
    secret: SecretStr | None = None
    sandbox: SandboxGrant = SandboxGrant()
    # Filled in when the manifest is applied.
    file: Annotated[str, Field(pattern=r"^[^/.]+\.py$")]
    digest: str
    offers: list[dict[str, Any]] = []

    def secret_names(self) -> list[str]:
        return ["secret"]

    def missing(self, secrets: dict[str, str]) -> list[str]:
        return []


class CustomAction(Schema):
    operation: str


class CustomProbe(Kind[CustomConfig, CustomAction]):
    Config = CustomConfig
    Definition = CustomAction
    isolated = True

    @property
    def _confinement(self) -> Confinement:
        return Confinement.of_python(self.id, self.config.sandbox, self.config.options)

    def launcher(self) -> list[str]:
        return self._confinement.launcher()

    def config_warnings(self) -> list[str]:
        code = [text for file in files_of(self._file) for text in advice.literals_in(file)]
        texts = [*advice.texts_in(self.config.options), *code]
        found = advice.warnings(self._confinement, texts, declared="sandbox" in self.config.model_fields_set)
        return [*found, f"{change} Apply its manifest again."] if (change := self._change()) else found

    @property
    def _file(self) -> Path:
        return project_root() / "probes" / self.config.file

    def _change(self) -> str:
        if digest_of(self._file) == self.config.digest:
            return ""
        return f"probes/{self.config.file}, or a file that it imports, has changed since it was applied."

    def describe(self) -> list[dict[str, Any]]:
        return [{"parameters": {}} | entry | {"operation": entry.get("name")} for entry in self.config.offers]

    def effect(self, definition: CustomAction, declared: Effect | None) -> Effect:
        return declared or "write"

    def validate_action(self, definition: CustomAction, parameters: dict[str, Any]) -> None:
        offered = [str(entry["operation"]) for entry in self.describe()]
        if definition.operation not in offered:
            raise SchemaError(
                f"the probe's code does not offer this.{did_you_mean(definition.operation, offered)}",
                "operation",
            )

    def address(self, definition: CustomAction, params: dict[str, Any]) -> str:
        return f"probes/{self.config.file}: {definition.operation}"

    def boundary(self) -> dict[str, str]:
        return {
            "Target": f"probes/{self.config.file}",
            "Actions": ", ".join(e["operation"] for e in self.describe()),
        }

    def _registration(self) -> Registration:
        path = self._file
        if change := self._change():
            raise ProbeError(f"{change} Tell an administrator.")
        for name in [name for name in sys.modules if name.startswith(_PACKAGE)]:
            del sys.modules[name]
        package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
        package.__path__ = [str(path.parent)]
        sys.dont_write_bytecode = True  # cached bytecode can miss a quick edit
        module = importlib.import_module(f"{_PACKAGE}.{path.stem}")
        for app in vars(module).values():
            if isinstance(app, ReachApp) and self.id in app.probes:
                return app.probes[self.id]
        raise ProbeError(f"probes/{path.name} does not register it with @app.probe(id={self.id!r}).")

    def _build(self, registration: Registration) -> Any:
        secret = self.config.secret.get_secret_value() if self.config.secret else None
        wanted, given = (
            inspect.signature(registration.factory).parameters,
            {"options": self.config.options, "secret": secret},
        )
        return registration.factory(**{name: value for name, value in given.items() if name in wanted})

    @cached_property
    def _probe(self) -> Probe:
        probe: Probe = self._build(self._registration())
        return probe

    async def discover(self) -> dict[str, Any]:
        try:
            registration = self._registration()
            made, found = (
                self._build(registration),
                {"type": registration.type, "version": registration.version},
            )
            if isinstance(made, Declaration):
                return found | asdict(made)
            if not isinstance(made, Probe) or registration.type != "custom":
                raise ProbeError(
                    "The function must return a declaration, or a Probe if its type is `custom`."
                )
            return found | {"keys": {"offers": list(made.describe())}, "described": []}
        except ProbeError:
            raise
        except BaseException as error:
            lines = [
                f.lineno
                for f in traceback.extract_tb(error.__traceback__)
                if f.filename.endswith(self.config.file)
            ]
            where = f"probes/{self.config.file}" + (f":{lines[-1]}" if lines else "")
            raise ProbeError(f"{where}: {type(error).__name__}: {error}{advice.hint_for(error)}") from None

    async def invoke(self, request: Request) -> Any:
        mark_unsent()
        invoke = self._probe.invoke
        mark_sent()
        operation = self.definition(request.definition).operation
        return plain(await call_either(invoke, replace(request, action=operation)))

    async def check(self) -> Health:
        said = await call_either(self._probe.check)
        return said if isinstance(said, Health) else Health(said is not False)

    async def revoke(self) -> None:
        if "_probe" in self.__dict__:
            await call_either(self._probe.revoke)
