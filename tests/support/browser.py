"""Real Chromium, on a project's UI."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support.project import PATIENCE_S

_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


class Tab:
    def __init__(self, browser, project):
        self.project = project
        self.page = browser.new_page(viewport={"width": 1440, "height": 900}, timezone_id="Asia/Tokyo")
        self.errors, self.fetched = [], []
        self.page.on(
            "requestfinished", lambda request: request.resource_type == "fetch" and self.fetched.append(request)
        )
        self.page.on("console", lambda line: line.type in ("error", "warning") and self.errors.append(line.text))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))

    @property
    def address(self):
        return f"http://127.0.0.1:{self.project.port}"

    def open(self, path="/", token=None):
        self.page.goto(f"{self.address}{path}{'&' if '?' in path else '?'}token={token or self.project.token}")
        return self.page

    def click(self, name, role="button", within=None):
        (within or self.page).get_by_role(role, name=name, exact=True).click()

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def confirm(self, name):
        expect(self.dialog.get_by_role("button", name=name, exact=True)).to_be_enabled()
        self.click(name, within=self.dialog)
        expect(self.dialog).to_have_count(0)

    def expect_errors(self, *words):
        """Chromium logs each request that fails."""
        self.errors[:] = [error for error in self.errors if not any(word in error for word in words)]
