"""Smaller copies of a trace, for sharing."""

from collections.abc import Callable, Sequence
from typing import Final

from msgspec.structs import replace

from qdlab.trace import WORST_FIRST, Array, Divergence, Held, Kernel, Launch, Snapshot, Trace, Value
from qdlab.views import thinning

_SMALLEST_PREVIEW: Final = 256


def without_arrays(trace: Trace) -> Trace:
    """The trace with no recorded argument, field, return value or value of a line.

    A mismatch and a divergence keep the one element that they name.
    """
    return replace(trace, kernels=[_without_arrays(kernel) for kernel in trace.kernels])


def _without_arrays(kernel: Kernel) -> Kernel:
    mismatch = kernel.mismatch and replace(kernel.mismatch, expected_array=None, actual_array=None)
    launches = [replace(each, values=[], setup="", memory=()) for each in kernel.launches]
    return replace(kernel, launches=launches, mismatch=mismatch, divergence=_with_snapshots(kernel, lambda _: []))


def _with_snapshots(kernel: Kernel, changed: Callable[[list[Snapshot]], list[Snapshot]]) -> Divergence | None:
    if (found := kernel.divergence) is None:
        return None
    effect = replace(found.effect, snapshots=changed(found.effect.snapshots))
    cause = found.cause and replace(found.cause, snapshots=changed(found.cause.snapshots))
    return replace(found, effect=effect, cause=cause)


def abridged(trace: Trace, most_lines: int, wanted: int | None = None) -> tuple[Trace, dict[int, int]]:
    """The trace with the steps of only so many lines of IR, and the size of each kernel whose steps were left out.

    The `wanted` kernel keeps its steps whatever their size, and by default that is the worst. So does an edited one.
    Then come the others, by their verdicts, and the smallest first.
    """
    lines = [sum(map(len, {part for step in kernel.steps for part in step.parts})) for kernel in trace.kernels]
    ranks = [(not kernel.steps, WORST_FIRST.index(kernel.verdict)) for kernel in trace.kernels]
    wanted = ranks.index(min(ranks)) if wanted is None and ranks else wanted
    kernels, absent = list(trace.kernels), dict[int, int]()
    for at in sorted(range(len(kernels)), key=lambda at: (at != wanted, ranks[at], lines[at])):
        if at == wanted or kernels[at].edited is not None or lines[at] <= max(most_lines, 0):
            most_lines -= lines[at]
            continue
        kernel, absent[at] = kernels[at], largest_step(kernels[at])
        findings = [replace(finding, step=None) for finding in kernel.findings]
        kernels[at] = replace(kernel, steps=[], guilty=None, opens_at=None, divergence=None, findings=findings)
    return replace(trace, kernels=kernels), absent


def largest_step(kernel: Kernel) -> int:
    """In lines."""
    return max((sum(map(len, step.parts)) for step in kernel.steps), default=0)


def with_previews(trace: Trace, budget: int) -> Trace:
    """The trace with few launches, and with thinned arrays that take about `budget` bytes in all.

    The values of lines have as much again. Nothing can be run from it, so what only that needs is left out.
    """
    for_each = budget // max(sum(len(kernel.snapshots) for kernel in trace.kernels), 1)

    def thinned(snapshots: list[Snapshot]) -> list[Snapshot]:
        return thinned_snapshots(snapshots, for_each * len(snapshots))

    kernels = [
        replace(kernel, launches=_telling_launches(kernel), setup="", divergence=_with_snapshots(kernel, thinned))
        for kernel in trace.kernels
    ]
    most_bytes = _share([len(array.blob.data) for kernel in kernels for array in arrays_of(kernel)], budget)
    return replace(trace, kernels=[_thinned(kernel, most_bytes) for kernel in kernels])


def _share(sizes: Sequence[int], budget: int) -> int:
    """The most bytes that each array may take. What small ones leave of their share goes to the large ones."""
    share = budget
    for at, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - at)
        if size > share:
            break
        budget -= size
    return max(share, _SMALLEST_PREVIEW)


def _telling_launches(kernel: Kernel) -> list[Launch]:
    """The first, the last, and the one that went wrong."""
    wrong = kernel.mismatch.launch if kernel.mismatch else None
    last = len(kernel.launches) - 1
    telling = [launch for at, launch in enumerate(kernel.launches) if at in (0, last) or launch.number == wrong]
    return [replace(launch, setup="", memory=()) for launch in telling]


def thinned_snapshots(snapshots: Sequence[Snapshot], budget: int) -> list[Snapshot]:
    """With their tensors thinned to about `budget` bytes in all. Those of two differ where the whole ones do."""
    arrays = [array for each in snapshots for held in each.held for array in (*held.gives, *held.takes)]
    most_bytes = _share([len(array.blob.data) for array in arrays if array.shape], budget)
    if all(len(array.blob.data) <= most_bytes for array in arrays):
        return list(snapshots)
    by_op = [{held.op: held for held in each.held} for each in snapshots]

    def thin(side: int, both: Sequence[Sequence[Array]]) -> tuple[Array, ...]:
        if len(both) != 2 or len(both[0]) != len(both[1]):
            return tuple(thinning.preview(array, most_bytes) for array in both[side])
        return tuple(thinning.pair(first, second, most_bytes)[side] for first, second in zip(*both, strict=True))

    def thinned(side: int, held: Held) -> Held:
        both = [each.get(held.op, Held(held.op)) for each in by_op]
        return Held(held.op, thin(side, [each.gives for each in both]), thin(side, [each.takes for each in both]))

    return [replace(each, held=[thinned(side, held) for held in each.held]) for side, each in enumerate(snapshots)]


def arrays_of(kernel: Kernel) -> list[Array]:
    found = [array for launch in kernel.launches for value in launch.values for array in (value.before, value.after)]
    found += [array for launch in kernel.launches for array in launch.memory]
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
