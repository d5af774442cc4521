"""Claude Code, Codex and Gemini CLI as MCP clients, each with a scripted model."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import scripted_models
from harness.oauth_app import App
from harness.programs import eventually, free_port
from harness.shell import Shell, waiting
from harness.shop import ORDER, REFUND, keep_accounts, shop

pytestmark = pytest.mark.system


def log_in(reach, shell, command):
    """The program prints where to sign in, and listens on loopback for the redirect."""
    running, said = (
        shell.start(f"timeout 40 {command} > login.txt 2>&1", governed=False),
        shell.home / "login.txt",
    )
    pattern = rf"{reach.url}/oauth/authorize\?[\w%&=+.~*-]+"
    address = eventually(lambda: said.exists() and re.search(pattern, said.read_text()), timeout=30)[0]
    asked = parse_qs(urlsplit(address).query)
    # Left to itself, each names a document at its vendor, which the gateway would fetch.
    assert "://" not in asked["client_id"][0]
    assert urlsplit(asked["redirect_uri"][0]).hostname in ("127.0.0.1", "localhost")
    [(agent,)], sam = reach.sql("SELECT id FROM accounts_agent WHERE slug = 'bot'"), reach.person("sam")
    sam.post(str(sam.get(address).url), agent=agent)
    assert shell.finish(running)[0] == 0, said.read_text()


def claude(reach, shell, model):
    shell.variables |= {"ANTHROPIC_BASE_URL": model, "ANTHROPIC_API_KEY": "unused", "BROWSER": "true"}
    shell.variables |= {"ENABLE_TOOL_SEARCH": "false", "MCP_CONNECTION_NONBLOCKING": "false"}
    shell.variables |= dict.fromkeys(
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"), "1"
    )
    app = App(reach, redirect_uris=[f"http://localhost:{(port := free_port())}/callback"])
    options = f"--transport http --client-id {app.id} --callback-port {port}"
    shell.run(f"claude mcp add {options} reach {reach.url}/mcp", governed=False)
    log_in(reach, shell, "script -qfec 'stty cols 2000; claude mcp login reach' /dev/null < <(sleep 20 2>&-)")
    return scripted_models.anthropic, "claude -p 'Refund it.' --allowedTools mcp__reach"


def codex(reach, shell, model):
    (shell.home / ".codex").mkdir()
    (shell.home / ".codex/config.toml").write_text(f"""
        model = "scripted"
        model_provider = "scripted"
        mcp_oauth_credentials_store = "file"
        check_for_update_on_startup = false
        analytics.enabled = false
        features = {{plugins = false, apps = false}}
        model_providers.scripted = {{name = "Scripted", base_url = "{model}"}}
        mcp_servers.reach = {{url = "{reach.url}/mcp", required = true, default_tools_approval_mode = "approve"}}
    """)
    log_in(reach, shell, "env BROWSER=true codex mcp login --oauth-client-registration dcr reach")
    return scripted_models.openai, "codex exec --skip-git-repo-check 'Refund it.'"


def gemini(reach, shell, model):
    """It signs in only in its interactive screen, so it is given the tokens that it would have stored."""
    tokens = (app := App(reach)).connect(reach.person("sam"))
    token = {
        "accessToken": tokens["access_token"],
        "refreshToken": tokens["refresh_token"],
        "tokenType": "Bearer",
    }
    stored = {"serverName": "reach", "token": token | {"expiresAt": 1}, "clientId": app.id, "updatedAt": 1}
    stored |= {"tokenUrl": f"{reach.url}/oauth/token", "mcpServerUrl": f"{reach.url}/mcp"}
    settings = {
        "mcpServers": {"reach": {"httpUrl": f"{reach.url}/mcp", "trust": True}},
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    (shell.home / ".gemini").mkdir()
    (shell.home / ".gemini/settings.json").write_text(json.dumps(settings))
    (shell.home / ".gemini/mcp-oauth-tokens.json").write_text(json.dumps([stored]))
    shell.variables |= {"GOOGLE_GEMINI_BASE_URL": model, "GEMINI_API_KEY": "unused"}
    return scripted_models.gemini, "gemini -m scripted -p 'Refund it.'"


@pytest.mark.parametrize("set_up", [claude, codex, gemini])
def test_it_lists_reads_refreshes_its_token_and_waits_for_an_approval(reach, target, tmp_path, set_up):
    order = keep_accounts(target)
    reach.apply(shop(target))
    shell = Shell(reach, tmp_path / "home", "", set_up.__name__)
    # Whatever else the program would reach goes to a proxy that refuses it.
    shell.variables |= {"HTTPS_PROXY": target.url, "NO_PROXY": "127.0.0.1,localhost"}
    used = "SELECT count(*) FROM accounts_oauthtoken WHERE is_used AND kind = 'refresh'"
    vendor, command = set_up(reach, shell, f"{target.url}/model")
    [(used_before,)], fiona = reach.sql(used), reach.person("fiona")

    def script(done):
        if done == 1 and set_up is not gemini:  # its stored token had expired already
            reach.sql("UPDATE accounts_oauthtoken SET expires_at = '2020-01-01' WHERE kind = 'access'")
        if done == 2:
            fiona.review(call := waiting(fiona, timeout=10))
            return "reach_get_call", {"id": call["id"], "wait": 30}
        return {0: ("get_order", ORDER), 1: ("refund_order", REFUND)}.get(done)

    target.routes["POST /orders/7/refunds"] = target.routes["POST"]
    target.routes["POST"] = lambda request: vendor(request, script)
    said = shell.run(f"timeout -k 2 90 {command}", governed=False)
    told = max((one.body.decode() for one in target.received if "/model" in one.path), key=len).replace(
        "\\", ""
    )
    assert "pending_approval" in told and re.search(r'"refunded": ?100', told), said
    assert order["refunded"] == 100 and reach.sql(used)[0][0] > used_before
