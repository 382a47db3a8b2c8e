"""Values, edits and skipped passes in a real JupyterLab, with its kernel running."""

import re

import pytest
from browser.driving import PATIENCE, on_tab
from playwright.sync_api import expect

ROWS = """\
%%qdmlir --passes canonicalize,loop-invariant-code-motion,cse --args x
func.func @rows(%x: memref<3x4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %ten = arith.constant 10 : i32
  %odd = arith.constant 15 : i32
  scf.for %i = %c0 to %c3 step %c1 {
    scf.for %j = %c0 to %c4 step %c1 {
      %row = arith.index_cast %i : index to i32
      %tens = arith.muli %row, %ten : i32
      %column = arith.index_cast %j : index to i32
      %sum = arith.addi %tens, %column : i32
      %large = arith.cmpi sgt, %sum, %odd : i32
      scf.if %large {
        memref.store %sum, %x[%i, %j] : memref<3x4xi32>
      }
    }
  }
  return
}
"""
MOTION = "loop-invariant-code-motion"


@pytest.fixture(scope="module")
def notebook(server, _desk):
    pytest.importorskip("torch_mlir")
    server.write(
        "rows.ipynb", "%load_ext qdlab\nimport numpy, qdlab\nx = numpy.zeros((3, 4), 'int32')", ROWS, "qdlab.last()"
    )
    server.show(_desk, "rows.ipynb")
    server.run(_desk, 0)
    yield _desk
    server.close_all(_desk)
    server.stop_kernels()


@pytest.fixture
def area(server, notebook):
    """The cell's output, on the step that hoists two lines."""
    area = server.run(notebook, 1)
    expect(area.locator(".qd-viewer[data-live] .qd-badge")).to_contain_text("agrees", timeout=PATIENCE)
    area.get_by_role("option", name=MOTION).click()
    return area


def shown(area, selector):
    return area.locator(f".qd-stepper:visible {selector}")


def held(area, code):
    return shown(area, ".qd-listing .qd-line").filter(has_text=code).locator(".qd-held")


def test_values_come_for_any_turn_and_an_element_leads_to_its_store(area):
    area.get_by_role("button", name="Full window").click()
    area.get_by_label("Layout").select_option("split")
    area.get_by_label("Unfold").check()
    area.get_by_label("Values", exact=True).check()
    expect(held(area, "arith.addi")).to_have_text(["0", "0"], timeout=PATIENCE)
    expect(shown(area, ".qd-listing .qd-idle")).to_contain_text(["memref.store"] * 2)
    outer, inner = (area.get_by_label(f"Iteration of loop at line {line}") for line in (9, 10))
    outer.fill("2")
    outer.press("Enter")
    expect(held(area, "arith.addi")).to_have_text(["20", "20"])
    for _ in range(2):
        inner.press("ArrowUp")
    expect(held(area, "arith.addi")).to_have_text(["22", "22"])
    expect(inner).to_be_focused()
    expect(shown(area, ".qd-listing :is(.qd-idle, .qd-parts)")).to_have_count(0)
    expect(shown(area, ".qd-source [data-line='12'] .qd-held")).to_have_text("20")
    outer.fill("7")
    outer.press("Enter")
    expect(shown(area, ".qd-lack")).to_contain_text("no iteration 7")

    area.get_by_role("button", name="Results").click()
    after = area.locator("figure").last
    after.locator("canvas").click()
    after.get_by_role("button", name="0", exact=True).first.click()
    expect(shown(area, ".qd-notice:visible")).to_contain_text(re.compile(r"Nothing in step \d writes .*\[0, 0\]"))
    after.get_by_role("button", name="21").click()
    on_tab(area, "IR")
    expect(shown(area, ".qd-cursor")).to_contain_text("memref.store")
    expect(held(area, "arith.addi")).to_have_text(["21", "21"])
    expect(outer).to_have_value("2")
    expect(inner).to_have_value("1")


def test_an_edit_is_a_new_run_and_a_mistake_keeps_its_text(server, notebook, area):
    step = area.locator(".qd-stepper").get_attribute("data-step")
    notebook.keyboard.press("e")
    editor = area.get_by_label("The step's text").first
    own = editor.input_value()
    notebook.keyboard.type("x")
    notebook.keyboard.press("Control+z")
    expect(editor).to_have_value(own)

    mistaken = own.replace("arith.addi", "arith.adi")
    editor.fill(mistaken)
    editor.press("Control+Enter")
    line = next(at for at, text in enumerate(mistaken.splitlines(), 1) if "arith.adi" in text)
    expect(area.locator(".qd-mistake")).to_contain_text(f"Line {line}: ", timeout=PATIENCE)
    expect(area.locator(".qd-backdrop .qd-minus")).to_contain_text("arith.adi")
    area.get_by_role("button", name="Revert").click()
    expect(editor).to_have_value(own)
    area.get_by_role("button", name="Restore").click()
    expect(editor).to_have_value(mistaken)

    wrong = own.replace("arith.addi", "arith.subi")
    editor.fill(wrong)
    area.get_by_role("button", name="Run", exact=True).click()
    expect(shown(area, ".qd-badge")).to_have_text(["✗ miscompiled", "edited"], timeout=PATIENCE)
    expect(shown(area, ".qd-title")).to_contain_text(f"step {step} edit")
    expect(held(area, "memref.store").locator(".qd-parts").first).to_have_text("21")
    expect(area.locator(".qd-stepper:visible")).to_be_focused()

    area.get_by_role("button", name="Original").click()
    expect(shown(area, ".qd-badge")).to_have_text(["✓ agrees"])
    expect(editor).to_have_value(wrong)
    area.get_by_role("button", name="Close Edit 1").click()
    expect(area.locator(".qd-runs")).to_be_hidden()
    expect(server.run(notebook, 2).locator(".qd-badge")).to_have_text(["✗ miscompiled", "edited"])


def test_a_skipped_pass_is_shown_beside_the_original(area):
    step = area.locator(".qd-stepper").get_attribute("data-step")
    area.get_by_role("switch", name="Skip pass").click()
    expect(shown(area, ".qd-badge").first).to_have_text("⇄ compared", timeout=PATIENCE)
    expect(shown(area, ".qd-sides")).to_contain_text(f"no {MOTION}")
    expect(shown(area, ".qd-listing .qd-moved")).to_contain_text(["arith.muli"])
    expect(area.get_by_role("switch", name="Skip pass")).to_be_checked()
    area.get_by_role("switch", name="Skip pass").click()
    expect(shown(area, ".qd-badge")).to_have_text(["✓ agrees"])
    expect(area.locator(".qd-stepper:visible")).to_have_attribute("data-step", step)
    expect(area.get_by_role("switch", name="Skip pass")).not_to_be_checked()
