"""Plain-text email over SMTP."""

import asyncio
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.message import EmailMessage
from email.utils import formatdate, parseaddr

from agent_reach import Health, ProbeError
from agent_reach.text import visible
from probes.kinds.message.channel import Channel, Message
from probes.sandbox.progress import interrupted, mark_sent, mark_unsent, time_left

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class Email(Channel):
    longest = 100_000

    def inert(self, text: str) -> str:
        return visible(text)

    @contextmanager
    def _server(self) -> Iterator[smtplib.SMTP]:
        config, security = self.config, self.config.smtp_security or "starttls"
        place = (config.smtp_host or "", config.smtp_port or _PORTS[security])
        mark_unsent()
        try:
            if security == "tls":
                server: smtplib.SMTP = smtplib.SMTP_SSL(
                    *place, "reach", timeout=time_left(), context=ssl.create_default_context()
                )
            else:
                server = smtplib.SMTP(*place, "reach", timeout=time_left())
            with closing(server):
                if security == "starttls":
                    server.starttls(context=ssl.create_default_context())
                if config.username:
                    server.login(config.username, config.reveal("password"))
                yield server
        except smtplib.SMTPAuthenticationError:
            raise ProbeError(
                "The mail server refused the password.", details={"credential": "rejected"}
            ) from None
        except smtplib.SMTPRecipientsRefused:
            raise ProbeError("The mail server refused that person's address.", callers_fault=True) from None
        except smtplib.SMTPResponseException as error:
            raise ProbeError(
                f"The mail server refused the message ({error.smtp_code}). Tell the user."
            ) from None
        except OSError as error:
            raise interrupted(
                f"The connection to the mail server failed: {str(error).rstrip('.')}."
            ) from None

    def _send(self, message: Message) -> None:
        sender, mail = self.config.sender or "", EmailMessage()
        # The subject is one line of plain words, so that it can neither add a header nor hold an encoded one.
        subject = " ".join(self.inert(message.text).strip().partition("\n")[0].split()).replace("=?", "= ?")[
            :70
        ]
        headers = {"From": sender, "To": message.address, "Subject": subject, "Date": formatdate()}
        headers |= {
            "Message-ID": f"<{message.id}@{parseaddr(sender)[1].rpartition('@')[2]}>",
            "Auto-Submitted": "auto-generated",
        }
        for name, value in headers.items():
            mail[name] = value
        mail.set_content(self.render(message), cte="base64")
        with self._server() as server:
            mark_sent()
            server.send_message(mail, to_addrs=[message.address])

    async def send(self, message: Message) -> None:
        await asyncio.to_thread(self._send, message)

    def _check(self) -> Health:
        with self._server() as server:
            server.noop()
        return Health(True, "The mail server answers.", "valid" if self.config.username else "not needed")

    async def check(self) -> Health:
        return await asyncio.to_thread(self._check)
