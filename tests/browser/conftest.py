import pytest
from browser import driving
from views import samples

import qdlab


@pytest.fixture(scope="module")
def browser():
    with driving.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with driving.jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        qdlab.save(samples.blamed(), lab.root / "blamed.qdtrace")
        yield lab


@pytest.fixture
def lab(server):
    yield server
    server.stop_kernels()


@pytest.fixture(scope="module")
def _desk(server, browser):
    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        page = context.new_page()
        server.open(page)
        page.set_default_timeout(30_000)
        yield page


@pytest.fixture
def desk(_desk, lab):
    """A JupyterLab page that a module's tests share."""
    yield _desk
    lab.close_all(_desk)


@pytest.fixture
def view(desk, lab, request):
    """Open a trace as a file in JupyterLab, with no kernel."""

    def view(trace):
        name = f"{request.node.originalname}.qdtrace"
        qdlab.save(trace, lab.root / name)
        lab.show(desk, name)
        return desk.locator(".qd-viewer")

    return view


@pytest.fixture
def show(page, tmp_path):
    """Open a trace's exported page. The test fails if the page throws, or asks for anything but itself."""
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(("data:", "blob:", tmp_path.as_uri())) or problems.append(sent))

    def show(trace, fragment=""):
        qdlab.html(trace, tmp_path / "trace.html")
        page.goto("about:blank")
        page.goto((tmp_path / "trace.html").as_uri() + fragment)
        page.wait_for_selector(".qd-stepper:focus")
        return page

    yield show
    assert problems == []
