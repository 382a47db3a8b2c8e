"""What an adapter is given, and what it gives the checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final, Literal, Protocol

from numpy.typing import NDArray

from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Kernel, Step, Trace

if TYPE_CHECKING:
    from qdlab.compilers.quadrants.notebook import Notebook


@dataclass(frozen=True)
class Program:
    name: str
    """What messages call it: a file's name, or `<cell>`."""
    source: str | None = None
    path: str | None = None
    module: str | None = None
    argv: tuple[str, ...] = ()
    notebook: "Notebook | None" = None
    reads_stdin: bool = False
    suffix: str = ".py"
    """Chooses the compiler."""
    variables: dict[str, Any] | None = None
    """The namespace that arguments are taken from and results go back to."""
    home: str | None = None
    """For source with no file, the folder that it imports from. By default, the current one."""


Values = dict[str, NDArray[Any]]
"""Everything that a launch can change or return, by the user's names."""
ACTIVE_CELLS: Final = "active cells of "
"""Begins the name of a sparse level's flags, as in `active cells of x (pointer)`."""


@dataclass(frozen=True)
class Fault:
    """Why a step's run has no results."""

    kind: Literal["undefined", "race", "assertion", "endless", "invalid"]
    """`invalid`: the compiler's own verifier refuses the step."""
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
    order_shows: bool = False
    """Whether the results may rightly depend on the order of parallel iterations, as with an atomic append."""
    overlap: Fault | None = None
    """Parallel iterations that read what others write: a data race, if the order changes the results."""
    poison: Fault | None = None
    """An operation with an undefined value: undefined behaviour, if that value reaches the results."""
    poison_is_customary: bool = False
    """Whether programs commonly rely on what the hardware gives for it."""
    zero_sign_is_open: bool = False
    """Whether the minimum or maximum of +0 and -0 was taken, which may be either."""


@dataclass(frozen=True)
class Variation:
    """A run that differs from the plain one only in what the language leaves open."""

    order: int = 0
    """0 runs parallel loops forwards, 1 backwards, and any other number in a shuffled order."""
    poison: int = 0
    """0 gives undefined values what the hardware would; 1 and 2 give them others."""
    jitter: int = 0
    """If not 0, inexact float results are moved at random by up to this many units in the last place."""
    seed: int = 0
    own_streams: bool = False
    """Each parallel iteration draws random numbers of its own, so that they do not depend on the order."""
    most_work: int | None = None
    """The run is `endless` past this many loop iterations."""


class CannotRun(Exception):
    """The step is beyond qdlab. The message names the statement or the limit."""


class OutOfTime(CannotRun):
    pass


class IllFormed(CannotRun):
    """The step uses a value where it is not defined, and no verifier of the compiler's has refused it."""


@dataclass(frozen=True)
class Derivation:
    expected: Values = field(default_factory=dict[str, NDArray[Any]])
    """The results that seem wrong, as the derivative has them."""
    step: int = 0
    """The step to blame if they are."""
    excuse: str | None = None
    """Why a difference would be no pass's fault, as what the kernel does: `has a kink at line 4`."""
    broken_rule: Fault | None = None
    gap: str | None = None
    """Why there was no check."""


@dataclass
class Subject:
    """What the checks need to know about a kernel, besides its steps."""

    launches: Sequence[int]
    """The numbers of the recorded launches."""
    steps: Sequence[int]
    """The steps that are meant to execute, in order."""
    fast_math: bool
    fast_math_passes: frozenset[str] = frozenset()
    invented_inputs: bool = False
    aliased: Mapping[int, str] = field(default_factory=dict[int, str])
    """For a launch that passes one array twice, a sentence that says so."""
    gaps: Sequence[str] = ()
    """Sentences about what was left out, such as launches past the budget. They follow a verdict of `agrees`."""
    has_real_run: bool = True
    """False if the steps are all that ran. `Executor.real` is then never called."""
    obstacle: str | None = None
    """Why nothing can be executed, to follow `qdlab cannot judge it:`."""
    main: str | None = None
    """The file whose lines messages give with no name. By default, that of the first step's first statement."""
    serially: str | None = None
    """An option under which the real compiler runs parallel loops on one thread."""
    diverging: Callable[[Step, Step, int], Sequence[int]] | None = None
    """Runs two steps on a launch, and gives the operations that both have and that see other values."""
    derive: Callable[[int, Values, Values], Derivation] | None = None
    """For a gradient kernel. Given a launch, its inputs and the first step's results, checks those independently."""


class Executor(Protocol):
    """Runs the steps of one kernel on its recorded launches. The defaults suit a compiler with no real run."""

    subject: Subject

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome: ...

    def inputs(self, launch: int) -> Values: ...

    def real(self, launch: int) -> Values | None:
        """What the real run gave, or None if it never ended."""
        return None

    def remedies(self, step: Step) -> Sequence[str]:
        """Options that might avoid a fault in this step, the narrowest first."""
        return ()

    def replay(self, launch: int, option: str) -> Values | None:
        """Compile for real with one option changed, and launch on the same inputs. None if that is not possible."""
        return None

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        """The same fault with the details that cost a second run, such as the index and the shape."""
        ...

    def levels(self, step: Step) -> Mapping[int, int]:
        """The innermost host loop around each operation that is in one."""
        return {}


Validate = Callable[[Kernel, Executor], None]
Explore = Callable[[Program, Options, Observer, Validate | None], Trace]
