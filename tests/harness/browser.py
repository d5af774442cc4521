"""Steps in a real browser."""

from harness.clients import PASSWORD


def sign_in(page, address, name):
    page.goto(address)
    submit_sign_in(page, name)


def submit_sign_in(page, name):
    page.fill("[name=username]", name)
    page.fill("[name=password]", PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def save(page):
    with page.expect_navigation():
        page.click("[name=_continue]")
