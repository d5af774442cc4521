"""Email, against a real SMTP server."""

from harness.certificates import loopback_tls
from harness.mail import MAIL_PASSWORD, MAILBOX, MailServer
from harness.oauth import Provider
from harness.programs import eventually
from harness.shop import REFUND, shop

HELLO = {"to": "fiona", "text": "Hello"}


def test_a_notice_that_is_greylisted_is_sent_again(reach, target):
    with MailServer() as mail:
        mail.deferrals = 1
        reach.apply(mail.probe(), shop(target, notify_via="chat"))
        reach.agent().call("refund_order", REFUND)
        assert eventually(lambda: mail.received) == [(["fiona@example.com"], False)]


def test_xoauth2(reach, target):
    Provider(target)
    auth = {
        "type": "oauth2",
        "token_endpoint": f"{target.url}/token",
        "client_id": "a",
        "client_secret": "s3cret",
    }
    with MailServer() as mail:
        reach.apply(mail.probe(username=MAILBOX, auth=auth))
        assert reach.agent().result("chat_send", HELLO)["sent"]
        assert mail.tokens == [f"user={MAILBOX}\x01auth=Bearer access-1\x01\x01"]


def test_starttls_and_implicit_tls_verify_the_server(installation, tmp_path):
    (tmp_path / "other").mkdir()
    trusted, untrusted = loopback_tls(tmp_path), loopback_tls(tmp_path / "other")
    installation.variables["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
    installation.add_user("fiona", "--group", "support", "--group", "finance", "--email", "fiona@example.com")
    with (
        MailServer("starttls", trusted) as starttls,
        MailServer("tls", trusted) as implicit,
        MailServer("starttls", untrusted) as false_starttls,
        MailServer("tls", untrusted) as false_implicit,
    ):
        servers = [starttls, implicit, false_starttls, false_implicit]
        installation.write(
            *(
                mail.probe(id=f"m{n}", username=MAILBOX, password=MAIL_PASSWORD)
                for n, mail in enumerate(servers)
            )
        )
        installation.serve()
        agent = installation.agent("fiona")
        ends = [agent.call(f"m{n}_send", HELLO)["status"] for n in range(4)]
    assert ends == ["succeeded", "succeeded", "failed", "failed"]
    assert [mail.received for mail in servers] == [[(["fiona@example.com"], True)]] * 2 + [[]] * 2
