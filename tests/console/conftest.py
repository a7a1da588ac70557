import asyncio
import shutil

import pytest

from onceward import Agent, Approval
from onceward.models import call
from tests.conftest import missing
from tests.console.browser import PHONE
from tests.support.bank import Script

# The browser reaches the test's own server and nothing else.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def payer(bank):
    """Its one payment waits for approval."""
    model = Script(call("pay", invoice="A-1", cents=900))
    return Agent("payer", model=model, tools=[bank.tool(approval=Approval("finance"))])


@pytest.fixture(scope="session")
def _chromium():
    """One for each test process.

    Playwright leaves its event loop marked as running on this thread, where `asyncio.run` would then fail. So the mark
    is set only during a test that has the browser.
    """
    binary = shutil.which("chromium") or missing("chromium", "install Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=binary, args=_OFFLINE)
        loop = asyncio.get_running_loop()
        yield browser, loop
        asyncio._set_running_loop(loop)
        browser.close()


@pytest.fixture
def browser(_chromium):
    browser, loop = _chromium
    asyncio._set_running_loop(loop)
    yield browser
    asyncio._set_running_loop(None)


@pytest.fixture
def new_tab(browser):
    """Opens a tab with cookies of its own: a phone's, unless Playwright's options for a context say otherwise.

    Whatever a page complains of, a breach of its content security policy included, fails the test. `refusals` are the
    HTTP statuses that the test expects, which Chromium also logs.
    """
    contexts, complaints = [], []

    def new_tab(*, refusals=(), **options):
        def logged(message):
            if not any(f"responded with a status of {status}" in message.text for status in refusals):
                complaints.append(message.text)

        context = browser.new_context(**{"viewport": PHONE} | options)
        contexts.append(context)
        context.on("console", logged)
        context.on("weberror", lambda error: complaints.append(str(error.error)))
        return context.new_page()

    yield new_tab
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
