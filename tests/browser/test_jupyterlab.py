"""The widget and the extension, in a real JupyterLab."""

import gzip
import json
import re

import nbformat
import pytest
from browser import driving
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from views import samples

import qdlab
from qdlab.views import output

OPEN = "%load_ext qdlab\nimport qdlab\ntrace = qdlab.load('blamed.qdtrace')\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with driving.jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        qdlab.save(samples.blamed(), lab.root / "blamed.qdtrace")
        yield lab


@pytest.fixture
def lab(server):
    yield server
    server.stop_kernels()


def at_step(area, number):
    expect(area.locator(".qd-stepper")).to_have_attribute("data-step", str(number))


def shows_summary(area):
    expect(area.locator(".qd-summary")).to_contain_text("miscompiled")
    expect(area.locator(".qd-guilty-diff")).to_contain_text(re.compile(r"- .*global load"))
    for picture in (area.locator(".qd-saved-graph").first, area.locator(".qd-saved-results img").first):
        expect(picture).to_be_visible()
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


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
    page.keyboard.press("3")  # no control-flow graph was saved, so the kernel draws it
    expect(
        area.locator(".qd-box", has_text="while").or_(area.locator(".qd-box", has_text="for in")).first
    ).to_be_visible()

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

    lab.open(page, "cell.ipynb")  # the page is new, and the kernel is the same
    expect(area.locator(".qd-viewer[data-live]")).to_be_visible()
    at_step(area, 2)
    lab.stop_kernels()
    area.get_by_role("button", name="Tasks").click()  # the page is the same, and the kernel is gone
    expect(area.locator(".qd-edge-back")).to_contain_text("do_while")
    page.keyboard.press("ArrowLeft")
    at_step(area, 1)
    lab.open(page, "cell.ipynb")
    area.locator("[role=option][data-step='1']").click()
    page.keyboard.press("ArrowRight")
    at_step(area, 2)
    area.locator(".qd-minus .qd-value").first.click()
    expect(area.locator(".qd-history")).to_contain_text("made by")
    page.keyboard.press("2")
    expect(area.locator(".qd-edge-back")).to_contain_text("do_while")
    page.keyboard.press("3")
    expect(area.locator(".qd-note")).to_contain_text("takes a running kernel")


def test_the_widget_composes_and_its_traits_follow_the_reader(lab, page):
    lab.write(
        "box.ipynb",
        OPEN + "import ipywidgets as w\nview = qdlab.widget(trace)\nnumber, heard = w.IntText(), w.Label()\n"
        "w.link((view, 'step'), (number, 'value'))\n"
        "view.observe(lambda _: setattr(heard, 'value', f'at {view.kernel} {view.step}'), 'step')\n"
        "w.VBox([number, heard, view])",
        "view.kernel = 'double'\nview.step = 1",
        "trace",
    )
    lab.open(page, "box.ipynb")
    area = lab.run(page, 0)
    at_step(area, samples.blamed().guilty.number)
    area.locator("[role=option][data-step='2']").click()
    expect(area.locator(".widget-label", has_text="at drain 2")).to_be_visible()
    area.locator("input[type=number]").fill("7")
    page.keyboard.press("Enter")
    at_step(area, 7)
    area.get_by_role("button", name="Control").click()
    expect(area.locator(".qd-box").first).to_be_visible()
    lab.run(page, 1)
    at_step(area, 1)
    expect(area.get_by_label("Kernel", exact=True)).to_have_value("✓ double")
    displayed = lab.run(page, 2)
    expect(displayed.locator(".qd-viewer[data-live] .qd-badge")).to_contain_text("miscompiled")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)")
    expect(displayed.locator(".qd-viewer:not([data-live])")).to_be_visible()


def test_a_notebook_from_a_stranger_reads_with_and_without_qdlab(lab, page):
    bundles = [output.of(trace).bundle() for trace in (samples.blamed(), samples.marked_up())]
    cells = [nbformat.v4.new_code_cell("trace", outputs=[nbformat.v4.new_output("display_data", b)]) for b in bundles]
    lab.write("stranger.ipynb")
    notebook = nbformat.read(lab.root / "stranger.ipynb", 4)
    notebook.cells = cells
    nbformat.write(notebook, lab.root / "stranger.ipynb")
    honest, hostile = (page.locator(".jp-OutputArea").nth(at) for at in (0, 1))

    lab.open(page, "stranger.ipynb")
    at_step(honest, samples.blamed().guilty.number)
    assert page.evaluate("jupyterapp.shell.currentWidget.content.widgets[0].model.trusted") is False
    expect(hostile.locator(".qd-verdict")).to_contain_text(samples.MARKUP)

    lab.open(page, "stranger.ipynb", extension=False)
    shows_summary(honest)
    expect(honest.locator(".qd-guilty-diff span").first).to_have_css("background-color", re.compile("230, 60, 70"))
    expect(hostile.locator(".qd-guilty-diff")).to_contain_text(samples.MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)

    page.goto("about:blank")
    page.route(re.compile("^http"), lambda route: route.abort())
    page.set_content(HTMLExporter().from_notebook_node(notebook)[0])
    shows_summary(honest)
    assert page.evaluate("window.ran") is None


def test_with_no_extension_a_cell_has_the_widget_and_then_the_summary(lab, page):
    hide = "%load_ext qdlab\nimport qdlab.views.files\nqdlab.views.files.has_extension = lambda: False"
    lab.write("bare.ipynb", hide, f"%%qdkernel --no-check\n{samples.PROGRAM}")
    lab.open(page, "bare.ipynb", extension=False)
    lab.run(page, 0)
    area = lab.run(page, 1)
    expect(area.locator(".qd-badge")).to_contain_text("unchecked")
    expect(area.locator(".qd-summary")).to_be_hidden()
    area.locator("[role=option][data-step='1']").click()
    page.keyboard.press("ArrowRight")
    at_step(area, 2)
    lab.save(page)
    lab.stop_kernels()
    lab.open(page, "bare.ipynb", extension=False)
    expect(area.locator(".qd-saved-graph").first).to_be_visible()


def test_trace_files_open_on_a_double_click(lab, page):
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
    lab.open(page)
    shown = page.locator(".qd-viewer:visible")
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


def test_mlir_and_llvm_cells_are_highlighted_as_what_they_are(lab, page):
    lab.write("ir.ipynb", "%%qdmlir\n%0 = arith.addi %a, %b : i32 // a sum", "; a sum\n%0 = add i32 %a, %b")
    lab.open(page, "ir.ipynb")
    mlir, other = (page.locator(".jp-Cell .cm-content").nth(at) for at in (0, 1))
    expect(mlir).to_have_attribute("data-language", "mlir")
    expect(mlir.get_by_text("// a sum", exact=True)).to_have_css("font-style", "italic")
    expect(other).to_have_attribute("data-language", "python")
    other.click()
    page.keyboard.press("Control+Home")
    page.keyboard.insert_text("%%qdllvm\n")
    expect(other).to_have_attribute("data-language", "llvm")
    expect(other.get_by_text("; a sum", exact=True)).to_have_css("font-style", "italic")


def test_the_steps_of_a_large_trace_load_on_demand(lab, page):
    lab.write("large.ipynb", OPEN + "from qdlab.views import output\noutput.MOST_LINES = 0\ntrace")
    lab.open(page, "large.ipynb")
    area = lab.run(page, 0)
    at_step(area, samples.blamed().guilty.number)
    expect(area.locator(".qd-viewer[data-live]")).to_be_visible()
    area.get_by_label("Kernel", exact=True).select_option(index=0)
    at_step(area, 0)
    area.locator("[role=option][data-step='1']").click()
    expect(area.locator(".qd-title")).to_contain_text("lower_ast")
    expect(area.locator(".qd-refusal")).to_be_hidden()

    lab.save(page)
    lab.stop_kernels()
    lab.open(page, "large.ipynb")
    at_step(area, samples.blamed().guilty.number)
    area.get_by_label("Kernel", exact=True).select_option(index=0)
    expect(area.locator(".qd-refusal")).to_contain_text("was left out, to keep the file small")
