"""The one data model. A compiler makes a Trace, the checks add a verdict, and the views draw it."""

from collections import Counter
from collections.abc import Iterable
from typing import Final, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from qdlab.errors import QdlabError
from qdlab.ir.diff import Change
from qdlab.ir.model import Listing, Location, Op, ops_of
from qdlab.plan import Plan

Stage = Literal["frontend", "simplify", "offload", "lowering", "validation"]
Verdict = Literal["miscompiled", "backend", "user-error", "rejected", "imprecise", "undecided", "agrees", "unchecked"]
Check = Literal["not-run", "same", "differs", "undefined", "cannot-run"]
"""How a step's results compare with the first executable step's. A step with an empty diff has its parent's."""

WORST_FIRST: Final[tuple[Verdict, ...]] = (
    "miscompiled",
    "backend",
    "user-error",
    "rejected",
    "imprecise",
    "undecided",
    "agrees",
    "unchecked",
)

EDIT: Final = "edit"
"""The name of an edited step, in place of a pass."""

Number = bool | int | float


class Blob:
    """Bytes that a trace file stores once, however many arrays hold them."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data: Final = data


class Array(Struct, frozen=True):
    """A recorded array, or a scalar if it has no axes."""

    dtype: str
    shape: tuple[int, ...]
    blob: Blob
    """The elements in C order, little-endian."""
    every: tuple[int, ...] = ()
    """In a preview, the stride along each axis at which elements were kept. Empty if all were."""

    @classmethod
    def of(cls, values: NDArray[np.generic]) -> "Array":
        return cls(values.dtype.name, values.shape, Blob(values.tobytes()))

    @property
    def kept_shape(self) -> tuple[int, ...]:
        every = self.every or (1,) * len(self.shape)
        return tuple(-(-size // stride) for size, stride in zip(self.shape, every, strict=True))

    def numpy(self) -> NDArray[np.generic]:
        """The kept elements, read-only."""
        return np.frombuffer(self.blob.data, self.dtype).reshape(self.kept_shape)


class Value(Struct):
    """An argument, a field or the return value of one launch."""

    name: str
    before: Array | None
    """None for a return value."""
    after: Array | None
    """From the real run. None if the launch left it as it was, or never ended."""


class Launch(Struct):
    number: int
    """Among the kernel's launches, from 1."""
    seconds: float
    values: list[Value]
    stdout: str = ""
    """What the kernel printed in this launch."""
    setup: str = ""
    """What it takes besides `values` to run it again, in JSON that only its compiler's driver reads."""
    memory: tuple[Array, ...] = ()
    """The bytes that it began with, where `values` do not give them, as for a sparse field."""


def subscript(index: tuple[int, ...]) -> str:
    """An index as it follows a name: `[3, 1]`, or nothing for a scalar."""
    return f"[{', '.join(map(str, index))}]" if index else ""


class Mismatch(Struct):
    """The first element that a faulty step, or the real run, gets wrong."""

    launch: int
    name: str
    index: tuple[int, ...]
    expected: str
    actual: str
    differing: int
    """How many elements of that array differ."""
    expected_array: Array | None = None
    actual_array: Array | None = None

    @property
    def subscript(self) -> str:
        return subscript(self.index)


class Turn(Struct, frozen=True):
    """One of the times that a run goes through a loop's body, a function or a kernel."""

    loop: int
    """The identity of the line that opens it. For a host loop, -1 less its index in `Kernel.loops`."""
    kind: Literal["loop", "call", "launch", "thread"]
    number: int
    """From 0. A thread's counts through the whole grid."""
    indices: tuple[int, ...] = ()
    """A loop's indices. It is `number` for a thread and a loop with no index, and nothing for a call or a launch."""
    count: int = 0
    """In a snapshot, how many turns there are to choose from. If `number` is not below it, the body did not run."""


def iteration_of(turns: Iterable[Turn]) -> tuple[int, ...]:
    return tuple(index for turn in turns for index in turn.indices)


class Held(Struct, frozen=True):
    """The values of a line that ran. Pointers and buffers have none."""

    op: int
    gives: tuple[Array, ...] = ()
    """Its results, or a loop's indices and what it carries into this turn."""
    takes: tuple[Array, ...] = ()
    """The operands of what stores, branches, loops, prints or returns."""


class Snapshot(Struct):
    """What the lines of a step held in one launch, with each loop at one of its turns."""

    step: int
    launch: int
    turns: list[Turn]
    """Of every loop that was reached, in the order of the text."""
    held: list[Held]
    """In the order in which they ran."""
    idle: tuple[int, ...] = ()
    """The lines that did not run. One that is in neither list, such as a brace, is not code."""
    fault: str = ""
    """A sentence, if the run stopped at one."""


class Parting(Struct):
    """One execution of an operation, on both sides of a step."""

    iteration: tuple[int, ...]
    """The loop indices and the thread, outermost first."""
    where: Location | None
    ops: tuple[int | None, int | None]
    """Before the step and after it. None on a side where it does not run."""
    before: str | None = None
    after: str | None = None
    """Its values. For a store that does not run, what the element holds instead."""
    snapshots: list[Snapshot] = []
    """There, of the step before and of the step itself. One is missing if it cannot be had."""


class Divergence(Struct):
    """Where the values part across the guilty step, or where a user's error happens."""

    kind: Literal["store", "return", "print", "fault"]
    step: int
    launch: int
    effect: Parting
    """The first store, return or print whose value differs, or else the operation that fails."""
    cause: Parting | None = None
    """The first operation behind it that differs. It has snapshots only if those of `effect` do not show it."""
    element: str = ""
    """What is stored to, as in `y[0, 3]`."""


def partings_of(divergence: Divergence | None) -> list[Parting]:
    return [each for each in (divergence.effect, divergence.cause) if each] if divergence else []


class Changes(Struct, frozen=True):
    """The size of a step's diff, in operations."""

    removed: int = 0
    added: int = 0
    moved: int = 0
    replaced: int = 0

    @classmethod
    def of(cls, changes: Iterable[Change]) -> "Changes":
        return cls(**Counter(change.kind for change in changes))

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.moved or self.replaced)


class Step(Struct):
    """The IR of one kernel after one pass."""

    number: int
    """Its place in `Kernel.steps`."""
    stage: Stage
    phase: str
    name: str
    """The pass, as the compiler's source calls it; several, joined by `+`, if the compiler shows no IR between them."""
    language: str
    parts: tuple[Listing, ...]
    """The text, in pieces. A piece that a pass left alone is shared with the step before."""
    parent: int | None
    """The step that this one was made from. It is the one before, except that LLVM IR is a side branch of its task."""
    changes: Changes
    iteration: int | None = None
    task: int | None = None
    check: Check = "not-run"
    executed: bool = False
    command: str = ""
    """A shell command that makes this step from its parent, where the compiler has one."""
    seconds: float | None = None
    """How long the pass took, where the compiler lets that be measured."""
    live: tuple[int, ...] = ()
    """In PTX and SASS, for each line, how many 32-bit registers are live there; -1 on a line that is no instruction."""
    local: dict[int, Literal["local", "spill"]] = {}
    """By index of the line, the instructions that use a thread's local memory, and those of them that are spills."""

    @property
    def ops(self) -> list[Op]:
        return ops_of(self.parts)

    @property
    def lines(self) -> list[str]:
        return [line for part in self.parts for line in part.lines()]

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    @property
    def place(self) -> str:
        """Where in the pipeline the pass ran, as in `simplify_II, iteration 1`."""
        task = [] if self.task is None else [f"task {self.task}"]
        return ", ".join([self.phase, *task, *([f"iteration {self.iteration}"] if self.iteration else [])])


class Finding(Struct):
    """A warning: something worth knowing that does not decide the verdict."""

    message: str
    step: int | None = None
    ops: tuple[int, ...] = ()


class Omission(Struct, frozen=True):
    """Something that the checks left out."""

    kind: Literal["kernels", "launches", "inputs", "steps", "real-run", "derivative", "other"]
    message: str


class HostLoop(Struct, frozen=True):
    """A loop around whole tasks (`graph.do_while`). `Form.level` is an index into `Kernel.loops`."""

    condition: str
    parent: int


class DeviceFunction(Struct):
    """One `.entry` of a kernel's PTX: what it needs of a GPU, and how it ran there. None is not known."""

    name: str
    target: str = ""
    """What the figures are for, as in `sm_90`."""
    threads: int | None = None
    """In a block, at its first launch."""
    registers: int | None = None
    occupancy: float | None = None
    """The share of a multiprocessor's warps that can be resident, from 0 to 1."""
    shared: int | None = None
    """In bytes, like the four that follow."""
    dynamic_shared: int = 0
    stack: int | None = None
    spill_stores: int | None = None
    spill_loads: int | None = None
    seconds: float | None = None
    """Of its first launch on a GPU, between CUDA events, after warm-up."""


class Kernel(Struct):
    """One instantiation of one kernel, under one `qd.init`."""

    name: str
    label: str
    """The name, made unique within the trace."""
    steps: list[Step]
    options: dict[str, str]
    """The compiler's settings for this kernel."""
    loops: list[HostLoop] = []
    aliases: dict[str, str] = {}
    """The user's name for storage that the IR knows by another (`Form.memory`)."""
    compile_seconds: float = 0.0
    launch_count: int = 0
    launches: list[Launch] = []
    """The launches whose arrays were kept."""
    verdict: Verdict = "unchecked"
    message: str = ""
    guilty: int | None = None
    """The step to blame, if the verdict is `miscompiled` or `imprecise`."""
    evidence: tuple[int, ...] = ()
    """Identities of the operations that matter: in the guilty diff, or at a user's error."""
    locations: tuple[Location, ...] = ()
    mismatch: Mismatch | None = None
    workaround: str | None = None
    """A `qd.init` option under which a real run gave the right results."""
    findings: list[Finding] = []
    opens_at: int | None = None
    """The step to show first where none is guilty: in a comparison, the first at which the IR parts."""
    functions: list[DeviceFunction] = []
    plans: dict[str, Plan] = {}
    """For `qdlab.kernel`, by the name of the function to call."""
    omissions: list[Omission] = []
    """What a verdict of `agrees` does not cover. Its message ends with these."""
    edited: int | None = None
    """The step whose text is the user's and not the compiler's. Its name is `EDIT`."""
    divergence: Divergence | None = None
    setup: str = ""
    """What it takes besides the steps to run them again, in JSON that only its compiler's driver reads."""

    @property
    def complete(self) -> bool:
        return self.verdict not in ("undecided", "unchecked") and not self.omissions

    @property
    def snapshots(self) -> list[Snapshot]:
        """Those that the trace keeps."""
        return [snapshot for parting in partings_of(self.divergence) for snapshot in parting.snapshots]

    def function(self, name: str) -> DeviceFunction:
        """Added if it is not there yet."""
        if all(each.name != name for each in self.functions):
            self.functions.append(DeviceFunction(name))
        return next(each for each in self.functions if each.name == name)


class Failure(Struct):
    """Why the program did not run to its end."""

    kind: Literal["compile-error", "compiler-crash", "exception", "crash", "timeout", "interrupt", "no-launch"]
    message: str
    where: Location | None = None
    details: str = ""
    """The traceback through the user's own code, or the compiler's last words."""


class Side(Struct):
    """One of the two runs of a comparison."""

    label: str
    verdict: Verdict
    guilty: str | None
    """The name of the pass to blame."""
    message: str
    kernels: dict[str, Verdict] = {}
    """By label."""
    is_partial: bool = False


class Row(NamedTuple):
    """One thing that both runs of a comparison gave."""

    name: str
    first: str
    second: str
    same: bool


class Trace(Struct, weakref=True):
    compiler: str
    version: str
    main: str
    """The key of the explored program in `sources`."""
    sources: dict[str, str]
    """The text of each file that a `Location` names. No key is an absolute path."""
    kernels: list[Kernel]
    ran_on: str
    stdout: str = ""
    stderr: str = ""
    notes: list[str] = []
    failure: Failure | None = None
    verdict: Verdict = "unchecked"
    message: str = ""
    seconds: dict[str, float] = {}
    is_comparison: bool = False
    """Whether it pairs the steps of two runs. It then has no verdict of its own."""
    caveat: str = ""
    """A sentence that ends every verdict's message, such as that the compiler's release is untested."""
    sides: list[Side] = []
    outcomes: list[Row] = []
    """With `sides`, only in a comparison. There, a `Mismatch` has the first side's value as `expected`."""
    omissions: list[Omission] = []
    """Launches that belong to none of `kernels`, and were not checked at all."""
    skipped: tuple[str, ...] = ()
    """The passes that were left out at the user's wish."""
    tests_failed: bool = False
    """Whether the program is a test runner that ran to its end, and says that a test failed."""

    @property
    def is_edited(self) -> bool:
        return any(kernel.edited is not None for kernel in self.kernels)

    @property
    def complete(self) -> bool:
        """Whether there is a verdict, and nothing was left out on the way to it."""
        is_judged = self.verdict not in ("undecided", "unchecked") and not self.omissions
        return is_judged and all(kernel.complete for kernel in self.kernels)

    def kernel(self, name: str | None = None) -> Kernel:
        """The first kernel with that name or label; with no name, the first of all."""
        for kernel in self.kernels:
            if name in (None, kernel.name, kernel.label):
                return kernel
        known = ", ".join(kernel.label for kernel in self.kernels)
        raise QdlabError(f"The trace has no kernel called {name!r}; it has {known}." if known else _NO_KERNELS)

    @property
    def worst(self) -> Kernel | None:
        """The first kernel with the worst verdict."""
        return min(self.kernels, key=lambda kernel: WORST_FIRST.index(kernel.verdict), default=None)

    @property
    def guilty(self) -> Step | None:
        """The step to blame, which belongs to the kernel `worst`."""
        kernel = self.worst
        if kernel is None or kernel.guilty is None or kernel.verdict != self.verdict:
            return None
        return kernel.steps[kernel.guilty]

    def __repr__(self) -> str:
        steps = sum(len(kernel.steps) for kernel in self.kernels)
        return f"<Trace of {self.main}: {spoken(self)}, {len(self.kernels)} kernel(s), {steps} steps>"


def spoken(judged: Trace | Kernel | Side) -> str:
    """The verdict as every view gives it."""
    is_partial = judged.is_partial if isinstance(judged, Side) else not judged.complete
    return "agrees, in part" if judged.verdict == "agrees" and is_partial else judged.verdict


_NO_KERNELS: Final = "The trace has no kernels."
