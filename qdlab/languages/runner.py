"""What a language of modules gives the executor: a function's parameters, and runs of its steps on the machine."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun
from qdlab.ir.model import at_line
from qdlab.run.cpu import output, traps
from qdlab.run.cpu.journal import routines
from qdlab.run.cpu.layout import PORTS, Word
from qdlab.run.cpu.machine import Machine, borrow
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.sites import Site, Trap
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device, Shape
from qdlab.run.values import Inputs, Values
from qdlab.trace import Step

Edit = Callable[[str], str]
UNWRITTEN_RESULT: Final = 0
"""Stands for a site, where memory that was never written is among the results."""
entry_names: Final = (f"step{number}" for number in itertools.count())
"""Every module on a machine needs a name of its own for its entry."""
GUESSED_LAUNCH: Final = (2, 1, 1), (32, 1, 1)
"""A grid and a block."""


def guessed_length(threads: int) -> int:
    """How many elements to make up for a bare pointer."""
    return max(1 << 10, min(4 * threads, 1 << 22))


@dataclass(frozen=True)
class Parameter:
    name: str
    spelled: str
    """Its type, for messages."""
    kind: str
    """Of its scalars."""
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None = ()
    """None for any, and for an axis of any size."""
    inner: tuple[int, ...] = ()
    """The axes that a vector element adds."""
    is_buffer: bool = False
    is_mutable: bool = False
    is_index: bool = False
    """Whether it holds sizes or positions."""
    takes_any_dtype: bool = False
    has_narrow_floats: bool = False
    """Whether it takes no `float64` all the same, which is what NumPy makes unasked."""
    guessed_length: int = 0
    """For a bare pointer, how many elements to make up."""
    holds_pointers: bool = False
    may_be_buffer: bool = False
    may_be_number: bool = False
    """These two are for where the language does not say, and `is_buffer` is a guess."""
    pointees: tuple[int, ...] = ()
    """The pointers that a made-up buffer of pointers may hold."""
    may_alias: bool = False
    """Whether it may be given the buffer of another parameter that may."""


class CalledOtherwise(CannotRun):
    """No later step can be trusted to take the first step's arguments either."""


@dataclass
class Run:
    work: int = 0
    values: Values = field(default_factory=Values)
    trap: Trap | None = None
    """Why it did not end."""
    overlap: Trap | None = None
    """A read that races with a write."""
    undefined: dict[int, Site] = field(default_factory=dict[int, Site])
    """The sites that gave an undefined value, by their numbers."""
    printed: output.Records = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    launches: int = 0
    shapes: dict[str, tuple[Shape, Shape]] = field(default_factory=dict[str, tuple[Shape, Shape]])
    """The grid and the block of each kernel's first launch."""
    digests: NDArray[np.int64] = field(default_factory=lambda: np.zeros((0, PORTS, 2), np.int64))
    """By row, if the run observed its values."""
    stale: dict[str, tuple[bytes, bytes]] = field(default_factory=dict[str, tuple[bytes, bytes]])
    """The host's and the device's value of each global that a kernel read while they differed."""
    seconds: float = 0.0
    """What its launches took on a GPU."""


class Code(NamedTuple):
    """A lowered step."""

    entry: str
    modules: Sequence[str]
    sites: Sequence[Site]


class Weakening(NamedTuple):
    """Takes promises out of a module's text. A pass that is then right may only have relied on them."""

    apply: Edit
    reason: str
    """To follow `the pass changes the results`."""


class Editor(Protocol):
    """Takes promises out of a language's text."""

    @property
    def weakenings(self) -> Sequence[Weakening]: ...

    def without_fast_math(self, text: str) -> str: ...

    def without_poison_flags(self, text: str) -> str: ...


class Runner:
    """Runs one function in any step of a module. It holds a machine from its first run until it is closed."""

    most_work = 0
    """For a first step."""
    spare_work = 0
    """What a later step may need beyond its share."""
    has_fast_math = False
    """Whether the module as written has a flag that lets a pass change float results."""
    zero_sign_is_open = False
    guesses_launch = False
    """Whether the grid and the block are made up."""
    makes_up_values = False
    """Whether code outside the module gives it values, which are then made up."""
    learns_from_first_run = False
    """Whether the first step must be run on some inputs before any other is."""
    reorders = True
    """Whether passes may change the order of parallel iterations."""
    weakenings: Sequence[Weakening] = ()

    def __init__(self, written: Step, function: str, main: str, deadline: float) -> None:
        """`main` is the file whose lines messages give with no name."""
        self.written, self.function, self.main, self.deadline = written, function, main, deadline
        self.entry = function
        """As the module spells it."""
        self.parameters: list[Parameter] = []
        self.results: list[str] = []
        self.meets_libdevice = False
        """Whether its results are compared with those of a GPU's math library."""
        self.memory: Memory | None = None
        """Of the latest run."""
        self._held = ExitStack()
        self._machine: Machine | None = None

    def close(self) -> None:
        self._machine = self.memory = None
        self._held.close()

    def bind(self, step: Step, *, hands_over: bool = False) -> None:
        """Take the parameters and the results from this step. With `hands_over`, its kernels need no meaning."""
        raise NotImplementedError

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        """With a `device`, only the host's code runs on the machine."""
        raise NotImplementedError

    def expect(self, steps: Sequence[Step]) -> None:
        """These will soon be run, in this order."""

    def without_fast_math(self, text: str) -> str:
        raise NotImplementedError

    def without_poison_flags(self, text: str) -> str:
        """Those such as `nsw`."""
        raise NotImplementedError

    def place(self, step: Step, row: int) -> str:
        """As in ` at line 4`, or nothing."""
        ops = step.ops
        if not 0 <= row < len(ops):
            return ""
        return at_line(ops[row].where, self.main) or (
            f" at line {row + 1} of the PTX" if step.language == "ptx" else ""
        )

    def default_inputs(self) -> Inputs | None:
        """For an entry that needs none to be made up."""
        return None if self.parameters else []

    def is_on_device(self, step: Step) -> bool:
        """Whether the step is so far on its way to a GPU that a verdict need not wait for it."""
        return False

    def keeps_signature(self, before: Step, after: Step) -> bool:
        """False if that is not certain."""
        return True

    def leave_to_differ(self, step: Step | None, inputs: Inputs, run: Run) -> str | None:
        """Why a pass, or with no step the back end, may rightly change the first step's `run`: `, which may…`."""
        return None

    def blind_spot(self, run: Run) -> str | None:
        """Why runs that agree with this one show nothing."""
        return None if run.values else f"`@{self.function}` returns, prints and is passed nothing to compare"

    def blind_to(self, steps: Sequence[Step]) -> str | None:
        """Why these steps would agree whatever one of their passes did."""
        return None

    def partly_blind(self) -> Iterable[str]:
        """A sentence for each lesser part of the code, or of its results, of which that is so."""
        return ()

    def remarks(self) -> Sequence[str]:
        """Sentences that follow a verdict of `agrees`."""
        return ()

    def machine(self) -> Machine:
        self._machine = self._machine or self._held.enter_context(borrow(self.deadline))
        self._machine.deadline = self.deadline
        return self._machine

    def execute(
        self,
        code: Code,
        variation: Variation,
        start: Callable[[Memory], Callable[[int], None] | None],
        *,
        repeatable: bool,
        observed_rows: int = 0,
    ) -> tuple[Run, Memory]:
        """`start` puts the arguments in, and gives what attends to a pause. The results are left in the memory."""
        held, fuel = self.machine(), self.most_work if variation.most_work is None else variation.most_work
        if not held.block.size:
            held.reserve()
        journal = variation.journal
        held.load(code.entry, *(map(routines.with_twins, code.modules) if journal else code.modules))

        def once(slot: int = 0, stamp: int = 0) -> Memory:
            held.reset(variation, fuel)
            held[Word.SUSPECT_SLOT], held[Word.SUSPECT_STAMP] = slot, stamp
            self.memory = memory = Memory(held)
            if journal:
                journal.arm(held)
            held.run(code.entry, start(memory))
            if journal:
                journal.read(held)
            return memory

        memory = once()
        if held[Word.RACE_SLOT] and variation.is_plain and repeatable and not observed_rows:
            memory = once(held[Word.RACE_SLOT], held[Word.RACE_STAMP])
        run = Run(work=fuel - held[Word.FUEL], printed=held.printed(), launches=held[Word.LAUNCHES])
        run.trap = traps.stopped(memory, code.sites, run.work)
        run.overlap = traps.race(memory, code.sites)
        run.undefined = {each.site: traps.undefined(code.sites[each.site], each) for each in held.undefined()}
        run.values = output.compared(run.printed)
        run.digests = held.take_digests(observed_rows)
        return run, memory
