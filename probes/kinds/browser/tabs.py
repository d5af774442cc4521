"""One Chromium for this process, and in it one isolated context for each session."""

import asyncio
import contextlib
import os
import signal
from typing import Any

from playwright.async_api import Browser, BrowserContext, Dialog, Error, Page, async_playwright
from playwright.async_api import Error as PlaywrightError

from agent_reach import ProbeError
from probes.chromium import HOW_TO_INSTALL, find_chromium
from probes.kinds.base import out_of_bounds
from probes.kinds.browser.config import BrowserConfig, place_of
from probes.kinds.browser.proxy import MARK, Proxy

MOST_CONTEXTS = 12
_CLOSE_SECONDS = 2
_ARGUMENTS = [
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    # Only a context's proxy resolves names, so Chromium itself can reach nothing.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


async def launch(playwright: Any, path: str) -> tuple[Browser, bool]:
    """With whether Chromium's own sandbox is on. It refuses to start as root, and in most containers."""
    if os.geteuid():
        with contextlib.suppress(PlaywrightError):
            return await playwright.chromium.launch(
                executable_path=path, args=_ARGUMENTS, chromium_sandbox=True
            ), True
    return await playwright.chromium.launch(executable_path=path, args=_ARGUMENTS), False


class Chromium:
    def __init__(self) -> None:
        self._browser: Browser | None = None
        self._playwright: Any = None
        self._launching = asyncio.Lock()
        self._pid = 0

    async def running(self) -> Browser:
        async with self._launching:
            if self._browser is None or not self._browser.is_connected():
                if (path := find_chromium(os.environ.get("REACH_CHROMIUM"))) is None:
                    raise ProbeError(f"There is no Chromium on the worker's machine. {HOW_TO_INSTALL}")
                self._playwright = self._playwright or await async_playwright().start()
                self._browser = (await launch(self._playwright, path))[0]
                assert self._browser
                report = await (await self._browser.new_browser_cdp_session()).send(
                    "SystemInfo.getProcessInfo"
                )
                self._pid = next(entry["id"] for entry in report["processInfo"] if entry["type"] == "browser")
            return self._browser

    def kill(self) -> None:
        if self._browser and self._browser.is_connected():
            with contextlib.suppress(OSError):
                os.killpg(os.getpgid(self._pid), signal.SIGKILL)
        self._browser = None  # it would still look connected for a moment


chromium = Chromium()
tabs: dict[tuple[str, str], "Tab"] = {}  # by probe and session


class Tab:
    def __init__(self, key: tuple[str, str], config: BrowserConfig) -> None:
        if len(tabs) >= MOST_CONTEXTS:
            raise ProbeError("Too many browser sessions are open. Try again later.", callers_fault=True)
        self.key, self.config = key, config
        self.busy = asyncio.Lock()
        self.notes: list[str] = []
        self.sensitive: list[str] = []  # texts that were typed by an action with `sensitive`
        self.context: BrowserContext | None = None
        self._proxy: Proxy | None = None
        tabs[key] = self

    @property
    def alive(self) -> bool:
        return bool(self.context and self.context.pages)

    @property
    def page(self) -> Page:
        """The newest window, since old consoles open their pages in new ones."""
        assert self.context
        return self.context.pages[-1]

    async def open(self) -> None:
        config, login, browser = self.config, self.config.login, await chromium.running()
        self._proxy = Proxy(config.admits)
        options: dict[str, Any] = {"proxy": {"server": await self._proxy.start(), "bypass": "<-loopback>"}}
        if login and login.type == "basic":
            origin = "/".join(config.entry_url.split("/")[:3])
            options["http_credentials"] = {
                "username": login.username,
                "password": self.password,
                "origin": origin,
            }
        self.context = await browser.new_context(
            accept_downloads=False,
            service_workers="block",
            ignore_https_errors=not config.verify_tls,
            **options,
        )
        self.context.on("dialog", self._accept)
        await self.context.new_page()
        if login and login.type == "form":
            await self._sign_in()
        if not (login and login.type == "form" and login.url is None):
            await self._go(config.entry_url)

    @property
    def password(self) -> str:
        return self.config.secrets().get("login.password", "")

    async def _accept(self, dialog: Dialog) -> None:
        self.notes.append(f"A dialog was accepted: {dialog.message[:200]}")
        await dialog.accept()

    async def _go(self, url: str) -> None:
        try:
            response = await self.page.goto(url)
        except Error as error:
            if "ERR_TUNNEL" in error.message or "ERR_UNSAFE" in error.message:
                raise ProbeError("The page cannot be reached, or leads outside `allowed_hosts`.") from None
            raise
        if not self.config.admits(place_of(self.page.url)):
            raise out_of_bounds("The page redirected outside `allowed_hosts`; that was not followed.")
        if response and MARK in response.headers:
            raise ProbeError("The page's server accepts no connection. Try again later.")

    async def _sign_in(self) -> None:
        login = self.config.login
        assert login
        await self._go(login.url or self.config.entry_url)
        field = self.page.locator(login.password_field).filter(visible=True).first
        await self.page.locator(login.username_field).filter(visible=True).first.fill(login.username or "")
        await field.fill(self.password)
        await (self.page.locator(login.submit).first.click() if login.submit else field.press("Enter"))
        try:
            await field.wait_for(state="hidden", timeout=3000)
        except Error:
            raise ProbeError(
                "Signing in failed. Tell an administrator.", details={"credential": "rejected"}
            ) from None
        await self.page.wait_for_load_state()

    async def stay_within_bounds(self) -> None:
        """Before and after each step. The proxy has stopped the request; this leaves the page that says so."""
        while not self.config.admits(place_of(self.page.url)):
            self.notes.append("A page outside `allowed_hosts` was not opened.")
            assert self.context
            if len(self.context.pages) > 1:
                await self.page.close()
            else:
                await self._go(self.config.entry_url)  # not back, which could post a form again

    async def close(self) -> None:
        if tabs.get(self.key) is self:
            del tabs[self.key]
        if self._proxy:
            self._proxy.close()
        try:
            if context := self.context:
                self.context = None
                await asyncio.wait_for(context.close(), _CLOSE_SECONDS)
        except (TimeoutError, Error):
            chromium.kill()
        if not tabs:
            chromium.kill()
