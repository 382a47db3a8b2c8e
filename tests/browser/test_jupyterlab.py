"""The widget and the extension, in a real JupyterLab."""

import gzip
import json

import nbformat
from browser.driving import PATIENCE, at_step, drawn_graph
from playwright.sync_api import expect
from programs import program
from views import samples
from views.samples import OPEN

from qdlab.views import output


def test_a_cell_is_stepped_live_and_again_after_its_kernel_is_gone(lab, page):
    lab.write("cell.ipynb", "%load_ext qdlab", f"%%qdkernel --no-check --kernel drain\n{samples.PROGRAM}")
    lab.open(page, "cell.ipynb")
    lab.run(page, 0)
    area = lab.run(page, 1)
    expect(area).to_contain_text("[2 2 2]")
    expect(area.locator(".qd-viewer[data-live] .qd-badge")).to_contain_text("unchecked")
    expect(area.locator(".qd-progress")).to_have_count(0)

    area.locator("[role=option][data-step='1']").click()
    page.keyboard.press("ArrowDown")
    at_step(area, 2)
    page.keyboard.press("b")  # JupyterLab would add a cell
    expect(page.locator(".jp-Cell")).to_have_count(2)
    page.keyboard.press("3")
    expect(drawn_graph(area)).to_contain_text("for in range")

    lab.save(page)
    saved = (lab.root / "cell.ipynb").read_text()
    parcel = next(
        each.data[output.MIME_TYPE]
        for each in nbformat.reads(saved, 4).cells[1].outputs
        if output.MIME_TYPE in each.get("data", ())
    )
    assert saved.count(parcel["trace"]) == 1
    assert "widget-view" not in saved
    assert len(saved) < 150_000
    assert str(lab.root) not in saved
    assert "qd-summary" in saved

    lab.open(page, "cell.ipynb")  # the page is new, and the kernel is the same
    expect(area.locator(".qd-viewer[data-live]")).to_be_visible()
    at_step(area, 2)
    lab.stop_kernels()
    area.get_by_role("button", name="Tasks").click()  # the page is the same, and the kernel is gone
    expect(area.locator(".qd-edge-back")).to_contain_text("do_while")
    page.keyboard.press("ArrowLeft")
    at_step(area, 1)
    lab.show(page, "cell.ipynb", kernel=False)
    area.locator("[role=option][data-step='1']").click()
    page.keyboard.press("ArrowRight")
    at_step(area, 2)
    area.locator(".qd-minus .qd-value").first.click()
    expect(area.locator(".qd-history")).to_contain_text("made by")
    page.keyboard.press("2")
    expect(area.locator(".qd-edge-back")).to_contain_text("do_while")
    page.keyboard.press("3")
    expect(drawn_graph(area)).to_contain_text("for in range")


def test_the_widget_composes_and_its_traits_follow_the_reader(lab, desk):
    lab.write(
        "box.ipynb",
        OPEN + "import ipywidgets as w\nview = qdlab.widget(trace)\nnumber, heard = w.IntText(), w.Label()\n"
        "w.link((view, 'step'), (number, 'value'))\n"
        "view.observe(lambda _: setattr(heard, 'value', f'at {view.kernel} {view.step}'), 'step')\n"
        "w.VBox([number, heard, view])",
        "view.kernel = 'double'\nview.step = 1",
        "trace",
    )
    lab.show(desk, "box.ipynb")
    area = lab.run(desk, 0)
    at_step(area, samples.blamed().guilty.number)
    area.locator("[role=option][data-step='2']").click()
    expect(area.locator(".widget-label", has_text="at drain 2")).to_be_visible()
    area.locator("input[type=number]").fill("7")
    desk.keyboard.press("Enter")
    at_step(area, 7)
    area.get_by_role("button", name="Control").click()
    expect(area.locator(".qd-box").first).to_be_visible()
    lab.run(desk, 1)
    at_step(area, 1)
    expect(area.get_by_label("Kernel", exact=True)).to_have_value("✓ double")
    displayed = lab.run(desk, 2)
    expect(displayed.locator(".qd-viewer[data-live] .qd-badge")).to_contain_text("miscompiled")
    desk.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)")
    expect(displayed.locator(".qd-viewer:not([data-live])")).to_be_visible()


def test_trace_files_open_on_a_double_click_and_with_any_suffix_from_the_menu(lab, page):
    whole = (lab.root / "blamed.qdtrace").read_bytes()
    newer = json.loads(gzip.decompress(whole)) | {"version": 99}
    damaged = json.loads(gzip.decompress(whole))
    damaged["ir"]["form"].pop()
    refused = {
        "cut": (whole[:-200], "truncated"),
        "foreign": (gzip.compress(b"[1]"), "not a qdlab trace"),
        "newer": (gzip.compress(json.dumps(newer).encode()), "upgrade qdlab"),
        "damaged": (gzip.compress(json.dumps(damaged).encode()), "damaged (its columns differ in length)"),
        "huge": (gzip.compress(bytes(140 << 20), 1), "more than 128 MB"),
    }
    for name, (data, _) in refused.items():
        (lab.root / f"{name}.qdtrace").write_bytes(data)
    (lab.root / "blamed.bin").write_bytes(whole)
    lab.open(page)
    shown = page.locator(".qd-viewer:visible")
    page.locator(".jp-DirListing-item", has_text="blamed.bin").click(button="right")
    page.locator(".lm-Menu").get_by_text("Open With").click()
    page.locator(".lm-Menu").get_by_text("qdlab trace").click()
    expect(shown.locator(".qd-badge")).to_contain_text("miscompiled")
    lab.close_all(page)
    page.locator(".jp-DirListing-item", has_text="blamed.qdtrace").dblclick()
    at_step(shown, samples.blamed().guilty.number)
    shown.locator("[role=option][data-step='1']").click()
    page.keyboard.press("ArrowRight")
    at_step(shown, 2)
    expect(shown).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="dark")
    expect(shown).to_have_css("color-scheme", "dark")
    page.wait_for_selector("#jupyterlab-splash", state="detached")
    for name, (_, reason) in refused.items():
        page.locator(".jp-DirListing-item", has_text=f"{name}.qdtrace").dblclick()
        expect(shown.get_by_role("alert")).to_contain_text(reason)


def test_mlir_and_llvm_cells_are_highlighted_as_what_they_are(lab, desk):
    lab.write("ir.ipynb", "%%qdmlir\n%0 = arith.addi %a, %b : i32 // a sum", "; a sum\n%0 = add i32 %a, %b")
    lab.show(desk, "ir.ipynb")
    mlir, other = (desk.locator(".jp-Cell .cm-content").nth(at) for at in (0, 1))
    expect(mlir).to_have_attribute("data-language", "mlir")
    expect(mlir.get_by_text("// a sum", exact=True)).to_have_css("font-style", "italic")
    expect(other).to_have_attribute("data-language", "python")
    other.click()
    desk.keyboard.press("Control+Home")
    desk.keyboard.insert_text("%%qdllvm\n")
    expect(other).to_have_attribute("data-language", "llvm")
    expect(other.get_by_text("; a sum", exact=True)).to_have_css("font-style", "italic")


def test_the_steps_of_a_large_trace_load_on_demand(lab, desk):
    lab.write("large.ipynb", OPEN + "from qdlab.views import output\noutput.MOST_LINES = 0\ntrace")
    lab.show(desk, "large.ipynb")
    area = lab.run(desk, 0)
    at_step(area, samples.blamed().guilty.number)
    expect(area.locator(".qd-viewer[data-live]")).to_be_visible()
    area.get_by_label("Kernel", exact=True).select_option(index=0)
    at_step(area, 0)
    area.locator("[role=option][data-step='1']").click()
    expect(area.locator(".qd-title")).to_contain_text("lower_ast")
    expect(area.locator(".qd-refusal")).to_be_hidden()

    lab.save(desk)
    lab.stop_kernels()
    lab.show(desk, "large.ipynb", kernel=False)
    at_step(area, samples.blamed().guilty.number)
    area.get_by_label("Kernel", exact=True).select_option(index=0)
    expect(area.locator(".qd-refusal")).to_contain_text("was left out, to keep the file small")


def test_a_spinning_kernel_is_named_and_so_is_its_launch_after_an_interrupt(lab, desk):
    endless = """
        flag = qd.field(qd.i32, 1)
        @qd.kernel
        def spin():
            while qd.atomic_add(flag[0], 0) == 0:
                pass
        spin()
        """
    cell = f"%%qdkernel\n{program(endless)}"
    lab.write("spin.ipynb", "%load_ext qdlab", cell)
    lab.show(desk, "spin.ipynb")
    lab.run(desk, 0)
    area = lab.run(desk, 1, wait=False)
    expect(area).to_contain_text("Running spin (", timeout=PATIENCE)
    lab.command(desk, "notebook:interrupt-kernel")
    line = cell.splitlines().index("spin()") + 1
    expect(area.locator(".qd-verdict")).to_contain_text(f"Interrupted in spin (line {line}).")


def test_a_cell_displays_its_last_expression_unless_it_prints_json(lab, desk):
    program = samples.PROGRAM + "level.to_numpy().sum().item() * 7"
    lab.write("last.ipynb", "%load_ext qdlab", *(f"%%qdkernel --no-check {more}\n{program}" for more in ("", "--json")))
    lab.show(desk, "last.ipynb")
    lab.run(desk, 0)
    expect(lab.run(desk, 1).locator(".jp-OutputArea-executeResult pre")).to_have_text("42")
    quiet = lab.run(desk, 2)
    expect(quiet).to_contain_text('"verdict": "unchecked"')
    expect(quiet.locator(".jp-OutputArea-executeResult")).to_have_count(0)
