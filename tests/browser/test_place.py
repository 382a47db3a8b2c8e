"""In a real JupyterLab, the reader's place is kept."""

import re

import pytest
from browser.driving import at_step, on_tab
from playwright.sync_api import expect
from views import samples

import qdlab

SLOW_VERDICT = """
import os, time
from qdlab.views import cell
with cell.Live(quiet=False) as live:
    live.steps(qdlab.load("unchecked.qdtrace"))
    while not os.path.exists("judge"):
        time.sleep(0.05)
    os.remove("judge")
    live.finish(trace)
"""


def row(area, number):
    return area.locator(".qd-listing .qd-row", has_text=re.compile(rf"%{number} = ")).first


def height_of(area, number):
    expect(row(area, number)).to_be_in_viewport()
    return row(area, number).bounding_box()["y"]


def scroll_to(area, pixels):
    area.locator(".qd-listing").evaluate(
        """(pane, top) => new Promise(done => {
            pane.addEventListener("scroll", done, { once: true });
            pane.scrollTop = top;
        })""",
        pixels,
    )


def first_in_sight(area):
    """The first line that is in sight whole."""
    top = area.locator(".qd-listing").bounding_box()["y"]
    rows = area.locator(".qd-listing .qd-row:not(.qd-fold)").all()
    return next(int(re.search(r"%(\d+)", each.inner_text())[1]) for each in rows if each.bounding_box()["y"] >= top)


@pytest.fixture
def area(view, desk):
    area = view(samples.long_diffs())
    area.locator("[role=option][data-step='1']").click()
    return area


def test_the_verdict_changes_nothing_that_the_reader_has_set(lab, desk):
    qdlab.save(samples.unchecked(), lab.root / "unchecked.qdtrace")
    lab.write("verdict.ipynb", samples.OPEN + SLOW_VERDICT)
    lab.show(desk, "verdict.ipynb")
    area = lab.run(desk, 0, wait=False)
    expect(area.locator(".qd-badge")).to_contain_text("checking")
    (lab.root / "judge").touch()
    at_step(area, samples.blamed().guilty.number)  # a reader who has not moved is led to it

    lab.run(desk, 0, wait=False)
    expect(area.locator(".qd-badge")).to_contain_text("checking")
    area.get_by_label("Kernel", exact=True).select_option(index=1)
    area.get_by_label("All", exact=True).check()
    area.locator("[role=option][data-step='1']").click(modifiers=["Shift"])
    area.locator("[role=option][data-step='3']").click()
    area.get_by_label("Unfold").check()
    area.get_by_label("Find in IR").fill("global")
    desk.keyboard.press("Enter")
    scroll_to(area, 200)
    area.locator(".qd-steps").evaluate("pane => pane.scrollTo(0, 300)")
    expect(area.locator("[role=option][data-step='1']")).to_have_count(0)
    state = """viewer => [
        [...viewer.querySelectorAll("input, select")].map(each => [each.checked, each.selectedIndex ?? each.value]),
        [...viewer.querySelectorAll(".qd-rows")].map(pane => pane.scrollTop),
        viewer.querySelector(".qd-found").textContent,
        document.activeElement.ariaLabel,
    ]"""
    before = area.locator(".qd-viewer").evaluate(state)
    assert before[1][:2] == [300, 200]
    assert before[2].startswith("2 of ")
    assert before[3] == "Find in IR"
    (lab.root / "judge").touch()
    expect(area.locator(".qd-badge")).to_contain_text("miscompiled")
    lab.wait_for_kernel(desk)
    at_step(area, 3)
    assert area.locator(".qd-viewer").evaluate(state) == before


def test_another_layout_or_folding_shows_the_same_code(area):
    scroll_to(area, 900)
    line = first_in_sight(area)
    assert line > 250
    height = height_of(area, line)
    for layout in ("Unified", "Raw text", "Split"):
        area.get_by_label("Layout").select_option(layout)
        assert height_of(area, line) == pytest.approx(height, abs=1), layout
    for unfold in (True, False):
        area.get_by_label("Unfold").set_checked(unfold)
        assert height_of(area, line) == pytest.approx(height, abs=1), unfold


def test_n_and_p_go_on_from_what_is_in_sight(area, desk):
    area.get_by_label("Unfold").check()
    scroll_to(area, 18 * 300)
    for key, number in (("n", 325), ("n", 375), ("p", 325), ("p", 275)):
        desk.keyboard.press(key)
        expect(area.locator(".qd-cursor")).to_contain_text(f"rest{number}")


def test_find_goes_on_after_a_click_and_says_when_nothing_matches(area, desk):
    find, found = area.get_by_label("Find in IR"), area.locator(".qd-found")
    find.fill("rest")
    for _ in range(4):
        desk.keyboard.press("Enter")
    expect(found).to_have_text("5 of 12")
    row(area, 226).locator(".qd-value").last.click()
    find.press("Enter")
    expect(area.locator(".qd-cursor")).to_contain_text("rest275")
    find.press("Shift+Enter")
    expect(found).to_have_text("5 of 12")
    find.fill("absent")
    expect(found).to_have_text("no match")
    area.get_by_label("Search passes").fill("absent")
    expect(area.locator(".qd-timeline")).to_contain_text("No pass matches.")


def test_a_selected_value_stays_where_it_is_on_the_screen(area, desk):
    scroll_to(area, 900)
    line = first_in_sight(area) // 50 * 50 + 77
    height = height_of(area, line)
    row(area, line).locator(".qd-value").last.click()
    for key, number in (("ArrowRight", 2), ("Home", 0), ("ArrowRight", 1)):
        desk.keyboard.press(key)
        at_step(area, number)
        assert height_of(area, line) == pytest.approx(height, abs=1), number


def test_each_kernel_has_its_own_source_and_is_found_as_it_was_left(view, desk):
    trace = samples.blamed()
    trace.sources[trace.main] += "# more\n" * 50
    area = view(trace)
    kernels, source = area.get_by_label("Kernel", exact=True), area.locator(".qd-source")
    area.locator("[role=option][data-step='1']").click(modifiers=["Shift"])
    area.locator("[role=option][data-step='2']").click()
    area.locator(".qd-minus .qd-value").first.click()
    definition = area.locator(".qd-definition").inner_text()
    source.evaluate("pane => pane.scrollTo(0, 1e6)")
    expect(source).not_to_contain_text("for i in x")
    kernels.select_option(index=0)
    at_step(area, 0)
    expect(source).to_contain_text("for i in x")
    kernels.select_option(index=1)
    at_step(area, 2)
    on_tab(area, "IR")
    expect(area.locator("[role=option][data-step='1']")).to_contain_text("base")
    expect(area.locator(".qd-definition")).to_have_text(definition)
    expect(source.locator(".qd-lit")).to_be_in_viewport()
