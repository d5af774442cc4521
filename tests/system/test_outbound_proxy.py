"""REACH_PROXY."""

from contextlib import ExitStack

from harness.certificates import loopback_tls
from harness.forward_proxy import ForwardProxy
from harness.mail import MailServer
from harness.provider import Provider
from harness.shop import OPEN_TO_SUPPORT, ORDER, REFUND, direct_write, get_order, shop
from harness.target import Target
from harness.vendors import Vendors
from harness.wrapped import Wrapped


def test_one_setting_covers_every_outbound_request(installation, tmp_path, chromium):
    with ExitStack() as stack:
        secure = stack.enter_context(Target(loopback_tls(tmp_path)))
        chat, tools, model, site, exempt = (stack.enter_context(Target()) for _ in range(5))
        proxy, mail, provider = (stack.enter_context(kind()) for kind in (ForwardProxy, MailServer, Provider))
        tools.routes["POST /mcp"] = Wrapped()
        tools.answer("GET /mcp", 405)
        installation.variables |= provider.variables | {"REACH_LLM_URL": model.url, "REACH_LLM_MODEL": "m"}
        (installation.folder / ".env").write_text(
            f"REACH_PROXY={proxy.url}\nREACH_NO_PROXY=127.0.0.1:{exempt.server_port}\n"
        )
        installation.add_user(
            "fiona", "--group", "support", "--group", "finance", "--email", "fiona@example.com"
        )
        installation.write(
            shop(secure, direct_write(), tls={"ca_file": str(tmp_path / "ca.pem")}),
            shop(exempt, get_order(), id="near"),
            Vendors(chat).probe("feishu_app"),
            mail.probe(id="mail"),
            {"id": "w", "type": "mcp", "url": f"{tools.url}/mcp", "allowed_tools": "echo", "auth_level": 1}
            | OPEN_TO_SUPPORT,
            {"id": "web", "type": "browser", "entry_url": site.url, "timeout": "60s"} | OPEN_TO_SUPPORT,
        )
        installation.serve()
        agent, hello = installation.agent("fiona"), {"to": "fiona", "text": "Hello"}
        calls = {
            "refund_order": REFUND,
            "get_order": ORDER,
            "chat_send": hello,
            "mail_send": hello,
            "w_echo": {},
            "web_read": {},
        }
        for action, params in calls.items():
            assert agent.wait(call := agent.call(action, params))["status"] == "succeeded", call
        agent.post("/intents", {"text": "Look up order 7"})
        installation.agent(None).post("/sessions", {"user_token": "unreadable"})
        through = {server.server_port for server in (secure, chat, tools, model, site, provider)}
        assert proxy.ports == through | {mail.probe()["smtp_port"]}
