"""Chromium, and a real JupyterLab for it to open. The tests, the benchmark and the screenshot script share these."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from jupyter_core.paths import jupyter_path
from playwright.sync_api import expect, sync_playwright

EXTENSION = "qdlab-jupyterlab"
PATIENCE = 90_000
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension/themes": {"adaptive-theme": True},
    "@jupyter-widgets/jupyterlab-manager/plugin": {"saveState": True},  # the harder case, and not the default
}


@contextmanager
def chromium():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        path = next(filter(None, map(shutil.which, names)), None)
        if path is None:
            pytest.skip("there is no Chromium on the PATH; `playwright install chromium` fetches one")
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@contextmanager
def jupyterlab(folder):
    """A server on a free port, whose files, settings and trust database are all under `folder`."""
    if not any(map(os.path.isdir, jupyter_path("labextensions", EXTENSION))):
        pytest.skip("qdlab was installed without its JupyterLab extension, which needs node")
    for name, settings in _SETTINGS.items():
        path = folder / "config" / "lab" / "user-settings" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    (root := folder / "files").mkdir()
    token = secrets.token_hex(16)
    homes = {f"JUPYTER_{name.upper()}_DIR": str(folder / name) for name in ("config", "data", "runtime")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options, "--LabApp.extension_manager=readonly"],
            cwd=root,
            env=os.environ | homes | {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(folder / "ipython")},
            stdout=log,
            stderr=log,
        )
    try:
        yield Lab(root, _address(server, folder), token)
    finally:
        started = psutil.Process(server.pid).children(recursive=True)
        server.terminate()
        with suppress(subprocess.TimeoutExpired):  # it can wait for ever on a kernel that is only just starting
            server.wait(5)
        for process in (*started, server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def _address(server, folder):
    deadline = time.monotonic() + PATIENCE / 1000
    while server.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"http://127\.0\.0\.1:[1-9]\d*", (folder / "server.log").read_text()):
            return found[0]
        time.sleep(0.1)
    raise AssertionError(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")


def at_step(area, number):
    expect(area.locator(".qd-stepper")).to_have_attribute("data-step", str(number))


def on_tab(area, name):
    expect(area.get_by_role("button", name=name, exact=True)).to_have_attribute("aria-pressed", "true")


def drawn_graph(area):
    """The pane with a graph, once that is laid out."""
    graph = area.locator(".qd-graph:not([aria-busy]):visible")
    expect(graph.locator(".qd-box").first).to_be_attached()
    return graph


def saved_cell(bundle):
    return nbformat.v4.new_code_cell("trace", outputs=[nbformat.v4.new_output("display_data", bundle)])


class Lab:
    def __init__(self, root: Path, url, token):
        self.root, self.url, self._token = root, url, token

    def write(self, name, *sources):
        """A source may be a whole cell."""
        cells = [nbformat.v4.new_code_cell(each) if isinstance(each, str) else each for each in sources]
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), self.root / name)

    def open(self, page, name="", *, extension=True):
        page.set_default_timeout(PATIENCE)
        settings = self.root.parent / "config" / "labconfig" / "page_config.json"
        settings.parent.mkdir(exist_ok=True)
        settings.write_text(json.dumps({"disabledExtensions": {EXTENSION: not extension}}))
        page.goto(f"{self.url}/lab/workspaces/{secrets.token_hex(4)}{name and '/tree/'}{name}?token={self._token}")
        page.wait_for_selector(
            ".jp-Notebook .jp-CodeCell .cm-content" if name.endswith(".ipynb") else ".jp-DirListing-item"
        )
        page.wait_for_selector("#jupyterlab-splash", state="detached")

    def command(self, page, name, **args):
        page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)", [name, args])

    def show(self, page, name, *, kernel=True):
        """Open a file in place of all others, which is much quicker than a new page."""
        self.close_all(page)
        preference = {} if kernel else {"kernelPreference": {"shouldStart": False, "canStart": False}}
        self.command(page, "docmanager:open", path=name, **preference)
        page.wait_for_selector(
            ".jp-Notebook .jp-CodeCell .cm-content" if name.endswith(".ipynb") else ".qd-viewer > :visible"
        )

    def close_all(self, page):
        page.evaluate("[...jupyterapp.shell.widgets('main')].forEach(each => each.context && each.dispose())")

    def wait_for_kernel(self, page):
        page.wait_for_function("jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")

    def run(self, page, index, *, wait=True):
        """Run one cell, to its end if `wait`, and give its output area."""
        self.wait_for_kernel(page)
        page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index; }", index)
        page.evaluate(f"{'' if wait else 'void '}jupyterapp.commands.execute('notebook:run-cell').then(() => null)")
        return page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def save(self, page):
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def stop_kernels(self):
        for session in json.loads(self._api("GET", "sessions")):
            self._api("DELETE", f"sessions/{session['id']}")

    def _api(self, method, path):
        headers = {"Authorization": f"token {self._token}"}
        request = urllib.request.Request(f"{self.url}/api/{path}", method=method, headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.read()
