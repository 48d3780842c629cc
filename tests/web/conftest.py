import pytest
from playwright.sync_api import sync_playwright

from tests.servers.programs import require


@pytest.fixture(scope="module")
def chromium():
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(chromium):
    """Any script error or breach of the page's own policy fails the test."""
    complaints = []
    with chromium.new_context(viewport={"width": 1400, "height": 900}) as context:
        context.set_default_timeout(30_000)
        tab = context.new_page()
        tab.on("pageerror", lambda error: complaints.append(error.stack))
        tab.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
        yield tab
    assert complaints == []
