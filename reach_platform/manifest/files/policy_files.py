"""Reading `policies/*.json`."""

from dataclasses import dataclass

from reach_platform.gateway.models import Policy
from reach_platform.home import Home
from reach_platform.manifest.files.document import Document
from reach_platform.manifest.validation.drafts import Draft, SchemaErrors
from reach_platform.manifest.validation.policies import draft_policy


@dataclass(frozen=True)
class PolicyFile:
    document: Document
    draft: Draft[Policy]


def read_policies(home: Home) -> list[PolicyFile]:
    files = []
    for path in home.policy_files():
        document = Document(path, home.variables())
        try:
            named = document.data | {"id": path.stem} if isinstance(document.data, dict) else document.data
            files.append(PolicyFile(document, draft_policy(named)))
        except SchemaErrors as error:
            raise document.error(error.faults) from None
    return files
