"""Plain-text email over SMTP."""

import asyncio
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from typing import Any

from agent_reach import Health, ProbeError
from agent_reach.text import visible
from probes import proxy
from probes.kinds.base import Grant, TokenRejected
from probes.kinds.http.auth import fetch_token
from probes.kinds.message.channel import Channel, Message, access_token
from probes.sandbox.progress import interrupted, mark_sent, mark_unsent, time_left

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class _Smtp(smtplib.SMTP):
    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        return proxy.connect(host, port, timeout)


class _SmtpOverTls(smtplib.SMTP_SSL, _Smtp):
    """SMTP_SSL wraps the socket that the next class opens."""


def _refusal(code: int, what: str, *, callers_fault: bool = False) -> ProbeError:
    if 400 <= code < 500:
        return ProbeError(f"The mail server cannot take {what} now ({code}). Try again later.", retry_after=0)
    return ProbeError(f"The mail server refused {what} ({code}). Tell the user.", callers_fault=callers_fault)


class Email(Channel):
    longest = 100_000

    def inert(self, text: str) -> str:
        return visible(text)

    @property
    def _domain(self) -> str:
        return parseaddr(self.config.sender or "")[1].rpartition("@")[2].encode("idna").decode()

    @contextmanager
    def _server(self) -> Iterator[smtplib.SMTP]:
        config, security = self.config, self.config.smtp_security or "starttls"
        # Postfix can be set to refuse an EHLO name that is not fully qualified.
        place = (
            config.smtp_host or "",
            config.smtp_port or _PORTS[security],
            config.ehlo_name or self._domain,
        )
        mark_unsent()
        try:
            if security == "tls":
                server: smtplib.SMTP = _SmtpOverTls(
                    *place, timeout=time_left(), context=ssl.create_default_context()
                )
            else:
                server = _Smtp(*place, timeout=time_left())
            with closing(server):
                if security == "starttls":
                    server.starttls(context=ssl.create_default_context())
                self._sign_in(server)
                yield server
        except smtplib.SMTPRecipientsRefused as error:
            [(code, _)] = error.recipients.values()
            raise _refusal(code, "that person's address", callers_fault=True) from None
        except smtplib.SMTPResponseException as error:
            if isinstance(error, smtplib.SMTPAuthenticationError) and error.smtp_code >= 500:
                raise TokenRejected(
                    "The mail server refused the credential.", details={"credential": "rejected"}
                ) from None
            raise _refusal(error.smtp_code, "the message") from None
        except OSError as error:
            raise interrupted(
                f"The connection to the mail server failed: {str(error).rstrip('.')}."
            ) from None

    def _sign_in(self, server: smtplib.SMTP) -> None:
        config = self.config
        if config.auth:
            server.ehlo_or_helo_if_needed()
            proof = f"user={config.username}\x01auth=Bearer {access_token()}\x01\x01"
            # A challenge carries the reason for a refusal, and is answered with an empty line.
            server.auth("XOAUTH2", lambda challenge=None: "" if challenge else proof)
        elif config.username:
            server.login(config.username, config.reveal("password"))

    async def fetch_token(self, refresh: str | None) -> Grant:
        assert self.config.auth
        return await fetch_token(self.config.auth, refresh)

    def _send(self, message: Message) -> None:
        sender, mail = self.config.sender or "", EmailMessage()
        # The subject is one line of plain words, so that it can neither add a header nor hold an encoded one.
        subject = " ".join(self.inert(message.text).strip().partition("\n")[0].split()).replace("=?", "= ?")[
            :70
        ]
        headers = {"From": sender, "To": message.address, "Subject": subject, "Date": formatdate()}
        headers |= {
            "Message-ID": f"<{message.id}@{self._domain}>",
            "Auto-Submitted": "auto-generated",
        }
        for name, value in headers.items():
            mail[name] = value
        mail.set_content(self.render(message), cte="base64")
        with self._server() as server:
            mark_sent()
            server.send_message(mail, to_addrs=[message.address])

    async def send(self, message: Message) -> dict[str, Any]:
        await asyncio.to_thread(self._send, message)
        return {}

    def _check(self) -> Health:
        with self._server() as server:
            server.noop()
        return Health(True, "The mail server answers.", "valid" if self.config.username else "not needed")

    async def check(self) -> Health:
        return await asyncio.to_thread(self._check)
