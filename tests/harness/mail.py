"""A mail server on loopback that is as strict as Postfix or Exchange Online can be."""

import base64

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from harness.programs import free_port
from harness.shop import OPEN_TO_SUPPORT

MAILBOX, MAIL_PASSWORD = "reach@example.com", "mail-passw0rd"


class MailServer:
    def __init__(self, security="none", tls=None):
        self.received, self.deferrals, self.security, self.tokens = [], 0, security, []
        options = {"starttls": {"tls_context": tls, "require_starttls": True}, "tls": {"ssl_context": tls}}
        self._server = Controller(
            self,
            hostname="127.0.0.1",
            port=free_port(),
            server_hostname="mail",
            auth_require_tls=False,
            authenticator=lambda *given: AuthResult(
                success=given[-1].password == MAIL_PASSWORD.encode(), handled=False
            ),
            **options.get(security, {}),
        )

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    def probe(self, **keys):
        smtp = {"smtp_host": "127.0.0.1", "smtp_port": self._server.port, "smtp_security": self.security}
        entry = {
            "id": "chat",
            "type": "message",
            "channel": "email",
            "recipients": "group:finance",
            "sender": MAILBOX,
        }
        return entry | smtp | OPEN_TO_SUPPORT | keys

    async def auth_XOAUTH2(self, server, arguments):
        self.tokens.append(base64.b64decode(arguments[1]).decode())
        return AuthResult(success=True)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if "." not in session.host_name:
            return "504 5.5.2 Helo command rejected: need fully-qualified hostname"
        if self.deferrals:
            self.deferrals -= 1
            return "451 4.7.1 Greylisted, try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append((envelope.rcpt_tos, bool(session.authenticated)))
        return "250 OK"
