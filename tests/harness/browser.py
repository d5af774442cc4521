"""Steps in a real browser."""

from harness.clients import PASSWORD
from harness.programs import TOOLS, missing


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


def errors_on(page):
    return page.locator(".errorlist, .errornote, .text-red-600").all_inner_texts()


def unfold(page):
    page.evaluate("document.querySelectorAll('form details').forEach((part) => (part.open = true))")


def editor(page, name):
    return page.locator(f".editor[data-for='{name}']")


def pick(within, words):
    """By keyboard, in the first picker."""
    search = within.locator(".picker input").first
    search.fill(words)
    search.press("Enter")
    within.locator(f".chip[value*='{words}']").wait_for()


def accessibility_faults(page):
    """By axe, against WCAG 2.1 AA."""
    if not (script := TOOLS / "node_modules/axe-core/axe.min.js").exists():
        missing("axe-core")
    page.evaluate(script.read_text())
    found = page.evaluate("axe.run({runOnly: ['wcag2a', 'wcag2aa', 'wcag21a', 'wcag21aa']})")
    return [
        f"{fault['id']}: {node['html'][:160]}" for fault in found["violations"] for node in fault["nodes"][:3]
    ]
