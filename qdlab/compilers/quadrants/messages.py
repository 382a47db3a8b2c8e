"""What qdlab and its worker tell each other. These go over a private socket, and never into a file."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from qdlab.compilers.python.messages import Ended as Ended
from qdlab.compilers.python.messages import Invocation
from qdlab.compilers.python.messages import Stopped as Stopped
from qdlab.languages.quadrants.kernel import Callee, FieldName, Node
from qdlab.run.values import Values

LOG: Final = "log"
"""In a kernel's folder: what the compiler printed."""
LACKING: Final = "lacking"
"""In the run's folder: a sentence that names a hook which the release lacks."""
BROKEN: Final = "broken"
"""In the run's folder: a sentence about an exception that qdlab's own code raised in the program."""
UNEMULATED: Final = "unemulated"
"""In the run's folder: what the program needed, and the virtual GPU lacks."""
MEMORY: Final = "memory"
"""In the run's folder: the recorded bytes, which a `Span` points into."""
ELSEWHERE: Final = "elsewhere"
"""In the run's folder: a line with the name of each kernel that another process has launched."""
LEAST_COST: Final = 32 << 10
"""What holding a launch costs of the budget, even if all its bytes are stored already."""


class Allowance(NamedTuple):
    """By how many seconds checking every launch may slow the program: a `multiple` of its own, within bounds."""

    multiple: float
    least: float
    most: float


@dataclass
class Request(Invocation):
    version: str
    kernel: str | None
    arch: str
    init: str
    """Keyword arguments, as source, that replace the program's own in each `qd.init`."""
    budget: int
    """Bytes for recorded launches; 0 if nothing will be checked."""
    allowance: Allowance
    virtual_sm: int | None = None
    """The compute capability of the virtual GPU, if the program may use that."""
    is_guest: bool = False
    """Whether the hooks are in a process that qdlab did not start. Its output is then its own."""


@dataclass
class Arrived:
    """The first message from hooks that are guests."""

    request: Request
    package: str
    """Quadrants' folder."""


@dataclass
class Compiled:
    kernel: int
    seconds: float
    nodes: dict[int, Node]
    fields: list[FieldName]
    """These two replace the ones in `Compiling`, which lack what only `auto_diff` or a callee brings in."""
    callees: dict[str, Callee] = field(default_factory=dict[str, Callee])
    cache: str | None = None
    """The one that the launched kernel came from."""
    profile: str = ""
    """What the compiler's own profiler saw."""
    building_seconds: float | None = None
    """Of the front end, which runs the kernel's Python."""


@dataclass
class Abandoned:
    """The compiler raised an exception, which the program may catch."""

    kernel: int


@dataclass
class Revisited:
    """A kernel that had a verdict in an earlier stretch is launched again. Its launches count from 1."""

    kernel: int


@dataclass
class Loaded:
    """A CUDA kernel's first launch has turned it into PTX."""

    kernel: int
    modules: list[str]
    profile: str


class Span(NamedTuple):
    offset: int
    size: int


class Segment(NamedTuple):
    """A run of memory that a launch can touch."""

    node: int | None
    """The child of a root whose container this is, or None for arrays."""
    is_block: bool
    """If so, it is not that but the block of a `pointer` or `dynamic` node's cells (see `layout`)."""
    contents: Span


class ArrayArgument(NamedTuple):
    segment: int
    offset: int
    size: int
    shape: tuple[int, ...]
    address: int


class Interpreted(NamedTuple):
    """What the kernel's own Python makes of a launch."""

    values: Values
    returns: list[int | float]
    places: dict[str, tuple[str, int]]
    """The last line that gave each its value."""


@dataclass
class Launching:
    kernel: int
    number: int
    scalars: dict[tuple[int, ...], int | float] = field(default_factory=dict[tuple[int, ...], int | float])
    arrays: dict[tuple[int, bool], ArrayArgument] = field(default_factory=dict[tuple[int, bool], ArrayArgument])
    """By argument index, and whether it is the gradient."""
    segments: list[Segment] = field(default_factory=list[Segment])
    addresses: dict[int, int] = field(default_factory=dict[int, int])
    """Where each child of a root really lies, for `qd.get_addr`."""
    resume: int = -1
    """The checkpoint that it resumes from."""
    is_taped: bool = False
    forward: tuple[int, int] | None = None
    """For a gradient kernel, the kernel and the number of the launch that it undoes."""
    interpreted: Interpreted | None = None


@dataclass
class Launched:
    contents: list[Span]
    returns: list[int | float]
    seconds: float
    printed: Span
    """Its part of the program's standard output."""


@dataclass
class Full:
    """The worker waits for `Held`."""

    kernel: int | None
    """The one whose launch it is about to record."""
    room: int
    """How many bytes may still be held."""


@dataclass
class Held:
    """All that was sent has been checked, and only these are still needed."""

    spans: set[Span]
    launches: int
    unwanted: list[int]
    """The kernels of which no more launches need be recorded."""


class Count(NamedTuple):
    launches: int
    too_large: int


@dataclass
class Settle:
    """The worker waits, with its kernels still loaded, and answers each `Replay` until it is sent None."""

    launch_counts: dict[int, Count]
    final: bool
    """Whether the program or its stretch has ended. If not, it is about to call `qd.init` again."""


@dataclass
class Replay:
    launch: Launching
    option: str
    """A keyword argument of `qd.init`, as source."""
    unoptimised: tuple[str, ...] = ()
    """On the virtual GPU, the entries whose modules get other PTX, made of their LLVM IR with no optimisation."""


@dataclass
class Time:
    """Asks for a launch to be repeated on the GPU. The answer is its seconds there, or None."""

    launch: Launching


@dataclass
class Started:
    """A `qd.init` has finished."""

    ran_on: str
    lacks: str | None = None
    """What the program asked to run on, if Quadrants does not find that."""
    lacks_cuda: bool = False
    """Whether that includes CUDA."""
    sm: int | None = None
    """The compute capability of the GPU that it runs on."""
    obstacle: str | None = None
    """Why there is no virtual GPU."""
