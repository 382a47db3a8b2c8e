"""One program under two settings: the steps aligned by pass, and the results side by side."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace
from rapidfuzz.distance import LCSseq

from qdlab.compilers.reproducer import Reproducer
from qdlab.hunt.launches import Results, Tally
from qdlab.hunt.runs import run
from qdlab.ir import diff
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import NOWHERE, Form, Listing, ops_of
from qdlab.observer import Progress
from qdlab.text import printable
from qdlab.trace import Changes, Kernel, Row, Side, Step, Trace, Verdict
from qdlab.views.comparison import Table, excerpt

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

        cell.show_comparison(self.paired, printable(repr(self)))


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
            ops = [op._replace(where=own.where) for op, own in zip(new.ops, second.ops, strict=True)]
            new = Listing(ops, new.names)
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
    kernel.compile_seconds = second.compile_seconds
    return kernel, parting


def compare(reproducers: Sequence[Reproducer], labels: tuple[str, str], progress: Progress) -> Comparison:
    traces, results = list[Trace](), Results(reproducers[0].options.budget)
    try:
        for label, reproducer in zip(labels, reproducers, strict=True):
            progress(f"Running with {label}")
            traces.append(run(reproducer, progress, then=results.recorder()))
    except KeyboardInterrupt:
        if not traces:
            raise
        interrupted = replace(traces[0], message=f"Interrupted. Only {labels[0]} was run.")
        return Comparison(labels, traces, interrupted, None, Table(labels, []))
    return of(labels, traces, results, progress)


def of(labels: tuple[str, str], traces: Sequence[Trace], results: Results, progress: Progress) -> Comparison:
    first, second = labels
    a, b = traces
    others = {kernel.label: kernel for kernel in b.kernels if kernel.steps}
    if a.main != b.main and len(a.kernels) == len(others) == 1:  # two files may name their functions differently
        others = {a.kernels[0].label: b.kernels[0]}
    kernels: list[Kernel] = []
    tallies: list[Tally] = []
    parting = None
    for kernel in (kernel for kernel in a.kernels if kernel.steps and kernel.label in others):
        progress(f"Aligning `{kernel.label}`")
        paired, steps = _paired(kernel, others[kernel.label], labels)
        kernels.insert(0 if steps and not parting else len(kernels), paired)
        parting = parting or (steps and Parting(kernel.label, steps))
        tallies.append(results.tally(kernel, others[kernel.label]))
        paired.mismatch = tallies[-1].mismatch
    gave = [
        Row("output", a.stdout, b.stdout, _unnamed(a, b) == _unnamed(b, a)),
        *(row for each in tallies for row in each.rows),
    ]
    rows = [Row("ran on", a.ran_on, b.ran_on, a.ran_on == b.ran_on), *gave]
    paired = Trace(
        compiler=a.compiler,
        version=_either(a.version, b.version),
        main=a.main,
        sources=b.sources | a.sources,
        kernels=kernels,
        ran_on=_either(a.ran_on, b.ran_on),
        notes=list(dict.fromkeys(filter(None, (*a.notes, *b.notes, a.caveat, b.caveat)))),
        is_comparison=True,
        sides=[_side(first, a), _side(second, b)],
        outcomes=rows,
    )
    table = Table.of(paired)
    paired.outcomes = [excerpt(row) for row in rows]
    paired.message = f"{_about_ir(parting, kernels)} {_about_results(paired.sides, gave, tallies)}"
    return Comparison(labels, traces, paired, parting, table)


def _unnamed(trace: Trace, other: Trace) -> str:
    """A module's output names each buffer, and another module may call it otherwise."""
    return trace.stdout if trace.main == other.main else re.sub(r"^\S+ = (?=\[)", "", trace.stdout, flags=re.MULTILINE)


def _either(first: str, second: str) -> str:
    return first if first == second else f"{first} and {second}"


def _side(label: str, trace: Trace) -> Side:
    verdicts: dict[str, Verdict] = {kernel.label: kernel.verdict for kernel in trace.kernels}
    is_partial = trace.verdict == "agrees" and not trace.complete
    return Side(label, trace.verdict, trace.guilty and trace.guilty.name, trace.message, verdicts, is_partial)


def _about_ir(parting: Parting | None, kernels: Sequence[Kernel]) -> str:
    if parting is None:
        return "The IR is the same at every aligned step." if kernels else "The two runs have no kernel in common."
    names = " and ".join(dict.fromkeys(f"`{step.name}`" for step in parting.steps))
    return f"The IR of `{parting.kernel}` first parts after {names} ({parting.steps[1].place})."


def _about_results(sides: Sequence[Side], gave: Sequence[Row], tallies: Sequence[Tally]) -> str:
    between = f"between {sides[0].label} and {sides[1].label}"
    for tally in tallies:
        if tally.mismatch:
            return f"The results differ {between}, in launch {tally.mismatch.launch} of `{tally.label}`."
    if not all(row.same for row in gave):
        return f"The results differ {between}."
    compared, launched = sum(each.compared for each in tallies), sum(each.launched for each in tallies)
    if not compared:
        return f"The output is the same {between}, and no launch could be compared."
    extent = f", in the {compared:,} of {launched:,} launches that could be compared" if compared < launched else ""
    verdicts = "" if sides[0].verdict == sides[1].verdict else ", although the verdicts differ"
    return f"The results are the same {between}{extent}{verdicts}."
