"""In a real JupyterLab, plain keys stay in the stepper, and the notebook keeps its chords."""

from pathlib import Path

import nbformat
import pytest
from browser.driving import at_step, drawn_graph, on_tab
from playwright.sync_api import expect
from views import samples

NEXT_PART = (Path(__file__).parent / "next_part.js").read_text()
NOTEBOOKS_KEYS = ["x", "a", "m", "r", "0", "0", "d", "d", "j", "Shift+M"]
"""They cut, insert, retype, restart, delete, move and merge."""
OTHER_KEYS = [*"iiyzcvkhloqbgnp123456t7", "Delete", "Shift+ArrowUp", "Shift+ArrowDown", "Enter", "Escape", "Escape"]


def opened(lab, page, name, how):
    """A notebook whose second cell shows the stepper, and which logs the commands that its keys run."""
    lab.write(name, samples.OPEN, "trace", "'last'")
    how(page, name)
    lab.run(page, 0)
    area = lab.run(page, 1)
    at_step(area, samples.blamed().guilty.number)
    page.evaluate("""() => {
        const log = (window.bound = []);
        jupyterapp.commands.commandExecuted.connect((_, { id, args }) => args._luminoEvent && log.push(id));
    }""")
    return area


def assert_untouched(page, after):
    cells = page.evaluate("jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.model.type)")
    assert (page.evaluate("bound"), cells) == ([], ["code"] * 3), after
    assert page.evaluate("document.activeElement.closest('.qd-viewer') !== null"), after


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def test_no_plain_key_reaches_the_notebook_from_any_part(lab, desk):
    area = opened(lab, desk, "parts.ipynb", lab.show)
    area.locator(".qd-overview summary").first.click()
    area.locator(".qd-minus .qd-value").first.click()
    done = []
    for tab in ("IR", "Control", "Results", "Options"):
        area.get_by_role("button", name=tab, exact=True).click()
        if tab == "Control":
            drawn_graph(area)
        while part := area.locator(".qd-viewer").evaluate(NEXT_PART, done):
            done.append(part)
            press(desk, NOTEBOOKS_KEYS)
            assert_untouched(desk, part)
    expected = {"Steps", "IR", "Source", "Kernel", "Layout", "Find in IR", "All", "Next step", "a box", "Options"}
    assert expected <= set(done)
    assert len(done) > 35

    desk.locator(".jp-InputPrompt").last.click()  # outside it, the same keys are the notebook's
    desk.keyboard.press("a")
    expect(desk.locator(".jp-Cell")).to_have_count(4)
    assert desk.evaluate("bound") == ["notebook:insert-cell-above"]


@pytest.mark.parametrize("extension", [True, False])
def test_clicks_and_chords_leave_the_keys_in_the_stepper(lab, page, extension):
    name = f"clicks-{extension}.ipynb"
    area = opened(lab, page, name, lambda page, name: lab.open(page, name, extension=extension))
    area.locator(".qd-work").evaluate("work => { work.style.height = '1000px'; }")  # for a fold and a change at once
    clicked = [".qd-badge", ".qd-title", ".qd-listing .qd-fold", ".qd-minus .qd-value", ".qd-history button"]
    for part in (*clicked, ".qd-phase", "[role=option]", ".qd-source .qd-row", "button:text-is('Control')"):
        area.locator(part).first.click()
        press(page, ["Control", "Alt", *NOTEBOOKS_KEYS])
        assert_untouched(page, part)
    press(page, OTHER_KEYS)
    assert_untouched(page, "the other keys")

    for at, part in enumerate((".qd-steps", "[aria-label='Search passes']", "[aria-label=Kernel]")):
        page.evaluate("at => jupyterapp.shell.currentWidget.model.setMetadata('mark', at)", at)
        area.locator(part).press("Control+s")
        page.wait_for_function("!jupyterapp.shell.currentWidget.model.dirty")
        assert nbformat.read(lab.root / name, 4).metadata.mark == at
        assert page.evaluate("bound.splice(0)") == ["docmanager:save"]
        press(page, "x")
        assert_untouched(page, "saving")

    for count, part in enumerate((".qd-listing", "[aria-label='Search passes']", "[aria-label='Next step']"), 3):
        area.locator(part).press("Shift+Enter")
        expect(page.locator(".jp-InputPrompt").nth(1)).to_have_text(f"[{count}]:")
        at_step(area, samples.blamed().guilty.number)


def test_the_focus_outlives_its_pane_and_a_graphs_keys_need_no_click_on_it(lab, desk):
    area = opened(lab, desk, "focus.ipynb", lab.show)
    area.locator(".qd-source [data-line='11']").click()
    desk.keyboard.press("2")  # it hides the source
    box = drawn_graph(area).locator(".qd-box").first
    start = box.bounding_box()
    press(desk, "dd")
    assert box.bounding_box()["x"] == pytest.approx(start["x"] - 120)
    desk.keyboard.press("+")
    assert box.bounding_box()["width"] == pytest.approx(1.25 * start["width"], rel=0.02)
    box.focus()
    desk.keyboard.press("Home")  # it redraws the box
    at_step(area, 0)
    drawn_graph(area)
    desk.keyboard.press("1")
    on_tab(area, "IR")
    assert_untouched(desk, "redrawing")

    for tab in ("Launcher", "focus.ipynb"):
        desk.locator(".lm-DockPanel-tabBar .lm-TabBar-tab", has_text=tab).first.click()
    expect(area.locator(".qd-stepper")).to_be_focused()
    press(desk, NOTEBOOKS_KEYS)
    assert_untouched(desk, "another tab")

    viewer = area.locator(".qd-viewer")
    within = viewer.bounding_box()
    desk.keyboard.press("f")
    assert viewer.bounding_box() == {"x": 0, "y": 0, **desk.viewport_size}
    press(desk, ["ArrowRight", *NOTEBOOKS_KEYS, "Escape", "Escape"])  # the first clears the lit line
    at_step(area, 1)
    assert viewer.bounding_box() == within
    assert_untouched(desk, "the full window")

    desk.locator(".jp-DirListing-header").click(position={"x": 1, "y": 1})
    desk.locator(".jp-InputPrompt").nth(1).click()  # the reader may still choose the cell itself
    expect(desk.locator(".jp-Cell").nth(1)).to_be_focused()
