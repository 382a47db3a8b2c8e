import pytest
from browser import driving

import qdlab


@pytest.fixture(scope="module")
def browser():
    with driving.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        yield context.new_page()


@pytest.fixture
def show(page, tmp_path):
    """Open a trace's exported page. The test fails if the page throws, or asks for anything but itself."""
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(("data:", "blob:", tmp_path.as_uri())) or problems.append(sent))

    def show(trace):
        qdlab.html(trace, tmp_path / "trace.html")
        page.goto((tmp_path / "trace.html").as_uri())
        page.wait_for_selector(".qd-stepper:focus")
        return page

    yield show
    assert problems == []
