"""Run a function in any step of an LLVM module."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun
from qdlab.ir.model import Listing
from qdlab.languages import runner
from qdlab.languages.llvm import harness, parameters, promises, steps, syntax
from qdlab.languages.llvm.launches import Launches, Snapshot
from qdlab.languages.llvm.layout import machine_kind
from qdlab.languages.llvm.module import Function
from qdlab.languages.llvm.writer import ENTRY_ARGUMENTS, ENTRY_RESULTS, Image, Mode
from qdlab.languages.runner import GUESSED_LAUNCH, CalledOtherwise, Code, Run
from qdlab.run import values
from qdlab.run.cpu import layout
from qdlab.run.cpu.memory import Bytes, Memory
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Shape
from qdlab.run.values import Inputs, Values
from qdlab.trace import Step

_ODD_LAYOUT: Final = re.compile(r'^target datalayout = "(?:E|.*\bp0?:(?!64)|(?!.*i64:64))', re.MULTILINE)
_OPEN_ZERO: Final = re.compile(r"@(?:llvm\.m(?:in|ax)num|(?:llvm\.vector\.reduce\.)?fm(?:in|ax))| (?:nsz|fast) ")
_SKIPPED_GROUP: Final = re.compile(r"^attributes (#\d+) = .* optnone ", re.MULTILINE)
_ONE: Final = (1, 1, 1)


class Runner(runner.Runner):
    most_work = 50_000_000
    spare_work = 1_000_000
    reorders = False
    weakenings = promises.weakenings

    def __init__(
        self, written: Step, entry: str, main: str, deadline: float, launch: tuple[Shape, Shape] | None = None
    ) -> None:
        """`entry` is a global's name. `launch` is its grid and block, if it is a kernel and the user gave them."""
        super().__init__(written, syntax.bare(entry), main, deadline)
        self.module = module = steps.modules_of(written)[0]
        self.entry, self._function = entry, module.defined[entry]
        self._start_up = harness.start_up(module, entry)
        is_indexed = self._function.is_kernel and any(".sreg." in name for name in module.closure([entry]))
        self.guesses_launch = is_indexed and launch is None
        self.launch = GUESSED_LAUNCH if self.guesses_launch else launch or (_ONE, _ONE)
        self._flushes = promises.FLUSHES.search(module.text) is not None
        self.has_fast_math = self._flushes or promises.FAST_MATH.search(module.text) is not None
        self.zero_sign_is_open = _OPEN_ZERO.search(module.text) is not None
        self._images: dict[tuple[tuple[Listing, ...], Mode], Image] = {}
        self._first_runs: dict[int, tuple[Inputs, dict[str, Snapshot]]] = {}
        """By the identity of the inputs. The first run on them says which buffers are compared, and which bytes."""

    def bind(self, step: Step, *, hands_over: bool = False) -> None:
        if _ODD_LAYOUT.search(self.module.text):
            raise CannotRun("its data layout is not that of a 64-bit little-endian target")
        self._image(self.written, Mode())
        self.parameters = parameters.of(self.module, self._function, math.prod(self.launch[0] + self.launch[1]))
        self.results = list(self._returned(np.zeros(layout.MOST_WORDS, np.int64)))

    def default_inputs(self) -> Inputs | None:
        if self.entry == harness.MAIN and [each.type for each in self._function.parameters] == ["i32", "ptr"]:
            return [np.array(1, np.int32), np.zeros(2, np.int64)]
        return super().default_inputs()

    def _image(self, step: Step, mode: Mode) -> Image:
        if (key := (step.parts, mode)) not in self._images:
            modules = steps.modules_of(step)
            now = next((module.defined[self.entry] for module in modules if self.entry in module.defined), None)
            if now is None or _signature(now) != _signature(self._function):
                raise CalledOtherwise(f"`{self.entry}` is gone, or has another signature")
            self._images[key] = harness.build(modules, self.entry, self._start_up, mode)
        return self._images[key]

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        jitter = bool(variation.jitter)
        image = self._image(step, Mode(jitter=jitter, flushes=jitter and self._flushes, observes=observes))
        started: list[tuple[Launches, list[int]]] = []

        def start(memory: Memory) -> Callable[[int], None]:
            launches = Launches(memory, image, self.module, device)
            if self._function.is_kernel:
                launches.entry = self.entry, self.launch[0], self.launch[1]
            started.append((launches, self._put_arguments(memory, inputs)))
            return launches

        code = Code(image.entry, image.modules, image.sites.listed)
        run, memory = self.execute(
            code, variation, start, repeatable=device is None, observed_rows=len(step.ops) if observes else 0
        )
        launches, words = started[-1]
        launches.note_stale()
        run.launches, run.shapes, run.stale = launches.count, launches.shapes, launches.stale
        if run.trap is None:
            run.values = self._buffers(memory, launches, inputs, words) | self._returned(memory.words) | run.values
        return run

    def _put_arguments(self, memory: Memory, inputs: Inputs) -> list[int]:
        """An array that is given twice is one buffer."""
        words: list[int] = []
        for each, given in zip(self.parameters, inputs, strict=True):
            data = (values.encode(given, each.kind) if given.dtype == each.dtype else given).tobytes()
            if each.is_buffer:
                aliases = (word for word, other in zip(words, inputs, strict=False) if values.same_view(given, other))
                words.append(next(aliases, None) or memory.put(data, each.name))
            else:
                words.append(int.from_bytes(data, "little", signed=True))
        memory.words[ENTRY_ARGUMENTS:][: len(words)] = words
        memory.words[ENTRY_RESULTS:][: len(self.results)] = 0
        return words

    def _returned(self, words: NDArray[np.int64]) -> Values:
        """A pointer's value is the compiler's choice, so it is no result."""
        leaves, found = self.module.layout.leaves(self._function.result), Values()
        for at, leaf in enumerate(leaves):
            if leaf.type != "ptr":
                kind, bits = machine_kind(leaf.type), np.array(words[ENTRY_RESULTS + at]).view(np.uint64)
                name = "result" if len(leaves) == 1 else f"result {at}"
                found[name] = values.decode(bits, kind, values.dtype_of(kind))
        return found

    def _buffers(self, memory: Memory, launches: Launches, inputs: Inputs, words: Sequence[int]) -> Values:
        """The kernels' after each launch, and the entry's at the end."""
        now = {
            parameters.label(name) + (f" (launch {launch})" if launch > 1 else ""): snapshot
            for (launch, name), snapshot in launches.snapshots.items()
        }
        given = {each.name: at for at, each in enumerate(self.parameters) if each.is_buffer}
        for name, at in given.items():
            number = layout.locate(words[at])[0]
            now[name] = Snapshot("", memory.data(number).copy(), memory.marks(number).copy())
        found: Values = {}
        for name, first in self._first_runs.setdefault(id(inputs), (inputs, now))[1].items():
            data = now.get(name, first).data
            data = data * first.written if len(data) == len(first.written) else data
            if name not in given:
                dtype = parameters.dtype_of(first.type)
                found[name] = _typed(data if dtype.kind == "f" else _without_pointers(data), dtype)
                continue
            each, array = self.parameters[given[name]], inputs[given[name]]
            if each.kind == "bf16" and array.dtype == each.dtype:
                found[name] = values.decode(data.view(np.uint16), each.kind, each.dtype).reshape(array.shape)
            else:
                data = _without_pointers(data) if each.holds_pointers else data
                found[name] = _typed(data, array.dtype).reshape(array.shape)
        return found

    def without_fast_math(self, text: str) -> str:
        return promises.without_fast_math(text)

    def without_poison_flags(self, text: str) -> str:
        return promises.without_poison_flags(text)

    def leave_to_differ(self, step: Step | None, inputs: Inputs, run: Run) -> str | None:
        """LLVM also optimises kernels on their way to PTX, and may rely there on whatever the program promises."""
        module = self.module
        if site := next((site for site in run.undefined.values() if site.cause == "undef"), None):
            return f", but the program as written has an undefined value{self.place(self.written, site.row)}"
        uncalled = [name for name in (*self._start_up, self.entry) if name not in module.constructors]
        if step and any(module.defined[name].is_internal for name in uncalled):
            return ", but may take an internal function that nothing calls for dead"
        functions = [each for name, each in module.defined.items() if step or name in module.device]
        if any(each.opcode == "ptrtoint" for function in functions for each in function):
            return ", which may depend on addresses"
        arrays = [id(each) for each in inputs if each.ndim]
        may_alias = len(set(arrays)) < len(arrays) or not self._function.is_kernel
        if step is None and "noalias" in module.text and may_alias:
            return ", which may be because the program breaks a `noalias`"
        return ", which may depend on atomicity" if step and step.name == "lower-atomic" else None

    def blind_spot(self, run: Run) -> str | None:
        if run.values and self.module.kernels and self.entry == harness.MAIN and not run.launches:
            return f"`{self.entry}` launches no kernel"
        return super().blind_spot(run)

    def _skipped(self) -> tuple[list[str], float]:
        """The functions that it runs and passes skip, and their share of the instructions."""
        module = self.module
        reached = [module.defined[name] for name in sorted(module.closure([self.entry])) if name in module.defined]
        marks = {"optnone", *_SKIPPED_GROUP.findall(module.text)}
        skipped = [each for each in reached if not marks.isdisjoint(module.lines[each.line].rpartition(")")[2].split())]
        sizes = [sum(each.end - each.line for each in functions) for functions in (skipped, reached)]
        return [f"`{each.name}`" for each in skipped], sizes[0] / max(sizes[1], 1)

    def blind_to(self, steps: Sequence[Step]) -> str | None:
        names, share = self._skipped()
        advice = "Give clang `-Xclang -disable-O0-optnone`"
        return f"the passes skip {', '.join(names[:3])}, for `optnone`. {advice}" if share > 0.5 else None

    def partly_blind(self) -> str | None:
        names, _ = self._skipped()
        return f"The passes skip {', '.join(names[:3])}, for `optnone`." if names else None


def _signature(function: Function) -> list[str]:
    return [function.result, *(each.type for each in function.parameters)]


def _typed(data: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    return data[: len(data) // dtype.itemsize * dtype.itemsize].view(dtype)


def _without_pointers(data: Bytes) -> Bytes:
    copy = data.copy()
    words = _typed(copy, np.dtype(np.uint64))
    words[words >> np.uint64(60) == layout.TAG >> 60] = 1
    return copy
