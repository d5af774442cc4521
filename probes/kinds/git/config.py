"""The manifest keys of a git probe and its actions."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from probes.kinds.base import KindConfig, out_of_bounds
from probes.kinds.http.config import AuthenticatedConfig, BaseUrl
from probes.schema import OneOrMore, Schema, SchemaError
from probes.units import FileSize

# In lower case, since most hosts ignore case: `shop/WEB` would get past a rule about `shop/web`.
REPOSITORY = r"^[a-z0-9_~][a-z0-9._~-]*(/[a-z0-9_~.][a-z0-9._~-]*)*$"


def _pattern(text: str) -> str:
    if not re.fullmatch(REPOSITORY, (text := text.lower().removesuffix(".git")).replace("*", "a")):
        raise ValueError("expected a repository such as shop/web, or a pattern such as shop/*")
    return text


class _Address(KindConfig):
    base_url: BaseUrl
    repositories: Annotated[list[Annotated[str, AfterValidator(_pattern)]], Field(min_length=1), OneOrMore]


class GitConfig(AuthenticatedConfig, _Address):
    target_keys = ("base_url", "auth", "tls")
    unbound_keys = ("repositories", "max_pack_size")

    max_pack_size: FileSize = "100MB"

    @model_validator(mode="after")
    def _signs_in_with_a_header(self) -> Self:
        if self.auth.type == "hmac" or self.auth.query or self.auth.field:
            raise SchemaError(
                "git sends its credential in a header: use basic, bearer, api_key or oauth2", "auth"
            )
        return self

    def allows(self, repository: str) -> bool:
        """`*` stands for part of one segment."""
        patterns = (re.escape(pattern).replace(r"\*", "[^/]*") for pattern in self.repositories)
        is_plain = re.fullmatch(REPOSITORY, repository) and not re.search(r"/\.+(/|$)|\.git(/|$)", repository)
        return bool(is_plain) and any(re.fullmatch(pattern, repository) for pattern in patterns)

    def url_of(self, repository: str) -> str:
        """Raises ProbeError where that is out of bounds."""
        if not self.allows(repository):
            raise out_of_bounds(f"That repository is not allowed. Allowed: {', '.join(self.repositories)}.")
        return f"{self.base_url}/{repository}.git"


class GitAction(Schema):
    operation: Literal["fetch", "push"]
