"""The variables that the program gets, and what the machine still holds."""

import json
import os
import re
from pathlib import Path
from typing import Any

PLACEHOLDER = "held-by-agent-reach"
# Programs that refuse to start without a token get a placeholder in these.
_WANTED = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN")
# A model's own key, such as ANTHROPIC_API_KEY, stays: a coding agent needs it, and it opens no probe.
_REMOVED = re.compile(
    r"REACH_(?!URL$).*|(GH|GITHUB|GITLAB|GL|GITEA|FORGEJO|BITBUCKET|NPM|NODE_AUTH|SLACK|VAULT|JIRA|TWINE|STRIPE|CI_JOB)"
    r"(_\w+)?_(TOKEN|PAT|PASSWORD|KEY|SECRET)|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)|AZURE_CLIENT_SECRET"
    r"|GOOGLE_APPLICATION_CREDENTIALS|KUBECONFIG|GIT_ASKPASS|(ALL|NO)_PROXY",
    re.I,
)
_AUTHORITIES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
    *("AWS_CA_BUNDLE", "DENO_CERT", "CARGO_HTTP_CAINFO", "PIP_CERT"),
)
_FILES = (
    ".git-credentials",
    ".netrc",
    ".config/gh/hosts.yml",
    ".kube/config",
    ".aws/credentials",
    ".docker/config.json",
    ".ssh/id_*",
)


def _kubeconfig(clusters: list[dict[str, Any]], proxy: str, authority: Path) -> str:
    """kubectl trusts only the authority that its own file names, and sends nothing to this machine through a proxy."""
    route = {"proxy-url": proxy, "certificate-authority": str(authority)}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": one["id"], "cluster": route | {"server": one["base_url"]}} for one in clusters
            ],
            "users": [{"name": "reach", "user": {"token": PLACEHOLDER}}],
            "contexts": [
                {"name": one["id"], "context": {"cluster": one["id"], "user": "reach"}} for one in clusters
            ],
            "current-context": clusters[0]["id"],
        }
    )


def for_program(
    folder: Path, proxy: str, bundle: bytes, probes: list[dict[str, Any]], kept: list[str]
) -> dict[str, str]:
    """It writes the files that the variables name."""
    key = os.environ.get("REACH_KEY", "").strip()
    variables = {
        name: value
        for name, value in os.environ.items()
        if not (_REMOVED.fullmatch(name) or (key and key in value))
    }
    (authority := folder / "ca.pem").write_bytes(bundle)
    variables |= dict.fromkeys(_WANTED, PLACEHOLDER) | dict.fromkeys(_AUTHORITIES, str(authority))
    variables |= dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), proxy) | {
        "NODE_USE_ENV_PROXY": "1"
    }
    if clusters := [probe for probe in probes if probe["is_kubernetes"]]:
        (folder / "kubeconfig").write_text(_kubeconfig(clusters, proxy, authority))
        variables["KUBECONFIG"] = str(folder / "kubeconfig")
    return variables | {name: os.environ[name] for name in kept if name in os.environ}


def credentials_left() -> list[str]:
    files = [f"~/{path.relative_to(Path.home())}" for pattern in _FILES for path in Path.home().glob(pattern)]
    return [name for name in files if not name.endswith(".pub")] + ["an SSH agent"] * (
        "SSH_AUTH_SOCK" in os.environ
    )
