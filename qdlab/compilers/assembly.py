"""Give every PTX step of a trace its figures, its live registers and its SASS, whichever compiler made it."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, Literal, NamedTuple

from qdlab.ir.model import NOWHERE, Listing, Op
from qdlab.languages.ptx import pressure
from qdlab.languages.ptx import reader as ptx_reader
from qdlab.observer import Observer
from qdlab.options import SMS, Options
from qdlab.run.cuda import assembler, occupancy, ptx_text, sass
from qdlab.run.cuda.assembler import AssemblerError, Usage
from qdlab.trace import Changes, Kernel, Step, Trace

_AT_ONCE: Final = 4


class _Machine(NamedTuple):
    """What became of one PTX module."""

    target: str
    usage: dict[str, Usage]
    code: Sequence[sass.Line] = ()
    seconds: float | None = None
    """Of `ptxas`."""
    note: str = ""


def target_for(ptx: str, sm: int | None) -> str | None:
    target, least = ptx_text.target(ptx), sm or SMS[0]
    return f"sm_{least}" if target and least > ptx_text.capability(target) and target[-1].isdecimal() else target


class Assembly(Observer):
    """Stands between an adapter and its observer, so that the tools work while the steps are shown and checked."""

    def __init__(self, observer: Observer, options: Options, *, with_sass: bool) -> None:
        self._observer, self._sm, self._with_sass = observer, options.sm, with_sass
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._jobs: dict[tuple[Listing, ...], Future[_Machine | None]] = {}

    def output(self, text: str, stream: Literal["stdout", "stderr"]) -> None:
        self._observer.output(text, stream)

    def progress(self, text: str) -> None:
        self._observer.progress(text)

    def steps(self, trace: Trace) -> None:
        self._start(trace)
        self._observer.steps(trace)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, trace: Trace) -> list[tuple[Kernel, Step]]:
        found = [(kernel, step) for kernel in trace.kernels for step in kernel.steps if step.language == "ptx"]
        for _, step in found:
            if step.parts not in self._jobs:
                self._jobs[step.parts] = self._pool.submit(self._assemble, step.text)
        return found

    def finish(self, trace: Trace) -> None:
        found = self._start(trace)
        for _, step in found if self._with_sass else ():
            lines = step.lines
            step.live, step.local = pressure.live(lines, step.ops), pressure.local(lines)
        for kernel, step in found:
            if not self._jobs[step.parts].done():
                self.progress("Assembling the PTX")
            if made := self._jobs[step.parts].result():
                if made.note and made.note not in trace.notes:
                    trace.notes.append(made.note)
                _add_figures(kernel, step, made)
                if made.code:
                    _add_sass(kernel, step, made)

    def _assemble(self, ptx: str) -> _Machine | None:
        target = target_for(ptx, self._sm)
        if target is None or assembler.is_switched_off("ptxas"):
            return None
        if (ptxas := assembler.find("ptxas")) is None:
            return _Machine(target, {}, note=f"Registers, spills and SASS need `ptxas`; run: {assembler.INSTALL}")
        usage: dict[str, Usage] = {}
        try:
            cubin, usage, seconds = assembler.assemble(ptxas, ptx, target)
            if not self._with_sass or assembler.is_switched_off("nvdisasm"):
                return _Machine(target, usage)
            if (nvdisasm := assembler.find("nvdisasm")) is None:
                return _Machine(target, usage, note=f"The SASS step needs `nvdisasm`; run: {assembler.INSTALL}")
            return _Machine(target, usage, assembler.disassemble(nvdisasm, cubin), seconds)
        except (AssemblerError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            return _Machine(target, usage, note=f"The PTX has no SASS: {reason}.")


def _add_figures(kernel: Kernel, ptx: Step, made: _Machine) -> None:
    entries = ptx_text.entries(ptx.text)
    for name, usage in made.usage.items():
        function = kernel.function(name)
        function.stack, function.spill_stores, function.spill_loads = usage[:3]
        function.threads = function.threads or entries[name].threads
        if function.registers is None:  # where it ran, the driver's own figures stand
            function.target, function.registers, function.shared = made.target, usage.registers, usage.shared
            shared = usage.shared + function.dynamic_shared
            sm = ptx_text.capability(made.target)
            function.occupancy = occupancy.of(sm, function.threads or 0, usage.registers, shared)


def _add_sass(kernel: Kernel, ptx: Step, made: _Machine) -> None:
    lines, place_of = [line.text for line in made.code], {row: op.where for row, op in enumerate(ptx.ops)}
    draft = ptx_reader.read("\n".join(lines), "sass")
    places = [place_of.get(line.row) for line in made.code]
    first = 1 + max(op.id for part in {part for step in kernel.steps for part in step.parts} for op in part.ops)
    ops = [
        Op(first + at, form, tuple(first + use for use in uses), first + up if up != NOWHERE else up, indent, where)
        for at, (form, uses, up, indent, where) in enumerate(
            zip(draft.forms, draft.operands, draft.parents, draft.indents, places, strict=True)
        )
    ]
    command = f"ptxas -arch={made.target} module.ptx -o module.cubin && nvdisasm --print-code module.cubin"
    parts, number = (Listing(ops, draft.names),), len(kernel.steps)
    changes = Changes(added=len(ops))
    step = Step(number, "lowering", "sass", "ptxas", "sass", parts, ptx.number, changes, command=command)
    step.seconds, step.local = made.seconds, pressure.local(lines)
    if any(line.live >= 0 for line in made.code):
        step.live = tuple(line.live for line in made.code)
    kernel.steps.append(step)
