"""Make the README's screenshots: `python assets/screenshot.py`. It needs what the browser tests need."""

import sys
import tempfile
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser import driving  # noqa: E402


def main() -> None:
    notebook = nbformat.read(ROOT / "notebooks" / "stale_loop_bound.ipynb", 4)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"][:2]
    with (
        tempfile.TemporaryDirectory() as folder,
        driving.jupyterlab(Path(folder)) as lab,
        driving.chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1560, "height": 1100}, device_scale_factor=1.5)
        lab.write("water.ipynb", *sources)
        lab.open(page, "water.ipynb")
        lab.run(page, 0)
        viewer = lab.run(page, 1).locator(".qd-viewer")
        viewer.locator(".qd-guilty").wait_for()
        viewer.locator(".qd-minus.qd-removed .qd-value").first.click()
        page.mouse.move(0, 0)
        viewer.screenshot(path=ROOT / "assets" / "screenshot.png")
        page.emulate_media(color_scheme="dark")
        page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        page.wait_for_selector("#jupyterlab-splash", state="detached")
        viewer.get_by_role("button", name="Tasks").click()
        viewer.locator(".qd-edge-back").wait_for()
        viewer.screenshot(path=ROOT / "assets" / "tasks.png")
        lab.stop_kernels()


if __name__ == "__main__":
    main()
