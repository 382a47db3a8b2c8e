"""In a real JupyterLab, the results are drawn as they are."""

import numpy as np
from browser.driving import saved_cell
from playwright.sync_api import expect
from programs import explore
from views import samples

import qdlab
from qdlab.views import output

BRIGHT = """canvas => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const row = y => Array.from({ length: width }, (_, x) => data[4 * (y * width + x)] > 200);
    return Array.from({ length: height }, (_, y) => row(y));
}"""


def lines_in(figure):
    """How many run across, and how many down."""
    bright = np.array(figure.locator("canvas").evaluate(BRIGHT))
    return [int((np.diff(bright.all(axis).astype(int), prepend=0) == 1).sum()) for axis in (1, 0)]


def zoom_in(figure, row, column):
    """From the whole array to the closest view, which is 6 x 6."""
    for _ in range(3):
        status = figure.locator("xpath=../..").locator(".qd-zoom [role=status]")
        expect(status).not_to_contain_text("Fetching")
        spans = [span.split(":") for span in (status.inner_text() or "[0:512, 0:512]")[1:].split("]")[0].split(", ")]
        y, x = (192 * (at + 0.5 - int(a)) / (int(b) - int(a)) for at, (a, b) in zip((row, column), spans, strict=True))
        figure.locator("canvas").click(position={"x": x, "y": y})


def test_a_grid_keeps_its_lines_and_each_array_has_its_own_range(lab, desk, view):
    def check(area):
        area.get_by_role("button", name="Results").click()
        expect(area.locator(".qd-readout")).to_have_text(["0 to 1", "0 to 100"])
        assert lines_in(area.locator("figure").last) == [16, 16]

    check(view(samples.gridded()))
    lab.write("grid.ipynb", saved_cell(output.of(samples.gridded()).bundle()))
    lab.show(desk, "grid.ipynb", kernel=False)
    check(desk)
    expect(desk.locator(".qd-array")).to_contain_text("a preview")


def test_a_live_kernel_zooms_to_the_elements_and_a_dead_one_says_that_it_cannot(lab, desk):
    qdlab.save(samples.gridded(), lab.root / "grid.qdtrace")
    lab.write("zoom.ipynb", samples.OPEN + "qdlab.load('grid.qdtrace')")
    lab.show(desk, "zoom.ipynb")
    area = lab.run(desk, 0)
    area.locator("[data-live]").get_by_role("button", name="Results").click()
    after = area.locator("figure").last
    zoom_in(after, 273, 305)
    expect(after.locator("table")).to_be_visible()
    expect(area.locator(".qd-array")).not_to_contain_text("a preview")
    columns, *rows = ([int(word) for word in row.split()] for row in after.locator("tr").all_inner_texts())
    whole = samples.gridded().kernel().launches[0].values[0].after.numpy()
    assert [values for _, *values in rows] == [whole[index, columns].tolist() for index, *_ in rows]
    assert {value for _, *values in rows for value in values} == {0, 100}

    lab.stop_kernels()
    area.get_by_role("button", name="Zoom out").click()
    expect(area.locator(".qd-zoom")).to_contain_text("kernel")
    expect(area.locator(".qd-viewer:not([data-live])")).to_be_visible()
    expect(area).not_to_contain_text("Cannot send")


def test_a_launch_shows_its_own_prints(view):
    trace = explore(
        """
        @qd.kernel
        def greet(n: qd.i32):
            print("kernel", n)
        for n in (1, 2):
            print("host", n)
            greet(n)
        """
    )
    area = view(trace)
    area.get_by_role("button", name="Results").click()
    expect(area.locator(".qd-printed pre")).to_have_text("kernel 1")
    area.get_by_label("Launch", exact=True).select_option(index=1)
    expect(area.locator(".qd-printed pre")).to_have_text("kernel 2")
