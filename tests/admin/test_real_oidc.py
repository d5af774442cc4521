"""Signing in through an OpenID Connect provider that others wrote."""

from playwright.sync_api import expect

from harness.programs import OidcProvider
from harness.shop import REFUND, shop


def test_an_imported_person_signs_in_and_approves(installation, target, page, request):
    provider = OidcProvider(f"{installation.url}/admin/sso/oidc/callback/")
    request.addfinalizer(provider.remove)
    installation.variables |= {
        "REACH_OIDC_URL": provider.url,
        "REACH_OIDC_CLIENT_ID": "reach",
        "REACH_OIDC_CLIENT_SECRET": "s3cret",
    }
    (installation.folder / "staff.csv").write_text(
        "username,work email,groups\nsam,,support\ne1042,lin@example.com,leads\n"
    )
    installation.run("user", "import", "staff.csv")
    installation.write(shop(target, approvers=["group:leads"]))
    installation.serve()
    agent = installation.agent()
    call = agent.call("refund_order", REFUND)

    page.goto(call["approval"]["url"])
    page.get_by_role("button", name="company account").click()
    page.fill("[name=login]", "lin")
    page.fill("[name=password]", "any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#status")).to_have_text("Succeeded")
    assert installation.sql("SELECT username, display_name FROM accounts_user WHERE subject IS NOT NULL") == [
        ("e1042", "Lin Wei")
    ]
    # support, leads and the provider's finance.
    assert len(installation.sql("SELECT * FROM accounts_user_groups")) == 3
