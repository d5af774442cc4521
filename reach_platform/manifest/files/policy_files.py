"""Reading the files in `policies/`."""

from dataclasses import dataclass
from pathlib import Path

from probes.schema import KeyPath
from reach_platform.gateway.models import Policy
from reach_platform.home import Home
from reach_platform.manifest.files.document import Document, ManifestError, shown_path
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors, errors_under
from reach_platform.manifest.validation.policies import draft_policy, validate_policy


@dataclass(frozen=True)
class PolicyFile:
    document: Document
    draft: Draft[Policy]
    place: KeyPath = ()

    def validate(self) -> None:
        """Against the stored actions. Raises ManifestError."""
        try:
            with errors_under(*self.place):
                validate_policy(self.draft.row)
        except SchemaErrors as error:
            raise self.document.error(error.faults) from None


def read_policy(path: Path, home: Home) -> PolicyFile:
    document = Document(path, home.variables())
    if not isinstance(document.data, dict) or document.data.keys() & {"agent", "agents", "probes", "probe"}:
        raise ManifestError(
            f"{document.name}: this is not a policy, which has keys such as `rules`. "
            "Keep manifests and test examples out of policies/."
        )
    try:
        return PolicyFile(document, draft_policy(document.data | {"id": path.stem}))
    except SchemaErrors as error:
        raise document.error(error.faults) from None


def read_policies(home: Home) -> list[PolicyFile]:
    paths = dict[str, Path]()
    for path in home.policy_files():
        if (first := paths.setdefault(path.stem, path)) != path:
            raise ManifestError(
                f"{shown_path(first)} and {shown_path(path)} are both the policy '{path.stem}'. "
                "Remove or rename one."
            )
    return [read_policy(path, home) for path in paths.values()]
