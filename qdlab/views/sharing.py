"""Smaller copies of a trace, for sharing."""

from typing import Final

from msgspec.structs import replace

from qdlab.trace import WORST_FIRST, Array, Kernel, Launch, Trace, Value
from qdlab.views import thinning

_SMALLEST_PREVIEW: Final = 256


def without_arrays(trace: Trace) -> Trace:
    """The trace with no recorded argument, field or return value. A mismatch keeps the one element that it names."""
    return replace(trace, kernels=[_without_arrays(kernel) for kernel in trace.kernels])


def _without_arrays(kernel: Kernel) -> Kernel:
    mismatch = kernel.mismatch and replace(kernel.mismatch, expected_array=None, actual_array=None)
    return replace(kernel, launches=[replace(each, values=[]) for each in kernel.launches], mismatch=mismatch)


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
    """The trace with few launches, and with thinned arrays that take about `budget` bytes in all."""
    kernels = [replace(kernel, launches=_telling_launches(kernel)) for kernel in trace.kernels]
    sizes = sorted(len(array.blob.data) for kernel in kernels for array in arrays_of(kernel))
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


def arrays_of(kernel: Kernel) -> list[Array]:
    found = [array for launch in kernel.launches for value in launch.values for array in (value.before, value.after)]
    if kernel.mismatch:
        found += (kernel.mismatch.expected_array, kernel.mismatch.actual_array)
    return [array for array in found if array is not None]


def _thinned(kernel: Kernel, most_bytes: int) -> Kernel:
    def thin(array: Array | None) -> Array | None:
        return array and thinning.preview(array, most_bytes)

    launches = [
        replace(launch, values=[Value(value.name, thin(value.before), thin(value.after)) for value in launch.values])
        for launch in kernel.launches
    ]
    mismatch = kernel.mismatch
    if mismatch:
        expected, actual = mismatch.expected_array, mismatch.actual_array
        pair = thinning.pair(expected, actual, most_bytes) if expected and actual else (thin(expected), thin(actual))
        mismatch = replace(mismatch, expected_array=pair[0], actual_array=pair[1])
    return replace(kernel, launches=launches, mismatch=mismatch)
