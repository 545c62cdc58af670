"""Pages in headless Chromium."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
DRAWN = "window.Bokeh?.documents[0]?.is_idle"
TITLES = """[...Bokeh.documents[0].all_models]
    .filter(each => each.type == 'Title').map(each => each.text.text)"""


@contextlib.contextmanager
def chromium():
    program = os.environ.get("RTPF_CHROMIUM") or shutil.which("chromium")
    if not program and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH, or named by RTPF_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def opened(browser, address):
    """A page once it is drawn. It may log no error, and ask for nothing from elsewhere."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 1000}), []

    def admit(route):
        if route.request.url.startswith(address):
            route.continue_()
        else:
            faults.append(f"asked for {route.request.url}")
            route.abort()

    page.route("**", admit)
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.set_default_timeout(60_000)
    try:
        page.goto(address)
        page.wait_for_function(DRAWN)
        yield page
    finally:
        page.close()
    assert not faults, faults


def titles(page):
    return page.evaluate(TITLES)
