"""One program under two settings: the steps aligned by pass, and the results side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from rapidfuzz.distance import LCSseq

from qdlab.hunt.quarry import Progress, Quarry, accusation
from qdlab.ir import diff
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import NOWHERE, Form, Listing, ops_of
from qdlab.trace import Changes, Kernel, Step, Trace
from qdlab.views.comparison import Row, Table

_GENERATED = ("llvm", "ptx")


class Parting(NamedTuple):
    """The first aligned pair of steps whose IR differs."""

    kernel: str
    steps: tuple[Step, Step]


@dataclass(repr=False)
class Comparison:
    labels: tuple[str, str]
    traces: Sequence[Trace]
    """Both, unless the comparison was interrupted."""
    paired: Trace
    """For the viewer: each aligned pair of steps, with the first as the parent of the second."""
    parting: Parting | None
    table: Table

    @property
    def interrupted(self) -> bool:
        return len(self.traces) < 2

    @property
    def message(self) -> str:
        return self.paired.message

    def summary(self) -> dict[str, Any]:
        parting = self.parting and {
            "kernel": self.parting.kernel,
            "stage": self.parting.steps[1].stage,
            "phase": self.parting.steps[1].phase,
            "passes": [step.name for step in self.parting.steps],
            "steps": [step.number for step in self.parting.steps],
        }
        sides = [
            {
                "label": label,
                "verdict": trace.verdict,
                "message": trace.message,
                "stdout": trace.stdout,
                "ran_on": trace.ran_on,
            }
            for label, trace in zip(self.labels, self.traces, strict=False)
        ]
        return {
            "sides": sides,
            "parting": parting,
            "results": [row._asdict() for row in self.table.rows],
            "interrupted": self.interrupted,
            "message": self.message,
        }

    def __repr__(self) -> str:
        return f"{self.table.text()}\n{self.message}"

    def _ipython_display_(self) -> None:
        from qdlab.views import cell

        cell.show_comparison(self.table, self.paired)


def aligned(first: Sequence[Step], second: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """A pass that only one side has is paired with where the other side stands. Generated code needs its like."""
    keys = [[(step.phase, step.task, step.iteration, step.name) for step in steps] for steps in (first, second)]
    now = [first[0], second[0]]
    ends = [0, 0]
    for block in LCSseq.opcodes(*keys).as_matching_blocks():
        for side, (steps, start) in enumerate(((first, block.a), (second, block.b))):
            for step in steps[ends[side] : start]:
                if step.changes and step.language == now[1 - side].language:
                    now[side] = step
                    yield now[0], now[1]
        ends = [block.a + block.size, block.b + block.size]
        for pair in zip(first[block.a : ends[0]], second[block.b : ends[1]], strict=True):
            now = list(pair) if pair[0].language not in _GENERATED or now[0].language in _GENERATED else now
            yield pair


class _Pairer:
    """The two sides were read apart, so their operations are matched anew, by structure."""

    def __init__(self) -> None:
        self._forms: dict[str, Form] = {}
        self._identities = Identities()
        self._last: tuple[object, tuple[Listing, Listing, Changes]] | None = None

    def _draft(self, step: Step) -> Draft:
        ops = ops_of(step.parts)
        position = {op.id: at for at, op in enumerate(ops)} | {NOWHERE: NOWHERE}
        return Draft(
            [self._forms.setdefault(op.form.text, op.form) for op in ops],
            [name for part in step.parts for name in part.names],
            [tuple([position[use] for use in op.operands]) for op in ops],
            [position[op.parent] for op in ops],
            [op.indent for op in ops],
        )

    def pair(self, first: Step, second: Step) -> tuple[Listing, Listing, Changes]:
        if self._last is None or self._last[0] != (first.parts, second.parts):
            old = self._identities.first(self._draft(first), [op.where for op in first.ops])
            new = self._identities.following(old, self._draft(second), renumbered=True)
            self._last = (first.parts, second.parts), (old, new, Changes.of(diff.changes([old], [new])))
        return self._last[1]


def _paired(first: Kernel, second: Kernel, labels: tuple[str, str]) -> tuple[Kernel, tuple[Step, Step] | None]:
    pairer, steps, parting, opens_at = _Pairer(), list[Step](), None, None
    for a, b in aligned(first.steps, second.steps):
        if a.number and not (a.changes or b.changes):
            continue
        old, new, changes = pairer.pair(a, b)
        at, plain = len(steps), {"executed": False, "check": "not-run"}
        steps.append(
            replace(
                a,
                number=at,
                name=f"{a.name} [{labels[0]}]",
                parts=(old,),
                parent=at - 1 if at else None,
                changes=Changes(),
                **plain,
            )
        )
        steps.append(
            replace(b, number=at + 1, name=f"{b.name} [{labels[1]}]", parts=(new,), parent=at, changes=changes, **plain)
        )
        if changes and parting is None:
            parting, opens_at = (a, b), at + 1
    options = {
        name: value if value == first.options.get(name) else f"{first.options.get(name)} | {value}"
        for name, value in second.options.items()
    }
    kernel = Kernel(second.name, second.label, steps, options, second.loops, second.aliases, opens_at=opens_at)
    kernel.launch_count, kernel.launches = second.launch_count, second.launches
    return kernel, parting


def _results(first: Kernel, second: Kernel) -> Iterator[Row]:
    """Of the first launch: each value that either side changes, at the first element where they differ."""
    if not (first.launches and second.launches):
        return
    others = {value.name: value for value in second.launches[0].values}
    for value in first.launches[0].values:
        other = others.get(value.name)
        if other is None or not (value.after or other.after):
            continue
        a, b = (array.numpy() if (array := each.after or each.before) else np.zeros(0) for each in (value, other))
        name = f"{first.label}: {value.name}"
        if a.shape != b.shape:
            yield Row(name, f"shape {a.shape}", f"shape {b.shape}", same=False)
        elif (mask := (a != b) & ((a == a) | (b == b))).any():
            index = np.unravel_index(np.argmax(mask), mask.shape)
            where = f"[{', '.join(map(str, index))}]" * bool(index) + f" ({mask.sum()} differ)" * bool(mask.sum() > 1)
            yield Row(name + where, str(a[index]), str(b[index]), same=False)
        else:
            yield Row(name, *[np.array2string(a, threshold=6, max_line_width=999).replace("\n", "")] * 2, same=True)


def compare(quarry: Quarry, sides: tuple[Mapping[str, Any], Mapping[str, Any]], progress: Progress) -> Comparison:
    first, second = (", ".join(str(value or "default") for value in side.values()) for side in sides)
    labels, traces = (first, second), list[Trace]()
    try:
        for label, side in zip(labels, sides, strict=True):
            progress(f"Running with {label}")
            traces.append(quarry.under(**side).run(progress))
    except KeyboardInterrupt:
        if not traces:
            raise
        return Comparison(
            labels, traces, replace(traces[0], message=f"Interrupted. Only {first} was run."), None, Table(labels, [])
        )
    a, b = traces
    rows = [
        Row(name, x, y, x == y)
        for name, x, y in (
            ("verdict", accusation(a), accusation(b)),
            ("ran on", a.ran_on, b.ran_on),
            ("output", a.stdout, b.stdout),
        )
    ]
    others = {kernel.label: kernel for kernel in b.kernels if kernel.steps}
    kernels: list[Kernel] = []
    parting = None
    for kernel in (kernel for kernel in a.kernels if kernel.steps and kernel.label in others):
        progress(f"Aligning `{kernel.label}`")
        paired, steps = _paired(kernel, others[kernel.label], labels)
        kernels.insert(0 if steps and not parting else len(kernels), paired)
        parting = parting or (steps and Parting(kernel.label, steps))
        rows += _results(kernel, others[kernel.label])
    if parting:
        names = " and ".join(dict.fromkeys(f"`{step.name}`" for step in parting.steps))
        message = f"The IR of `{parting.kernel}` first parts after {names} ({parting.steps[1].place})."
    else:
        message = "The IR is the same at every aligned step." if kernels else "The two runs have no kernel in common."
    differ = not all(row.same for row in rows[2:])
    message += f" The results {'differ' if differ else 'are the same'} between {first} and {second}."
    version = a.version if a.version == b.version else f"{a.version} and {b.version}"
    paired = Trace(a.compiler, version, a.main, b.sources | a.sources, kernels, b.ran_on, message=message)
    paired.is_comparison = True
    paired.notes = list(dict.fromkeys(a.notes + b.notes))
    return Comparison(labels, traces, paired, parting, Table(labels, rows))
