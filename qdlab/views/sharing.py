"""Smaller copies of a trace, for sharing."""

import math
from typing import Final

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from qdlab.trace import WORST_FIRST, Array, Blob, Kernel, Launch, Mismatch, Trace, Value

_SMALLEST_PREVIEW: Final = 256


def without_arrays(trace: Trace) -> Trace:
    """The trace with no recorded argument, field or return value. A mismatch keeps the one element that it names."""
    return replace(trace, kernels=[_without_arrays(kernel) for kernel in trace.kernels])


def _without_arrays(kernel: Kernel) -> Kernel:
    mismatch = kernel.mismatch and replace(kernel.mismatch, expected_array=None, actual_array=None)
    return replace(
        kernel, launches=[Launch(each.number, each.seconds, []) for each in kernel.launches], mismatch=mismatch
    )


def abridged(trace: Trace, most_lines: int, wanted: int | None = None) -> tuple[Trace, dict[int, int]]:
    """The trace with the steps of only so many lines of IR, and the size of each kernel whose steps were left out.

    The `wanted` kernel keeps its steps whatever their size, and by default that is the worst. Then come the others, by
    their verdicts, and the smallest first.
    """
    lines = [sum(map(len, {part for step in kernel.steps for part in step.parts})) for kernel in trace.kernels]
    ranks = [(not kernel.steps, WORST_FIRST.index(kernel.verdict)) for kernel in trace.kernels]
    wanted = ranks.index(min(ranks)) if wanted is None and ranks else wanted
    kernels, absent = list(trace.kernels), dict[int, int]()
    for at in sorted(range(len(kernels)), key=lambda at: (at != wanted, ranks[at], lines[at])):
        if at == wanted or lines[at] <= max(most_lines, 0):
            most_lines -= lines[at]
            continue
        kernel, absent[at] = kernels[at], largest_step(kernels[at])
        findings = [replace(finding, step=None) for finding in kernel.findings]
        kernels[at] = replace(kernel, steps=[], guilty=None, opens_at=None, findings=findings)
    return replace(trace, kernels=kernels), absent


def largest_step(kernel: Kernel) -> int:
    """In lines."""
    return max((sum(map(len, step.parts)) for step in kernel.steps), default=0)


def with_previews(trace: Trace, budget: int) -> Trace:
    """The trace with few launches, and with evenly thinned arrays that take about `budget` bytes in all."""
    kernels = [replace(kernel, launches=_telling_launches(kernel)) for kernel in trace.kernels]
    sizes = sorted(len(array.blob.data) for kernel in kernels for array in _arrays(kernel))
    share = budget
    for at, size in enumerate(sizes):  # what small arrays leave of their share goes to the large ones
        share = budget // (len(sizes) - at)
        if size > share:
            break
        budget -= size
    return replace(trace, kernels=[_thinned(kernel, max(share, _SMALLEST_PREVIEW)) for kernel in kernels])


def _telling_launches(kernel: Kernel) -> list[Launch]:
    """The first, the last, and the one that went wrong."""
    wrong = kernel.mismatch.launch if kernel.mismatch else None
    last = len(kernel.launches) - 1
    return [launch for at, launch in enumerate(kernel.launches) if at in (0, last) or launch.number == wrong]


def _arrays(kernel: Kernel) -> list[Array]:
    found = [array for launch in kernel.launches for value in launch.values for array in (value.before, value.after)]
    if kernel.mismatch:
        found += (kernel.mismatch.expected_array, kernel.mismatch.actual_array)
    return [array for array in found if array is not None]


def _thinned(kernel: Kernel, most_bytes: int) -> Kernel:
    def thin(array: Array | None) -> Array | None:
        return array and preview(array, most_bytes)

    launches = [
        replace(launch, values=[Value(value.name, thin(value.before), thin(value.after)) for value in launch.values])
        for launch in kernel.launches
    ]
    return replace(kernel, launches=launches, mismatch=kernel.mismatch and _thinned_pair(kernel.mismatch, most_bytes))


def _thinned_pair(found: Mismatch, most_bytes: int) -> Mismatch:
    """Each kept element stands for a block. Where a block holds one that differs, that is the one kept."""
    expected, actual = found.expected_array, found.actual_array
    thinned = [array and preview(array, most_bytes) for array in (expected, actual)]
    if expected and actual and (expected.dtype, expected.kept_shape) == (actual.dtype, actual.kept_shape):
        bits = f"u{expected.numpy().itemsize}"
        differing = np.nonzero(np.atleast_1d(expected.numpy().view(bits) != actual.numpy().view(bits)))
        thinned = [_keeping(array, differing, most_bytes) for array in (expected, actual)]
    return replace(found, expected_array=thinned[0], actual_array=thinned[1])


def _keeping(array: Array, elements: tuple[NDArray[np.intp], ...], most_bytes: int) -> Array:
    thinned = preview(array, most_bytes)
    if thinned is array:
        return array
    strides = [new // old for new, old in zip(thinned.every, array.every or [1] * len(elements), strict=True)]
    values = thinned.numpy().copy()
    values[tuple(at // stride for at, stride in zip(elements, strides, strict=True))] = array.numpy()[elements]
    return replace(thinned, blob=Blob(values.tobytes()))


def preview(array: Array, most_bytes: int) -> Array:
    """Every n-th element along the longest axes, so that a short axis, such as a vector's, stays whole."""
    if len(array.blob.data) <= most_bytes or not array.shape:
        return array
    values = array.numpy()
    strides = [1] * values.ndim
    kept = list(values.shape)
    while math.prod(kept) > max(most_bytes // values.itemsize, 1):
        axis = kept.index(max(kept))
        strides[axis] += 1 + strides[axis] // 8
        kept[axis] = -(-values.shape[axis] // strides[axis])
    data = values[tuple(slice(None, None, stride) for stride in strides)].tobytes()
    every = tuple(old * new for old, new in zip(array.every or [1] * values.ndim, strides, strict=True))
    return Array(array.dtype, array.shape, Blob(data), every)
