"""Reading `policies/*.json`."""

from dataclasses import dataclass
from pathlib import Path

from reach_platform.gateway.models import Policy
from reach_platform.home import Home
from reach_platform.manifest.files.document import Document
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors
from reach_platform.manifest.validation.policies import draft_policy, validate_policy


@dataclass(frozen=True)
class PolicyFile:
    document: Document
    draft: Draft[Policy]

    def validate(self) -> None:
        """Against the stored actions. Raises ManifestError."""
        try:
            validate_policy(self.draft.row)
        except SchemaErrors as error:
            raise self.document.error(error.faults) from None


def read_policy(path: Path, home: Home) -> PolicyFile:
    document = Document(path, home.variables())
    try:
        named = document.data | {"id": path.stem} if isinstance(document.data, dict) else document.data
        return PolicyFile(document, draft_policy(named))
    except SchemaErrors as error:
        raise document.error(error.faults) from None


def read_policies(home: Home) -> list[PolicyFile]:
    return [read_policy(path, home) for path in home.policy_files()]
