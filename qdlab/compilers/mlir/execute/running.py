"""One run of one lowered step."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.adapter import CannotRun, OutOfTime, Values, Variation
from qdlab.compilers.mlir import arena
from qdlab.compilers.mlir.arena import Lowered, Site, State, Stop, Word
from qdlab.compilers.mlir.execute import handover, numbers, printing
from qdlab.compilers.mlir.execute.arguments import Inputs, is_same_view
from qdlab.compilers.mlir.execute.memory import Dangling, Descriptor, Memory
from qdlab.compilers.mlir.lower import runtime
from qdlab.compilers.mlir.types import Type
from qdlab.run import cpu
from qdlab.run.launch import Device

_JUNK: Final = (0, 0x5A5A5A5A5A5A5A5A, ~0x5A5A5A5A5A5A5A5A)
"""A large positive number that is even, and a negative one that is odd."""
_MOST_WORK: Final = 500_000_000
UNSET_RESULT: Final = -1
"""Stands for a site, where memory that was never set is among the results."""
_LIMITS: Final = {
    Stop.OUT_OF_MEMORY: f"it allocates more than {arena.HEAP_SIZE >> 30} GiB in all",
    Stop.TOO_DEEP: "its calls nest too deeply",
    Stop.TOO_MUCH_OUTPUT: f"it prints more than {arena.MOST_PRINTED} items",
}
_FAULTS: Final = {
    Stop.READ_OUTSIDE: "reads out of bounds {at}, outside any allocation",
    Stop.WRITE_OUTSIDE: "writes out of bounds {at}, outside any allocation",
    Stop.USE_AFTER_FREE: "uses memory {at} that has been freed",
    Stop.BAD_FREE: "frees memory {at} that is on the stack or already freed",
    Stop.ENDLESS: "is still looping {at} after {0:,} iterations",
}


class CalledOtherwise(CannotRun):
    """No later step can be trusted to take the first step's arguments either."""


@dataclass(frozen=True)
class Signature:
    """That of the first step. Later steps are called through the same lanes."""

    parameters: Mapping[str, Type]
    results: Mapping[str, Type]
    unobserved: frozenset[int]


@dataclass
class Run:
    printed: NDArray[np.uint64]
    work: int
    values: Values = field(default_factory=Values)
    stopped: Site | None = None
    details: tuple[int, int] = (0, 0)
    endless: bool = False
    race: Site | None = None
    undefined: list[int] = field(default_factory=list[int])
    """The sites that gave an undefined value."""
    sites: Sequence[Site] = ()
    seconds: float = 0.0
    """What its launches took on a GPU."""


def _kinds(types: list[Type]) -> list[str]:
    return [lane for each in types for lane in each.lanes]


def _stand_for(later: list[Type], first: list[Type]) -> bool:
    """Equal lanes are not enough: emulating narrow integers, for one, packs the elements of a buffer."""

    def keeps_meaning(new: Type, old: Type) -> bool:
        sizes_fit = all(None in pair or pair[0] == pair[1] for pair in zip(new.shape, old.shape, strict=False))
        same_layout = ("affine_map" in new.text) == ("affine_map" in old.text)
        return not (new.is_buffer and old.is_buffer) or (new.element == old.element and sizes_fit and same_layout)

    return _kinds(later) == _kinds(first) and (len(later) != len(first) or all(map(keeps_meaning, later, first)))


class Runner:
    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._held: tuple[cpu.Machine, Memory] | None = None
        self._loaded: set[str] = set()

    def close(self) -> None:
        self._held = None
        self._loaded.clear()
        self._stack.close()

    def _start(self) -> tuple[cpu.Machine, Memory]:
        machine = self._stack.enter_context(cpu.borrow())
        machine.library(runtime.library())
        memory = Memory(machine.reserve(arena.SIZE))
        call = f"call void @{runtime.PREFIX}locate(i64 %base)"
        machine.load(
            f"declare void @{runtime.PREFIX}locate(i64)\ndefine void @locate(i64 %base) {{\n{call}\nret void\n}}", 60
        )
        machine.call("locate", 60)
        return machine, memory

    def run(
        self,
        name: str,
        code: Lowered,
        signature: Signature,
        inputs: Inputs,
        how: Variation,
        deadline: float,
        focus: int = 0,
        device: Device | None = None,
    ) -> Run:
        try:
            machine, memory = self._held = self._held or self._start()
            if name not in self._loaded:
                machine.load(code.module, deadline - time.monotonic())
                self._loaded.add(name)
            memory.reset()
            buffers, given_back = _pass_arguments(memory, code, signature, inputs)
            words, junk = memory.words, _JUNK[how.poison]
            words[Word.MOST_WORK] = _MOST_WORK if how.most_work is None else how.most_work
            words[Word.ORDER], words[Word.JITTER], words[Word.RANDOM] = how.order, how.jitter, how.seed
            words[Word.JUNK] = words[Word.JUNK_CONTINUED] = junk
            words[Word.FOCUS] = focus
            if device:
                self._attend(machine, name, deadline, lambda: handover.attend(memory, code, device))
            else:
                machine.call(name, deadline - time.monotonic())
        except TimeoutError:
            self.close()
            raise OutOfTime("the time limit (--timeout) ran out") from None
        except cpu.MachineError as error:
            self.close()
            raise CannotRun(str(error)[:200]) from None
        except MemoryError:
            raise CannotRun(_LIMITS[Stop.OUT_OF_MEMORY]) from None
        run = _outcome(memory, code)
        if run.stopped is None:
            try:
                _collect(run, memory, signature, buffers, given_back, junk * (focus in (0, UNSET_RESULT)))
            except Dangling:
                run.stopped = Site(0, "undefined", "returns a buffer that is freed or lies outside its allocation")
        return run

    def _attend(self, machine: cpu.Machine, name: str, deadline: float, meanwhile: Callable[[], None]) -> None:
        try:
            machine.attend(name, deadline - time.monotonic(), meanwhile)
        except BaseException:
            self.close()  # the code was ended while it waited
            raise


def _pass_arguments(
    memory: Memory, code: Lowered, signature: Signature, inputs: Inputs
) -> tuple[dict[str, Descriptor], dict[str, Descriptor]]:
    """Gives the buffers of the memref arguments, and those of results that a pass has made into arguments."""
    lanes, buffers, given_back = list[int](), dict[str, Descriptor](), dict[str, Descriptor]()
    placed: list[tuple[Type, NDArray[np.generic], Descriptor]] = []
    for at, ((name, shaped), values) in enumerate(zip(signature.parameters.items(), inputs, strict=True)):
        if not shaped.is_buffer:
            lanes += numbers.encode(values, shaped.lanes[0]).astype("u8").view("i8").ravel().tolist()
            continue
        twins = (where for other, earlier, where in placed if other == shaped and is_same_view(values, earlier))
        where = next(twins, None) or memory.put(shaped, values)
        lanes += memory.pass_as(shaped, where)
        if shaped.family == "memref":
            placed.append((shaped, values, where))
            buffers |= {} if at in signature.unobserved else {name: where}
    parameters, results = list(signature.parameters.values()), list(signature.results.values())
    if len(_kinds(code.parameters)) > len(lanes):
        for name, shaped in signature.results.items():
            if shaped.is_buffer and shaped.ranked and None not in shaped.shape:
                given_back[name] = memory.reserve(shaped, shaped.dims, None, State.UNSET)
                lanes += given_back[name].lanes
                parameters.append(results.pop(results.index(shaped)))
    if not (_stand_for(code.parameters, parameters) and _stand_for(code.results, results)):
        raise CalledOtherwise("the entry function is called in another way")
    memory.lanes[: len(lanes)] = lanes
    return buffers, given_back


def _outcome(memory: Memory, code: Lowered) -> Run:
    words = memory.words
    stop, run = Stop(int(words[Word.STOP])), Run(memory.printed, int(words[Word.WORK]), sites=code.sites)
    if stop in _LIMITS:
        raise CannotRun(_LIMITS[stop])
    run.values = printing.values(run.printed, code.sites)
    run.undefined = np.flatnonzero(memory.touched[: len(code.sites)]).tolist()
    run.race = code.sites[int(words[Word.RACE])] if words[Word.RACE] else None
    if stop != Stop.FINISHED:
        site, run.endless = code.sites[int(words[Word.SITE])], stop == Stop.ENDLESS
        run.stopped = site if stop == Stop.AT_SITE else Site(site.line, "undefined", _FAULTS[stop])
        run.details = (
            (run.work - 1, 0) if run.endless else (int(words[Word.FIRST_DETAIL]), int(words[Word.SECOND_DETAIL]))
        )
    return run


def _collect(
    run: Run,
    memory: Memory,
    signature: Signature,
    buffers: dict[str, Descriptor],
    given_back: dict[str, Descriptor],
    junk: int,
) -> None:
    values: Values = {}
    returned: Iterator[int] = iter(memory.lanes[: len(_kinds(list(signature.results.values())))].tolist())
    for name, shaped in (*signature.results.items(), *((name, signature.parameters[name]) for name in buffers)):
        where = given_back.get(name) if name in signature.results else buffers[name]
        lanes = list[int]() if where else list(itertools.islice(returned, len(shaped.lanes)))
        if shaped.is_buffer:
            values[name], has_unset = memory.take(shaped, where or memory.descriptor(shaped, lanes), junk)
            run.undefined += [UNSET_RESULT] * has_unset
        else:
            bits = np.array(lanes, np.int64).view(np.uint64).reshape(numbers.inner_shape(shaped))
            values[name] = numbers.decode(bits, shaped.lanes[0], numbers.dtype_of(shaped))
    run.values = values | run.values
