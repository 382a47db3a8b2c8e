"""What a reader gets from a saved notebook or file, whatever they have installed."""

import base64
import re
import shutil
from pathlib import Path

import nbformat
from browser.driving import at_step, drawn_graph, saved_cell
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from views import samples

import qdlab
from qdlab.views import output

SAMPLES = Path(__file__).parents[1] / "samples"
WIDTH_OF_BACKGROUND = """async element => {
    const image = Object.assign(new Image(), { src: getComputedStyle(element).backgroundImage.slice(5, -2) });
    return image.decode().then(() => image.naturalWidth);
}"""


def shows_summary(area):
    expect(area.locator(".qd-summary")).to_contain_text("miscompiled")
    expect(area.locator(".qd-guilty-diff")).to_contain_text(re.compile(r"- .*global load"))
    for picture in (area.locator(".qd-saved-graph").first, area.locator(".qd-saved-picture").first):
        expect(picture).to_be_visible()
        assert picture.evaluate(WIDTH_OF_BACKGROUND) > 0


def offline(page, html):
    page.goto("about:blank")
    page.route(re.compile("^http"), lambda route: route.abort())
    page.set_content(html)


def test_a_notebook_from_a_stranger_reads_with_and_without_qdlab(lab, page):
    cells = (saved_cell(output.of(trace).bundle()) for trace in (samples.blamed(), samples.marked_up()))
    lab.write("stranger.ipynb", *cells)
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

    offline(page, HTMLExporter().from_filename(lab.root / "stranger.ipynb")[0])
    shows_summary(honest)
    assert page.evaluate("window.ran") is None


def test_the_sanitised_export_from_the_file_menu_reads_well(lab, desk, page):
    qdlab.save(samples.compared(), lab.root / "compared.qdtrace")
    lab.write("export.ipynb", samples.OPEN + "trace", "qdlab.load('compared.qdtrace')")
    lab.show(desk, "export.ipynb")
    for at in (0, 1):
        expect(lab.run(desk, at).locator(".qd-stepper")).to_be_visible()
    lab.save(desk)
    for item in ("File", "Save and Export Notebook As", "HTML"):
        desk.locator(".lm-MenuBar-itemLabel, .lm-Menu-itemLabel").get_by_text(item, exact=True).click()
    expect(desk.locator(".jp-Dialog").get_by_role("checkbox")).to_be_checked()
    with desk.expect_download() as exported:
        desk.locator(".jp-Dialog .jp-mod-accept").click()
    offline(page, exported.value.path().read_text())
    blamed, compared = ("".join(area.all_inner_texts()) for area in page.locator(".jp-OutputArea").all())
    assert not re.search(r"</\w+>|<(small|details|img|span|div|br)|base64|style=|model_id|Widget", blamed + compared)
    landmarks = ["✗ miscompiled:", r"- .*global load", "expected: ", "The tasks at", r"↺ \[\d\] do_while", "<- guilty"]
    assert re.search("(?s:.*)".join(landmarks), blamed), blamed
    assert re.search(r"fast_math=False\s+default\s+≠ verdict\s+agrees\s+imprecise", compared), compared


def test_a_server_without_the_extension_has_the_widget_and_then_the_summary(lab, page):
    """The kernel's environment does have it."""
    lab.write("bare.ipynb", samples.OPEN, f"%%qdkernel --no-check\n{samples.PROGRAM}", "trace")
    lab.open(page, "bare.ipynb", extension=False)
    lab.run(page, 0)
    area = lab.run(page, 1)
    expect(area.locator(".qd-badge")).to_contain_text("unchecked")
    expect(area.locator(".qd-summary")).to_be_hidden()
    area.locator("[role=option][data-step='1']").click()
    page.keyboard.press("3")
    expect(drawn_graph(area).locator(".qd-note")).not_to_contain_text("one column")  # the kernel laid it out
    displayed = lab.run(page, 2)
    at_step(displayed, samples.blamed().guilty.number)
    lab.save(page)

    lab.stop_kernels()
    area.locator(".qd-stepper").press("ArrowRight")
    at_step(area, 2)
    expect(drawn_graph(area).locator(".qd-note")).to_contain_text(re.compile("kernel.* (not|no longer) running"))
    expect(page.locator(".jp-Notebook")).not_to_contain_text("Cannot send")

    lab.open(page, "bare.ipynb", extension=False)
    expect(area.locator(".qd-summary:visible")).to_contain_text("unchecked")
    displayed.scroll_into_view_if_needed()
    expect(displayed.locator(".qd-summary:visible")).to_contain_text("miscompiled")


def test_what_the_first_release_saved_opens_whole(lab, desk):
    guilty = qdlab.load(SAMPLES / "v1.qdtrace").guilty
    for name in ("v1.qdtrace", "v1.ipynb"):
        shutil.copy(SAMPLES / name, lab.root)
        lab.show(desk, name, kernel=False)
        area = desk.locator(".qd-viewer").first
        at_step(area, guilty.number)
        expect(area.locator(".qd-minus.qd-removed")).to_contain_text("global load")
        for key in "234":
            area.locator(".qd-stepper").press(key)
            drawn_graph(area)
        desk.keyboard.press("5")
        expect(area.locator(".qd-mismatch .qd-scalar")).to_have_text(
            ["[21, 10, 0, 0]", "[21, 0, 0, 0]", "[0, -10, 0, 0]"]
        )
    comparison = desk.locator(".jp-Cell").nth(1)
    comparison.scroll_into_view_if_needed()
    expect(comparison.locator(".qd-heads > div")).to_contain_text(["[1.3.0]", "[1.3.3]"])
    expect(comparison.locator(".qd-listing .qd-added")).to_contain_text("global load")
    parcel = nbformat.read(SAMPLES / "v1.ipynb", 4).cells[0].outputs[0].data[output.MIME_TYPE]
    (lab.root / "unpacked").write_bytes(base64.b64decode(parcel["trace"]))
    assert qdlab.load(lab.root / "unpacked").guilty.text == guilty.text


def test_a_comparison_names_both_sides_with_their_verdicts_in_a_file_and_a_page(view, show):
    page = show(samples.compared())
    assert page.title() == "<source>: fast_math=False (agrees) against default (imprecise) · qdlab"
    for area in (page.locator(".qd-viewer"), view(samples.compared())):
        expect(area.locator(".qd-sides")).to_contain_text(re.compile("fast_math=Falsedefault.*agrees.*imprecise by"))
        expect(area.locator(".qd-heads > div")).to_have_text(["-fast_math=False ✓ agrees", "+default ! imprecise"])
        expect(area.locator(".qd-overview tbody tr").last).to_contain_text("agrees with fast_math=False, ✓ agrees with")
        expect(area).not_to_contain_text("unchecked")
        area.get_by_role("button", name="results", exact=True).click()
        expect(area.locator(".qd-mismatch h4")).to_have_text(
            "In launch 2, a[1] is 0.0 with fast_math=False and 3.0 with default."
        )
        expect(area.locator(".qd-mismatch figcaption")).to_have_text(["fast_math=False", "default", "difference"])


def test_a_caveat_is_said_once(show):
    trace = samples.blamed()
    trace.caveat = "This release is untested."
    trace.kernels[0].verdict, trace.kernels[0].message = "undecided", "It has a mesh."
    for judged in (trace, *trace.kernels):
        judged.message += f" {trace.caveat}"
    shown = output.of(trace)
    verdict = show(trace, "#kernel=double").locator(".qd-verdict").inner_text()
    for text in (verdict, shown.html, shown.text):
        assert (text.count(trace.caveat), text.count("It has a mesh.")) == (1, 1)
