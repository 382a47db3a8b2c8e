"""What a notebook keeps, and what the exported page holds."""

import base64
import json
import re
import struct
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from nbconvert.filters import clean_html
from views import samples

import qdlab
from qdlab.trace import Array, Mismatch, Value
from qdlab.views import output, parcel, pictures, thinning


def images(html, kind):
    return [base64.b64decode(data) for data in re.findall(rf"data:image/{re.escape(kind)};base64,([^']*)", html)]


def levels(png):
    width, height = struct.unpack(">II", png[16:24])
    rows = zlib.decompressobj().decompress(png.partition(b"IDAT")[2])
    return np.frombuffer(rows, np.uint8).reshape(height, 1 + width)[:, 1:]


def test_a_small_kernel_with_large_arrays_is_a_small_output():
    trace = samples.blamed(side=1024)
    shown = output.of(trace)
    assert len(json.dumps(shown.bundle())) < 150_000
    kept = parcel.unpack(shown.parcel["trace"]).worst
    assert [step.text for step in kept.steps] == [step.text for step in trace.worst.steps]
    heat, whole = kept.launches[0].values[0].after, trace.worst.launches[0].values[0].after
    assert heat.shape == (1024, 1024)
    assert np.isin(heat.numpy()[0, 1], whole.numpy()[: heat.every[0], heat.every[1] : 2 * heat.every[1]])


def test_a_preview_keeps_the_few_elements_that_differ():
    found = parcel.unpack(output.of(samples.blamed(side=1024)).parcel["trace"]).worst.mismatch
    assert found.actual_array.every[0] > 6
    difference = found.actual_array.numpy() - found.expected_array.numpy()
    assert np.argwhere(difference).tolist() == [[0, 0]]
    assert difference[0, 0] == pytest.approx(1)


def test_the_summary_uses_nothing_that_a_sanitiser_strips():
    html = output.of(samples.blamed()).html
    assert not re.search(r"data-\w+=|var\(--", html)
    assert re.findall(r"<(\w+)", clean_html(html)) == re.findall(r"<(\w+)", html)
    assert re.search(r">- +.*global load", html)
    assert "advanced_optimization=False" in html
    assert any(b"do_while" in image for image in images(html, "svg+xml"))


def test_markup_stays_text_in_the_summary_and_its_graphs():
    shown = output.of(samples.marked_up())
    assert "<img src=x" not in shown.html
    assert "&lt;img src=x" in shown.html
    assert "\x1b" not in shown.html + shown.text
    graph = ElementTree.fromstring(next(image for image in images(shown.html, "svg+xml") if b"task 0" in image))
    assert {element.tag.partition("}")[2] for element in graph.iter()} == {"svg", "style", "g", "rect", "path", "text"}
    assert samples.MARKUP[:20] in "".join(graph.itertext())


def test_arrays_can_be_left_out_of_a_page(tmp_path):
    qdlab.html(samples.blamed(), tmp_path / "k.html", no_arrays=True)
    page = (tmp_path / "k.html").read_text()
    kernel = parcel.unpack(json.loads(re.search(r'id="parcel">([^<]*)', page)[1])["trace"]).worst
    assert [launch.values for launch in kernel.launches] == [[]]
    assert kernel.mismatch.actual_array is None
    assert not images(page, "png")


def test_a_preview_keeps_a_short_axis_whole():
    values = np.arange(30_000, dtype=np.float32).reshape(10_000, 3)
    thinned = thinning.preview(Array.of(values), 1200)
    assert len(thinned.blob.data) <= 1200
    assert (thinned.every[1], thinned.numpy()[0].tolist()) == (1, [0, 1, 2])


@pytest.mark.parametrize(("background", "feature"), [(0, 1), (1, 0), (-3, -4), (0.5, np.nan), (False, True)])
def test_a_preview_keeps_a_single_element_that_stands_out(background, feature):
    values = np.full((300, 300), background)
    values[101, 207] = feature
    thinned = thinning.preview(Array.of(values), 1000)
    assert np.argwhere(thinned.numpy() != background).tolist() == [[101 // thinned.every[0], 207 // thinned.every[1]]]


def test_the_summary_draws_every_line_of_a_grid_and_gives_each_range():
    html = output.of(samples.gridded()).html
    bright = levels(images(html, "png")[1]) > 50
    assert [(np.diff(bright.all(axis).astype(int), prepend=0) == 1).sum() for axis in (0, 1)] == [16, 16]
    assert re.findall(r"</span>(\S+ to \S+)", html) == ["0 to 1", "0 to 100"]


def test_an_image_is_a_png_with_the_arrays_pattern():
    values = np.array([[0, 1], [np.nan, 0.5]])
    (figure,) = pictures.of_value(Value("x", None, Array.of(values))).figures
    png = base64.b64decode(figure.image.partition(",")[2])
    assert levels(png).shape == (figure.height, figure.width)
    assert levels(png)[[0, -1]][:, [0, -1]].tolist() == [[0, 62], [63, 31]]


@pytest.mark.parametrize(
    ("expected", "actual", "difference"),
    [
        (np.array(2**62), np.array(2**62 + 1), "1"),
        (np.array([5], np.uint8), np.array([3], np.uint8), "[-2]"),
        (np.array([np.inf, np.nan, 1]), np.array([np.inf, np.nan, np.nan]), "[0, 0, nan]"),
        (np.array([True]), np.array([False]), "[-1]"),
    ],
)
def test_a_difference_is_exact(expected, actual, difference):
    found = Mismatch(1, "x", (0,) * expected.ndim, "", "", 1, Array.of(expected), Array.of(actual))
    assert pictures.of_mismatch(found).figures[-1].text == difference


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [np.full(50, np.nan), np.array([1e308, -1e308] * 20), np.ones((4, 1, 5, 2))])
def test_any_array_has_a_picture(values):
    (figure,) = pictures.of_value(Value("x", Array.of(values), None)).figures
    assert figure.image.startswith("data:image/")
