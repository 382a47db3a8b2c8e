"""Make the manual's screenshots: `python assets/screenshot.py`. It needs what the browser tests need."""

import sys
import tempfile
from pathlib import Path

import nbformat
from playwright.sync_api import Locator, Page

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser import driving  # noqa: E402


def blamed(lab: driving.Lab, page: Page, notebook: str, kernel: str) -> Locator:
    """The stepper, on the guilty step, of the first cell in that notebook that defines the kernel."""
    cells = nbformat.read(ROOT / "notebooks" / notebook, 4).cells
    lab.write(notebook, "%load_ext qdlab", next(cell.source for cell in cells if f"def {kernel}(" in cell.source))
    lab.open(page, notebook)
    lab.run(page, 0)
    viewer = lab.run(page, 1).locator(".qd-viewer")
    viewer.locator(".qd-guilty").wait_for()
    viewer.locator(".qd-minus.qd-removed .qd-value").first.click()
    return viewer


def photograph(viewer: Locator, name: str) -> None:
    viewer.page.mouse.move(0, 0)
    viewer.screenshot(path=ROOT / "assets" / name)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        driving.jupyterlab(Path(folder)) as lab,
        driving.chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1560, "height": 1100}, device_scale_factor=1.5)
        viewer = blamed(lab, page, "tour.ipynb", "stripes")
        viewer.locator(".qd-listing .qd-parts").first.wait_for()
        photograph(viewer, "screenshot.png")
        page.emulate_media(color_scheme="dark")
        viewer = blamed(lab, page, "stale_loop_bound.ipynb", "water")
        viewer.get_by_role("button", name="Tasks").click()
        driving.drawn_graph(viewer)
        photograph(viewer, "tasks.png")
        lab.stop_kernels()


if __name__ == "__main__":
    main()
