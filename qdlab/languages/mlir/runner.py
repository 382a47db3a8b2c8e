"""Run a function in any step of an MLIR module."""

import functools
import re
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Final

import numpy as np

from qdlab.errors import CannotRun, OutOfTime
from qdlab.ir.model import Listing, Role
from qdlab.languages import runner
from qdlab.languages.mlir import process, source
from qdlab.languages.mlir.buffers import Dangling, Descriptor
from qdlab.languages.mlir.messages import BORROWED, Lowered, Mode, Refused
from qdlab.languages.mlir.signature import Call, Signature
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.languages.runner import UNWRITTEN_RESULT, Code, Run, entry_names
from qdlab.run.child import Child, Died
from qdlab.run.cpu.journal.request import Cells
from qdlab.run.cpu.machine import POISON
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.sites import NOWHERE, Site, Trap
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Launch
from qdlab.run.values import Inputs
from qdlab.trace import Step

_RESOURCE: Final = re.compile(r'dense_resource<"?([^">]*)"?>')
_BARE: Final = re.compile(r" *[\w.]+")
_DEVICE_CODE: Final = re.compile(r"(nvvm|rocdl|spirv)\..*|gpu\.binary")
_OPEN_ZERO: Final = re.compile(r"m(ax|in)numf?\b|fastmath<[^>]*(nsz|fast)")
_FAST_MATH: Final = re.compile(r"(?<=fastmath<)(?!none)[^>]*")
_FLUSHES: Final = re.compile(r"preserve[-_]?sign|positive[-_]?zero")
_POISON_FLAGS: Final = re.compile(r" overflow<[\w, ]*>| (?:exact|nneg|disjoint)(?=[ \n])")


class Runner(runner.Runner):
    most_work = 500_000_000
    spare_work = 20_000_000
    """Lowering a vector operation makes loops that the first step does not have."""

    def __init__(self, written: Step, text: str, function: str, main: str, deadline: float) -> None:
        """`text` is the user's, which has the parameters' names and the resources."""
        super().__init__(written, function, main, deadline)
        self.signature = Signature({}, {}, frozenset(), {})
        printed = written.text
        self._flushes = _FLUSHES.search(printed) is not None
        self.has_fast_math = self._flushes or _FAST_MATH.search(printed) is not None
        self.zero_sign_is_open = _OPEN_ZERO.search(printed) is not None
        self._text, self._resources = text, source.resources(text)
        self._code: dict[tuple[tuple[Listing, ...], Mode], Future[Lowered]] = {}
        self._lowering = ThreadPoolExecutor(1)

    @functools.cached_property
    def process(self) -> Child:
        child = self._held.enter_context(process.borrow(self.deadline))
        child.call(process.SERVER + "renew")
        return child

    @contextmanager
    def reading(self, step: Step) -> Generator[None]:
        """Around calls of the process. Raises CannotRun."""
        try:
            yield
        except Unsupported as error:
            what, *line = error.args
            raise CannotRun(f"it cannot execute {what}{self.place(step, sum(line) - 1)}") from None
        except Refused as refusal:
            message, line, _ = refusal.diagnostics[0]
            place = self.place(step, line - 1)
            raise CannotRun(f"qdlab's own MLIR cannot read the IR{place} ({message[:200]})") from None
        except Died as death:
            raise CannotRun(f"qdlab's own MLIR {death.args[0]} on reading the IR") from None
        except TimeoutError:
            raise OutOfTime from None

    def _lower(self, step: Step, mode: Mode) -> Lowered:
        with self.reading(step):
            arguments = self._parsable(step), self.function, next(entry_names), mode
            return self.process.call(process.SERVER + "lower", *arguments)

    def _ordered(self, step: Step, mode: Mode) -> Future[Lowered]:
        if (key := (step.parts, mode)) not in self._code:
            self._code[key] = self._lowering.submit(self._lower, step, mode)
        return self._code[key]

    def lowered(self, step: Step, mode: Mode) -> Lowered:
        return self._ordered(step, mode).result()

    def expect(self, steps: Sequence[Step]) -> None:
        """The next steps are lowered while the machine compiles one."""
        for step in steps:
            self._ordered(step, self._mode(step, hands_over=False))

    def close(self) -> None:
        self._lowering.shutdown(wait=False, cancel_futures=True)
        if not all(each.done() for each in self._code.values()):
            self.process.interrupt()
        self._lowering.shutdown()
        super().close()

    def _parsable(self, step: Step) -> str:
        # A bare `vector.print` would take the next line's result for its operand. A location ends it.
        lines = [f'{line} loc("-":{at}:1)' if _BARE.fullmatch(line) else line for at, line in enumerate(step.lines, 1)]
        return _RESOURCE.sub(lambda found: self._resources.get(found[1], found[0]), "\n".join(lines))

    def _mode(self, step: Step, *, hands_over: bool) -> Mode:
        return Mode(as_written=step.parts == self.written.parts, hands_over=hands_over)

    def bind(self, step: Step, *, hands_over: bool = False) -> None:
        code = self.lowered(step, self._mode(step, hands_over=hands_over))
        self.signature = Signature.of(code, self._text, self.function)
        self.parameters, self.results = self.signature.described(), list(self.signature.results)

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        mode = self._mode(step, hands_over=device is not None)._replace(
            observes=observes, journals=bool(variation.journal)
        )
        if variation.jitter:
            mode = mode._replace(jitter=True, loose_library=self.meets_libdevice, flushes=self._flushes)
        lowered, calls = self.lowered(step, mode), list[Call]()

        def start(memory: Memory) -> Callable[[int], None] | None:
            calls.append(Call(memory, self.signature, lowered, inputs))
            return functools.partial(_hand_over, memory, lowered, device) if device else None

        code = Code(lowered.entry, [lowered.module], lowered.sites)
        run, _ = self.execute(
            code, variation, start, repeatable=device is None, observed_rows=len(step.ops) if observes else 0
        )
        if run.trap is None:
            self._collect(step, run, calls[-1], variation)
        if run.trap is None and variation.journal and variation.journal.span:
            variation.journal.cells |= {name: _cells(*each) for name, each in calls[-1].buffers().items()}
        return run

    def _collect(self, step: Step, run: Run, call: Call, variation: Variation) -> None:
        flips = POISON[variation.poison] if variation.focus in (-1, UNWRITTEN_RESULT) else 0
        try:
            results, has_unwritten = call.results(flips)
        except Dangling:
            run.trap = Trap("undefined", "returns a buffer that is freed or lies outside its allocation")
            return
        run.values = results | run.values
        if has_unwritten:
            returns = [row for row, op in enumerate(step.ops) if op.form.role & Role.RETURN]
            row = returns[0] if len(returns) == 1 else NOWHERE
            run.undefined[UNWRITTEN_RESULT] = Site(row, "filler", "ends{at} with memory that was never written")

    def without_fast_math(self, text: str) -> str:
        return _FLUSHES.sub("ieee", _FAST_MATH.sub("none", text))

    def without_poison_flags(self, text: str) -> str:
        return _POISON_FLAGS.sub("", text)

    def blind_to(self, steps: Sequence[Step]) -> str | None:
        for dialect, pipeline in BORROWED.items():
            passes = re.findall(r"[\w-]+", pipeline)
            if step := next((step for step in steps if step.changes and step.name in passes), None):
                return (
                    f"it executes `{dialect}` by way of `{step.name}`, so it cannot check that pass. The others agree"
                )
        return None

    def is_on_device(self, step: Step) -> bool:
        modules = {op.id for op in step.ops if op.form.kind == "gpu.module"}
        if any(map(_DEVICE_CODE.fullmatch, {op.form.kind for op in step.ops})):
            return True
        return any(op.parent in modules and op.form.kind == "llvm.func" for op in step.ops)

    def keeps_signature(self, before: Step, after: Step) -> bool:
        named = f"@{self.function}("
        old, new = (
            [op.form.text for op in step.ops if op.form.kind == "func.func" and named in op.form.text]
            for step in (before, after)
        )
        return old == new


def _cells(shaped: Type, at: Descriptor) -> Cells:
    element, inner = shaped.element, shaped.inner_shape
    offsets = sum(grid * stride for grid, stride in zip(np.indices(at.sizes, sparse=True), at.strides, strict=True))
    starts = np.asarray(at.pointer + (at.offset + offsets) * element.size, np.int64)
    return Cells(np.add.outer(starts, np.reshape(element.places, inner)), element.lanes[0])


def _hand_over(memory: Memory, code: Lowered, device: Device, site: int) -> None:
    kernel, types = code.handovers[site]
    x, y, z, width, height, depth, shared = memory.words[:7].tolist()
    words, parameters = iter(memory.words[7:]), list[bytes]()
    for shaped in types:
        data = bytearray(shaped.size)
        for _, place, size in shaped.cells():
            data[place : place + size] = next(words).tobytes()[:size]
        parameters.append(bytes(data))
    if min(x, y, z, width, height, depth) > 0:
        memory.hand_over(device, Launch(kernel, (x, y, z), (width, height, depth), shared, [], []), parameters, {})
