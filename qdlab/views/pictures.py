"""Arrays for a reader with no JavaScript: a few values as text, one axis as a plot, and more as an image."""

import base64
import struct
import zlib
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.trace import Array, Mismatch, Value
from qdlab.views import files, thinning

_WIDTH, _HEIGHT = 200, 96
_SIDE: Final = 144
_MOST_SPELLED: Final = 12
_MOST_PIXELS: Final = 72
_COLUMNS: Final = 100
_RAMP: Final = ((24, 24, 72), (40, 110, 150), (90, 190, 130), (250, 235, 110))
_SIGNED_RAMP: Final = ((20, 50, 130), (245, 245, 245), (225, 120, 20))
_NOT_FINITE: Final = (255, 0, 200)
_TOP: Final = 62
"""The palette's entry for the end of a ramp. The one after it is for what is not finite."""

Floats = NDArray[np.float64]


class Figure(NamedTuple):
    caption: str
    text: str
    """The values, or the least and the greatest."""
    image: str = ""
    width: int = 0
    height: int = 0


class Comparison(NamedTuple):
    name: str
    kind: str
    figures: list[Figure]


def of_value(value: Value) -> Comparison | None:
    captions = ("before", "after") if value.before and value.after else ("unchanged", "result")
    arrays = {caption: array for caption, array in zip(captions, (value.before, value.after), strict=True) if array}
    figures = [_figure(caption, array.numpy(), _through(array)) for caption, array in arrays.items()]
    return Comparison(value.name, _kind(next(iter(arrays.values()))), figures) if arrays else None


def of_mismatch(found: Mismatch, captions: Sequence[str] = ("expected", "actual")) -> Comparison | None:
    """Both arrays on one scale, and their difference."""
    expected, actual = found.expected_array, found.actual_array
    if expected is None or actual is None or expected.kept_shape != actual.kept_shape:
        return None
    wanted, got, plane = expected.numpy(), actual.numpy(), _through(actual, found.index)
    limits = _limits([_floats(wanted), _floats(got)])
    figures = [_figure(caption, values, plane, limits) for caption, values in zip(captions, (wanted, got), strict=True)]
    with np.errstate(all="ignore"):
        # Integers are subtracted as Python's, since a float cannot tell large neighbours apart.
        exact = np.float64 if got.dtype.kind == "f" else object
        gap = np.asarray(got.astype(exact) - wanted.astype(exact), np.float64)
        gap = np.where((got == wanted) | ((got != got) & (wanted != wanted)), 0.0, gap)
        shown = gap.astype(got.dtype if got.dtype == np.float32 else np.float64)
    most = max(map(abs, _limits([gap])))
    figures.append(_figure("difference", shown, plane, (-most, most), signed=True))
    return Comparison(found.name, _kind(actual), figures)


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _kind(array: Array) -> str:
    shape = f"[{', '.join(map(str, array.shape))}]" if array.shape else ""
    return f"{array.dtype}{shape}{', a preview' if array.every else ''}"


def _floats(values: NDArray[np.generic]) -> Floats:
    with np.errstate(all="ignore"):
        return values.astype(np.float64)


def _limits(arrays: Sequence[Floats]) -> tuple[float, float]:
    finite = np.concatenate([values[np.isfinite(values)].ravel() for values in arrays])
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _through(array: Array, index: Sequence[int] = ()) -> tuple[int | slice, ...]:
    """The plane of the two longest axes that holds `index`, or else the middle one."""
    kept = array.kept_shape
    spanned = sorted((axis for axis, size in enumerate(kept) if size > 1), key=lambda axis: -kept[axis])[:2]
    element = index if len(index) == len(kept) else [size // 2 for size in array.shape]
    return tuple(
        slice(None) if axis in spanned else max(0, min(at // stride, size - 1))
        for axis, (at, stride, size) in enumerate(zip(element, array.every or [1] * len(kept), kept, strict=True))
    )


def _figure(
    caption: str,
    values: NDArray[np.generic],
    plane: tuple[int | slice, ...],
    limits: tuple[float, float] | None = None,
    signed: bool = False,
) -> Figure:
    """`limits` are the ends of the scale; by default, of the values."""
    if not values.size or (values.size <= _MOST_SPELLED and values.squeeze().ndim < 2):
        spelled = ", ".join(str(value).removesuffix(".0" if signed else "") for value in values.ravel())
        return Figure(caption, f"[{spelled}]" if values.ndim else spelled)
    least, greatest = _limits([_floats(values)])
    low, high = limits or (least, greatest)
    shown = _floats(values[plane])
    with np.errstate(all="ignore"):
        shares = (shown / 2 - low / 2) / (high / 2 - low / 2) if high > low else shown * 0 + 0.5
    extent = f"{least:.4g} to {greatest:.4g}"
    if shares.ndim == 1:
        return Figure(caption, extent, _plot(shares), _WIDTH, _HEIGHT)
    height, width = (max(48, _SIDE * size // max(shares.shape)) for size in shares.shape)
    return Figure(caption, extent, _image(shares, _SIGNED_RAMP if signed else _RAMP, width, height), width, height)


def _plot(shares: Floats) -> str:
    columns = np.array_split(shares, min(len(shares), _COLUMNS))
    spans: list[tuple[int, int, int]] = []
    gaps: list[int] = []
    for at, column in enumerate(columns):
        x = round((at + 0.5) * _WIDTH / len(columns))
        heights = _HEIGHT - 4 - column[np.isfinite(column)] * (_HEIGHT - 8)
        if len(heights) < len(column):
            gaps.append(x)
        spans += [(x, round(heights.max()), round(heights.min()))] if len(heights) else []
    text = files.template("plot.svg").render(width=_WIDTH, height=_HEIGHT, spans=spans, gaps=gaps)
    return data_url("svg+xml", text.encode())


def _resized(shares: Floats, height: int, width: int, background: float) -> Floats:
    counts = [(int(size), min(int(size), _MOST_PIXELS)) for size in shares.shape]
    starts = [[cell * size // cells for cell in range(cells)] for size, cells in counts]
    kept = thinning.most_striking(shares, starts, background)
    rows, columns = kept.shape
    return kept[np.ix_(np.arange(height) * rows // height, np.arange(width) * columns // width)]


def _image(shares: Floats, ramp: Sequence[tuple[int, int, int]], width: int, height: int) -> str:
    """A PNG with a palette. It has the size at which it is shown, since a browser would blur a smaller one."""
    shares = _resized(shares, height, width, 0.5 if ramp is _SIGNED_RAMP else thinning.background_of(shares))
    levels = np.where(np.isfinite(shares), np.round(np.nan_to_num(shares).clip(0, 1) * _TOP), _TOP + 1).astype(np.uint8)
    stops = np.linspace(0, _TOP, len(ramp))
    palette = np.stack([np.interp(np.arange(_TOP + 1), stops, channel) for channel in zip(*ramp, strict=True)], axis=1)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE": palette.astype(np.uint8).tobytes() + bytes(_NOT_FINITE),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in levels)),
        b"IEND": b"",
    }
    body = b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
    return data_url("png", b"\x89PNG\r\n\x1a\n" + body)
