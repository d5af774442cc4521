"""The four operations, and what an approver is shown of a page."""

import asyncio
import base64
import contextlib
import hashlib
import re
from collections.abc import AsyncIterator
from typing import Any

from playwright.async_api import Error, Locator

from agent_reach import ProbeError, Request
from audit.redaction import SHORTEST_SECRET, Redactor
from probes.kinds.base import invalid
from probes.kinds.browser.config import BrowserConfig
from probes.kinds.browser.errors import lost
from probes.kinds.browser.tabs import Tab, tabs
from probes.sandbox.progress import interrupted, mark_sent, mark_unsent, time_left

LONGEST_OUTLINE = 30_000
_ROLES: dict[str, tuple[Any, ...]] = {
    "click": ("button", "link", "checkbox", "radio", "tab", "menuitem", "option"),
    "type": ("textbox", "searchbox", "combobox", "spinbutton"),
}
_SETTLE_SECONDS = 0.25
_READY_MS = 2000
_SENSITIVE_FIELD = "data-reach-sensitive"


@contextlib.asynccontextmanager
async def using(probe: str, config: BrowserConfig, request: Request, *, may_open: bool) -> AsyncIterator[Tab]:
    mark_unsent()
    tab = tabs.get((probe, request.session_id))
    if tab and not tab.busy.locked() and (tab.config != config or not tab.alive):
        await tab.close()
        tab = None
    if tab is None and not may_open:
        raise lost()
    tab, opening = tab or Tab((probe, request.session_id), config), tab is None
    async with tab.busy:
        try:
            # It ends early, so that there is time to close a hung page.
            async with asyncio.timeout(time_left() - 0.3):
                if opening:
                    await tab.open()
                    opening = False
                if not tab.alive:
                    raise lost()
                await tab.stay_within_bounds()
                yield tab
        except (TimeoutError, Error) as error:
            opening = True
            if isinstance(error, TimeoutError):
                raise interrupted("The page hung, and was closed.", code="timeout") from None
            raise interrupted(f"The page failed, and was closed: {error.message.splitlines()[0]}.") from None
        finally:
            if opening:
                await asyncio.shield(tab.close())


async def _outline(tab: Tab) -> str:
    return re.sub(r" \[(cursor=\w+|active)\]", "", await tab.page.aria_snapshot(mode="ai"))


async def _heading(tab: Tab) -> dict[str, Any]:
    return dict(Redactor(values=tab.sensitive)({"url": tab.page.url, "title": await tab.page.title()}))


async def read(tab: Tab) -> dict[str, Any]:
    hide = Redactor(values=tab.sensitive)
    outline, notes = hide(await _outline(tab)), hide(tab.notes[:5])
    tab.notes.clear()
    page = await _heading(tab) | {"outline": outline[:LONGEST_OUTLINE]}
    return page | {"truncated": len(outline) > LONGEST_OUTLINE} | ({"notes": notes} if notes else {})


async def wait(tab: Tab, params: dict[str, Any]) -> dict[str, Any]:
    seconds, found = min(params.get("seconds", 5 if "text" in params else 1), max(time_left() - 2, 0.1)), {}
    if "text" in params:
        found = {"found": False}
        with contextlib.suppress(Error):
            await (
                tab.page.get_by_text(params["text"])
                .filter(visible=True)
                .first.wait_for(timeout=float(seconds) * 1000)
            )
            found = {"found": True}
    else:
        await asyncio.sleep(float(seconds))
    await tab.stay_within_bounds()
    return await read(tab) | found


async def _find(tab: Tab, operation: str, target: str) -> Locator:
    if reference := re.fullmatch(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?", target.strip()):
        if f"[ref={reference[1]}]" in await _outline(tab):
            return tab.page.locator(f"aria-ref={reference[1]}")
    else:
        for way in ("role", "text"):
            found = []
            for frame in tab.page.frames:
                by_role = [frame.get_by_role(role, name=target, exact=True) for role in _ROLES[operation]]
                by_text = (frame.get_by_text if operation == "click" else frame.get_by_label)(
                    target, exact=True
                )
                for locator in by_role if way == "role" else [by_text]:
                    found += await locator.filter(visible=True).all()
            if len(found) > 1:
                message = (
                    f"{len(found)} elements have that name. Use a reference from the outline, such as e12."
                )
                raise ProbeError(
                    message, code="needs_clarification", details={"params": ["target"]}, callers_fault=True
                )
            if found:
                return found[0]
    raise invalid("target", "There is no such element. Read the page, and use a reference or a name from it.")


async def _fingerprint(tab: Tab, element: Locator) -> str:
    """What the page shows, and the element's form with its hidden fields."""
    markup = await element.evaluate("element => (element.form || element).outerHTML")
    seen = [tab.page.url, await _outline(tab), markup, await element.evaluate("element => element.outerHTML")]
    return hashlib.sha256(repr(seen).encode()).hexdigest()


async def picture(tab: Tab) -> dict[str, Any]:
    texts = [text for text in (tab.password, *tab.sensitive) if text]
    mask = [frame.get_by_text(text) for frame in tab.page.frames for text in texts]
    mask += [frame.locator(f"[{_SENSITIVE_FIELD}]") for frame in tab.page.frames]
    image = await tab.page.screenshot(type="jpeg", quality=60, mask=mask, caret="initial")
    return await _heading(tab) | {"screenshot": base64.b64encode(image).decode()}


async def preview(tab: Tab, operation: str, params: dict[str, Any]) -> dict[str, Any]:
    element = await _find(tab, operation, params["target"])
    await element.scroll_into_view_if_needed()
    mark = await element.evaluate_handle(
        "element => element.animate([0, 1].map(() => ({outline: '4px solid red', outlineOffset: '2px'})), 60000)"
    )
    state = await picture(tab)
    await mark.evaluate("animation => animation.cancel()")
    return {"state": state, "fingerprint": await _fingerprint(tab, element)}


async def act(tab: Tab, operation: str, params: dict[str, Any]) -> dict[str, Any]:
    changed = ProbeError(
        "The page has changed since this was approved, so nothing was done. Read it again.",
        code="stale_approval",
        callers_fault=True,
    )
    try:
        element = await _find(tab, operation, params["target"])
    except ProbeError as error:
        raise (changed if "fingerprint" in params else error) from None
    if "fingerprint" in params and params["fingerprint"] != await _fingerprint(tab, element):
        raise changed
    try:
        await element.click(trial=True, timeout=_READY_MS)
        if operation == "type" and not await element.is_editable():
            raise Error("read-only")
    except Error:
        raise invalid(
            "target", f"That element does not take a {operation}: it is disabled, covered or no field."
        ) from None
    choosing = operation == "type" and await element.evaluate("element => element.tagName") == "SELECT"
    if params.get("sensitive"):
        await element.evaluate("(element, name) => element.setAttribute(name, '')", _SENSITIVE_FIELD)
        tab.sensitive += [params["text"]] if len(params["text"]) >= SHORTEST_SECRET else []
    mark_sent()
    if operation == "click":
        await element.click()
    else:
        await (
            element.select_option(params["text"], timeout=_READY_MS)
            if choosing
            else element.fill(params["text"])
        )
    await asyncio.sleep(_SETTLE_SECONDS)
    await tab.page.wait_for_load_state()
    await tab.stay_within_bounds()
    return await read(tab)
