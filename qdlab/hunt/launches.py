"""What every launch of two runs gave, and the first in which they differ. A trace keeps too few launches for that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun
from qdlab.execute.protocol import Executor
from qdlab.hunt.runs import Onlooker
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Values
from qdlab.trace import Array, Blob, Kernel, Mismatch, Row

_ENTRY_BYTES: Final = 400
_Launches = dict[int, dict[str, Array]]


class Tally(NamedTuple):
    """How one kernel's launches compare."""

    label: str
    rows: list[Row]
    mismatch: Mismatch | None
    compared: int
    launched: int


class Results:
    def __init__(self, budget: float) -> None:
        """A run's launches are taken in until they hold `budget` MB."""
        self._budget, self._spent = int(budget * (1 << 20)), 0
        self._runs: list[dict[str, _Launches]] = []
        self._inputs: dict[tuple[int, str, int], list[bytes]] = {}
        """By run, label and launch, those that were made up. Two runs need not make up the same."""
        self._blobs: dict[bytes, Blob] = {}
        """Most arrays repeat, from launch to launch and from run to run, and are held once."""

    def recorder(self) -> Onlooker:
        """Takes in the kernels of one more run."""
        self._runs.append(kernels := {})
        most, run = self._spent + self._budget, len(self._runs) - 1

        def record(kernel: Kernel, executor: Executor, numbers: Sequence[int]) -> None:
            launches = kernels.setdefault(kernel.label, {})
            with suppress(CannotRun):
                for launch in numbers:
                    if (self._spent < most or not launches) and (
                        values := _results_of(kernel, executor, launch)
                    ) is not None:
                        launches[launch] = {name: self._held(Array.of(each)) for name, each in values.items()}
                        if executor.made_up(launch):
                            inputs = executor.inputs(launch).values()
                            self._inputs[run, kernel.label, launch] = [each.tobytes() for each in inputs]

        return record

    def _held(self, array: Array) -> Array:
        self._spent += _ENTRY_BYTES + (0 if array.blob.data in self._blobs else len(array.blob.data))
        return Array(array.dtype, array.shape, self._blobs.setdefault(array.blob.data, array.blob))

    def tally(self, first: Kernel, second: Kernel) -> Tally:
        """A row for each value that differs in the first launch where any does; else for what launch 1 changed."""
        ours, theirs = self._runs[0].get(first.label, {}), self._runs[1].get(second.label, {})
        common = [
            number
            for number in sorted(ours.keys() & theirs.keys())
            if self._inputs.get((0, first.label, number)) == self._inputs.get((1, second.label, number))
        ]
        each_launch = (list(_differences(number, ours[number], theirs[number])) for number in common)
        found = next(filter(None, each_launch), list[Mismatch]())
        rows = [_row(first.label, each) for each in found]
        if not found and common:
            rows = list(_changed(first, common[0], ours[common[0]]))
        if first.launch_count != second.launch_count and not self._inputs:
            rows.append(Row(f"{first.label}: launches", str(first.launch_count), str(second.launch_count), same=False))
        launched = max(first.launch_count, second.launch_count)
        return Tally(first.label, rows, found[0] if found else None, len(common), launched)


def _results_of(kernel: Kernel, executor: Executor, launch: int) -> Values | None:
    """With no real run, the last step stands for it."""
    info = executor.info
    if info.has_real_run:
        return executor.real(launch)
    if info.obstacle or not info.steps:
        return None
    outcome = executor.run(kernel.steps[info.steps[-1]], launch, Variation())
    return None if outcome.fault else outcome.values


def _differences(launch: int, ours: dict[str, Array], theirs: dict[str, Array]) -> Iterator[Mismatch]:
    if ours.keys() != theirs.keys() and len(ours) == len(theirs):  # two files may name their parameters differently
        theirs = dict(zip(ours, theirs.values(), strict=True))
    for name, first in ours.items():
        second = theirs.get(name, first)
        if first == second:
            continue
        a, b = first.numpy(), second.numpy()
        if a.shape != b.shape:
            yield Mismatch(launch, name, (), f"of shape {a.shape}", f"of shape {b.shape}", 1)
        elif (mask := _unequal(a, b)).any():
            index = tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))
            yield Mismatch(launch, name, index, str(a[index]), str(b[index]), int(mask.sum()), first, second)


def _unequal(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """One NaN is as good as another, and a zero's sign counts, as it does when they are printed."""
    unequal: Any = a != b
    if a.dtype.kind == b.dtype.kind == "f":
        unequal = (unequal | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b))
    return np.asarray(unequal, np.bool_)


def _row(label: str, found: Mismatch) -> Row:
    count = f" ({found.differing:,} differ)" if found.differing > 1 else ""
    launch = f", launch {found.launch}" if found.launch > 1 else ""
    return Row(f"{label}{launch}: {found.name}{found.subscript}{count}", found.expected, found.actual, same=False)


def _changed(kernel: Kernel, number: int, values: dict[str, Array]) -> Iterator[Row]:
    names = [value.name for each in kernel.launches if each.number == number for value in each.values if value.after]
    for name in filter(values.__contains__, names):
        text = np.array2string(values[name].numpy(), threshold=6, max_line_width=999).replace("\n", "")
        yield Row(f"{kernel.label}: {name}", text, text, same=True)
