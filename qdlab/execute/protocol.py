"""What the checks can ask about a kernel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun
from qdlab.execute.outline import Outline
from qdlab.ir.model import Location, Op
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Values
from qdlab.trace import Kernel, Mismatch, Omission, Step

Diverging = Mapping[int, Sequence[int]]
"""The operations that run as often in two steps and see other values, with the ports at which they do."""

NOT_COMPILED: Final = "It did not compile."


@dataclass(frozen=True)
class Fault:
    """Why a step's run has no results."""

    kind: Literal["undefined", "race", "assertion", "endless", "invalid", "defined"]
    """`invalid`: the compiler's own verifier refuses the step. `defined`: it is only worth a warning."""
    message: str
    """What happened and at which line, to follow a subject: `reads x[4] at line 9, but its shape is (4,)`."""
    ops: tuple[int, ...] = ()
    advice: str = ""
    """A sentence on how to mend it."""


@dataclass(frozen=True)
class Outcome:
    values: Values
    fault: Fault | None = None
    work: int = 0
    """Loop iterations executed."""
    unrepeatable: str | None = None
    """Why a real run need not give these results."""
    overlap: Fault | None = None
    """A read that races with a write: undefined behaviour, if the value that it gets reaches the results."""
    poison: Fault | None = None
    """An operation with an undefined value: undefined behaviour, if that value reaches the results."""
    poison_is_customary: bool = False
    """Whether programs commonly rely on what the hardware gives for it."""
    zero_sign_is_open: bool = False
    """Whether a zero may have either sign, as the minimum of +0 and -0 does."""
    has_wrapped: bool = False
    """Whether signed arithmetic overflowed, where that is defined and does not look meant."""


@dataclass(frozen=True)
class Derivation:
    expected: Values = field(default_factory=Values)
    """The results that seem wrong, as the derivative has them."""
    step: int = 0
    """The step to blame if they are."""
    leave: str | None = None
    """Why a difference would be nobody's fault, as what the kernel does: `has a kink at line 4`."""
    broken_rule: Fault | None = None
    """Of autodiff, unless that is known to be harmless. If the results are wrong, it is why."""
    gap: str | None = None
    """Why there was no check."""
    cuts: Sequence[Fault] = ()
    """Stores through which a gradient would flow, if their target had one."""


class Written(NamedTuple):
    """The results of the kernel's own source, run with no compiler."""

    values: Values
    places: Mapping[str, Location]
    """Of the last statement that changed each."""
    spurious: Fault | None = None
    """An undefined value that reaches the first step's results, and that the source does not have."""


class ShortStack(NamedTuple):
    """An autodiff stack that the IR makes smaller than a launch needs."""

    sizer: Step | None
    """None if the program chose the size."""
    size: int
    depth: int
    op: Op
    option: str
    """For `Executor.replay`: one that makes the stacks large enough."""


class Leave(NamedTuple):
    """Why results may rightly differ."""

    reason: str
    """To follow `the results differ`."""
    fault: Fault | None = None
    """The program's own, if that is the reason."""


class StaticFault(NamedTuple):
    """What one of the compiler's own validators has against a step."""

    step: int
    warning: str
    ops: tuple[int, ...]
    proof: str = ""
    """If it is certain to matter, the verdict's message."""
    locations: tuple[Location, ...] = ()
    mismatch: Mismatch | None = None


@dataclass
class KernelInfo:
    """What the checks need to know about a kernel, besides its steps."""

    launches: Sequence[int] = ()
    """The numbers of the recorded launches, or of the sets of inputs."""
    passed: int = 0
    """How many more launches have been through `Checks.triage`, and showed nothing that these do not."""
    kernels: int = 1
    """How many are judged together with this one, itself included."""
    is_out_of_time: bool = False
    """Whether the time limit kept some launches from being checked."""
    steps: Sequence[int] = ()
    """The steps that are meant to execute, in order."""
    main: str | None = None
    """The file whose lines messages give with no name. By default, that of the first step's first statement."""
    noun: str = "kernel"
    has_real_run: bool = False
    """False if the steps are all that ran. `Executor.real` is then never called."""
    emulated: Sequence[int] = ()
    """The PTX steps, if the real run was theirs on the virtual GPU."""
    fast_math_passes: frozenset[str] = frozenset()
    """Those that may change its float results. Empty if it is strict."""
    finite_math: bool = False
    """Whether a result that is not finite, or is denormal, may be anything."""
    reorders: bool = True
    """Whether passes may change the order of parallel iterations."""
    doubtful_inputs: bool = False
    """Whether a fault of the program as written may be down to made-up inputs."""
    aliased: Mapping[int, str] = field(default_factory=dict[int, str])
    """For a launch that passes one array twice, a sentence that says so."""
    obstacle: str | None = None
    """Why nothing can be executed, to follow `qdlab cannot judge it:`."""
    late_start: str | None = None
    """Why the program as written cannot be executed, if `steps` begins with a later one."""
    early_end: str | None = None
    """Why `steps` stops short of the last one that matters."""
    invalid: Fault | None = None
    """What the compiler's verifier has against the last step."""
    refusal: str | None = None
    """A sentence, if the compiler gave up."""
    unfinished: str | None = None
    """A sentence, if something else kept the compiler or the real run from ending."""
    cache: str | None = None
    """The name of the cache from which the real run's code came. The steps are those of a fresh compilation."""
    static_faults: Sequence[StaticFault] = ()
    strict_option: str | None = None
    """For `Executor.replay`: the option that switches fast math off."""
    serial_option: str | None = None
    """And the one under which parallel loops run on one thread."""
    derive: Callable[[int, Values, Values], Derivation] | None = None
    """For a gradient kernel. Given a launch, its inputs and the first step's results, checks those independently."""

    def worth_running(self, kernel: Kernel) -> list[Step]:
        """Each of the other steps is the same program as its parent."""
        steps = [kernel.steps[number] for number in self.steps]
        return [step for at, step in enumerate(steps) if step.changes or at == 0]


def not_compiled() -> KernelInfo:
    return KernelInfo(obstacle=NOT_COMPILED, refusal=NOT_COMPILED)


class Executor:
    """Runs the steps of one kernel. As it stands, it is that of a kernel which cannot be run."""

    def __init__(self, info: KernelInfo) -> None:
        self.info = info

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        raise CannotRun(self.info.obstacle)

    def inputs(self, launch: int) -> Values:
        return {}

    # The rest is optional.

    def expect(self, steps: Sequence[Step]) -> None:
        """These will soon be run, in this order."""

    def real(self, launch: int) -> Values | None:
        """What the real run gave, or None if it never ended."""
        return None

    def afresh(self, launch: int) -> Values | None:
        """What the real run gives with no cache."""
        return None

    def as_written(self, launch: int) -> Written | None:
        return None

    def omissions(self) -> Sequence[Omission]:
        return ()

    def remarks(self) -> Sequence[str]:
        """Sentences that follow a verdict of `agrees`, and take nothing from it."""
        return ()

    def symptoms(self, launch: int, outcome: Outcome) -> Sequence[str]:
        """Names for the signs, in the first step's outcome, that `oddities` may find something."""
        return ()

    def oddities(self, launch: int, outcome: Outcome) -> Sequence[Fault]:
        """What the first step does that is defined, reaches the results, and is seldom meant."""
        return ()

    def short_stack(self, launch: int) -> ShortStack | None:
        """The stacks of the steps grow as needed, so only a real run can show one."""
        return None

    def searched(self) -> Iterator[int]:
        """More sets of made-up inputs, on which the last step's results are not the first's to the bit."""
        return iter(())

    def shrunk(self, launch: int, still_fails: Callable[[int], bool]) -> int:
        """The simplest set of made-up inputs like this one that still fails."""
        return launch

    def blind_spot(self) -> str | None:
        """Why runs that agree show nothing."""
        return None

    def has_run_ptx(self, launch: int) -> bool:
        """Whether the last step that was executed on this launch is the PTX."""
        return False

    def made_up(self, launch: int) -> str | None:
        """The arguments in a few words, if qdlab made them up."""
        return None

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        """The same fault with the details that cost a second run, such as the index and the shape."""
        return fault

    def diverging(self, before: Step, after: Step, launch: int) -> Diverging:
        return {}

    def leave_to_differ(self, step: Step | None, launch: int) -> Leave | None:
        """For a step whose results differ, or with None for the real run."""
        return None

    def remedies(self, step: Step) -> Sequence[str]:
        """Options that might avoid a fault in this step, the narrowest first."""
        return ()

    def replay(self, launch: int, option: str) -> Values | None:
        """Compile for real with one option changed, and launch on the same inputs. None if that is not possible."""
        return None

    def without_back_end(self, launch: int, steps: Sequence[Step]) -> Values | None:
        """The real run's results, had these `emulated` steps been made of their LLVM IR with no optimisation."""
        return None

    def without_fast_math(self, step: Step | None, launch: int) -> Values | None:
        """The results of a step, or with None of the real run, had the program been strict."""
        return self.replay(launch, self.info.strict_option) if self.info.strict_option else None

    def outline(self, step: Step, launch: int) -> Outline:
        """For the `Variation.journal` of a run."""
        return Outline(step).fill()

    def is_returned(self, name: str) -> bool:
        """Whether the result of that name is a return value."""
        return False

    def levels(self, step: Step) -> Mapping[int, int]:
        """The innermost host loop around each operation that is in one."""
        return {}


class Triaged(NamedTuple):
    is_suspect: bool
    """Whether it takes the verdict to say that the launch is right."""
    traits: frozenset[str] = frozenset()
    """Names for what a verdict would say of it besides. One launch with each is enough for that."""


class Checks(NamedTuple):
    """What a compiler is given to call."""

    judge: Callable[[Kernel, Executor], None]
    triage: Callable[[Kernel, Executor, int], Triaged]
    """For a launch of a program that is still running."""


Digests = Mapping[int, NDArray[np.int64]]
"""For each operation and each of its ports, how many values it saw and a hash of them."""


def diverging(before: Digests, after: Digests) -> Diverging:
    alike = (each for each in after if each in before and before[each][:, 0].sum() == after[each][:, 0].sum())
    moved = (each for each in alike if before[each][:, 1].sum() != after[each][:, 1].sum())
    return {each: (before[each] != after[each]).any(1).nonzero()[0].tolist() for each in moved}
