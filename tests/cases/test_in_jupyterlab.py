"""The reported programs, pasted into cells of a real JupyterLab."""

import re

import known
import pytest
from browser import driving
from playwright.sync_api import expect

CASES = known.CASES / "quadrants"
WAIT_TO_JUDGE = """
import os, time
from qdlab.checks import verdict
def judge_later(*given, judge=verdict.judge_kernel):
    while not os.path.exists("judge"):
        time.sleep(0.05)
    judge(*given)
verdict.judge_kernel = judge_later
"""


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with driving.jupyterlab(tmp_path_factory.mktemp("lab")) as lab, driving.chromium() as browser:
        yield lab, browser.new_page(viewport={"width": 1280, "height": 900})
        lab.stop_kernels()


def run_pasted(lab, page, notebook, *cells, setup="", wait=True):
    lab.write(notebook, f"%load_ext qdlab\n{setup}", *[""] * len(cells))
    lab.open(page, notebook)
    lab.run(page, 0)
    for at, source in enumerate(cells, 1):
        page.locator(".jp-Cell .cm-content").nth(at).click()
        page.keyboard.insert_text(source)
        yield lab.run(page, at, wait=wait)


@pytest.mark.reported
def test_the_stale_loop_bound_is_seen_being_made(opened):
    lab, page = opened
    program = (CASES / "stale_loop_bound.py").read_text()
    cells = (f"%%qdkernel --quadrants {release}\n{program}" for release in ("1.3.0", "1.3.3"))
    bad, good = run_pasted(lab, page, "stale.ipynb", *cells)
    for area, printed, verdict in ((bad, "0", "miscompiled"), (good, "1", "agrees")):
        expect(area.locator("[data-mime-type='application/vnd.jupyter.stdout']")).to_have_text(printed)
        expect(area.locator(".qd-badge")).to_contain_text(verdict)

    title = bad.locator(".qd-title")
    guilty = re.compile(r"step \d+ simplify simplify_II, iteration 1")
    expect(title).to_contain_text(guilty)
    bad.locator(".qd-steps").press("Home")
    expect(title).to_contain_text("step 0")
    for _ in range(20):
        if not guilty.match(title.text_content()):
            page.keyboard.press("ArrowRight")
    expect(title).to_contain_text(guilty)
    expect(bad.get_by_role("group", name="graph loop on c")).to_contain_text("turn 2 of 2")
    bounds = bad.locator(".qd-listing .qd-replaced", has_text="for in range").locator(".qd-parts")
    expect(bounds).to_have_text(["1", "0"])
    bad.get_by_label("Iteration of graph loop on c").press("ArrowDown")
    expect(bad.get_by_role("group", name="graph loop on c")).to_contain_text("turn 1 of 2")
    expect(bad.locator(".qd-listing .qd-removed .qd-held")).to_have_text("0")
    expect(bounds).to_have_count(0)
    bad.get_by_role("button", name="Divergence").click()
    expect(bounds).to_have_text(["1", "0"])

    removed = bad.locator(".qd-minus.qd-removed")
    expect(removed).to_contain_text("global load")
    removed.click()
    expect(bad.locator(".qd-source .qd-lit")).to_contain_text("range(n[()]):  # iteration 2")
    expect(bad.locator(".qd-history li").last).to_contain_text("replaced by simplify")

    _, loop = bad.locator(".qd-listing .qd-replaced .qd-text").all_text_contents()
    bad.get_by_role("button", name="Edit", exact=True).click()
    load_and_loop = bad.locator(".qd-gone pre").text_content()
    editor = bad.get_by_label("The step's text")
    editor.fill(editor.input_value().replace(loop, load_and_loop))
    editor.press("Control+Enter")
    shown = bad.locator(".qd-stepper:visible")
    expect(shown.locator(".qd-badge")).to_contain_text(["agrees", "edited"], timeout=driving.PATIENCE)
    expect(shown.locator(".qd-source [data-line='16'] .qd-held")).to_have_text("0 (0, 1)")
    page.keyboard.press("r")
    expect(shown.locator(".qd-badge")).to_have_text(["✗ miscompiled"])
    shown.get_by_role("switch", name="Skip pass").click()
    expect(shown.locator(".qd-skipping")).to_contain_text("Quadrants has no option that turns simplify off")

    lab.save(page)
    assert (lab.root / "stale.ipynb").stat().st_size < 150_000


def test_mpm3d_keeps_the_readers_place_and_a_notebook_small(opened):
    lab, page = opened
    cell = f"%%qdkernel --quadrants 1.3.3\n{(CASES / 'mpm3d.py').read_text()}"
    (area,) = run_pasted(lab, page, "mpm3d.ipynb", cell, setup=WAIT_TO_JUDGE, wait=False)
    expect(area.locator(".qd-badge")).to_contain_text("checking", timeout=driving.PATIENCE)
    area.locator("[role=option][data-step='1']").click(modifiers=["Shift"])
    area.locator("[role=option][data-step='2']").click()
    area.get_by_label("Find in IR").fill("atomic")
    page.keyboard.press("Enter")
    expect(area.locator(".qd-found")).to_contain_text("2 of")
    listing = area.locator(".qd-listing").inner_text()
    (lab.root / "judge").touch()
    expect(area.locator(".qd-badge")).to_contain_text("agrees", timeout=driving.PATIENCE)
    expect(area.get_by_label("Find in IR")).to_be_focused()
    assert area.locator(".qd-listing").inner_text() == listing
    area.get_by_role("button", name="Results").click()
    expect(area.locator(".qd-array", has_text="position").locator("canvas")).to_have_count(2)
    lab.save(page)
    assert (lab.root / "mpm3d.ipynb").stat().st_size < 2_500_000
