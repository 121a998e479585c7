"""Headless Chromium, which can reach loopback and nothing else."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

HOSTILE = "</script><img src=x onerror=console.error(1)>$x^$"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium.")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[rules])


def serious_faults(page):
    """Of accessibility, as axe finds them."""
    from axe_playwright_python.sync_playwright import Axe

    found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
    return [(own["id"], own["nodes"][0]["html"]) for own in found if own["impact"] in ("serious", "critical")]


@pytest.fixture
def tab(browser):
    """Opens an address in a new window. A page that asks for anything from elsewhere fails the test."""
    faults, windows = [], []

    def open_page(address, width=1280, **options):
        windows.append(browser.new_context(viewport={"width": width, "height": 800}, **options))
        page = windows[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: "status of" in message.text or faults.append(message.text))
        page.on("request", lambda request: urlsplit(request.url).hostname == "127.0.0.1" or faults.append(request.url))
        page.goto(address)
        return page

    yield open_page
    for window in windows:
        window.close()
    assert faults == []
