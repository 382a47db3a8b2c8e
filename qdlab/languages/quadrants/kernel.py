"""What is known of a kernel besides its IR."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Node(NamedTuple):
    """A level of a field's layout (an SNode)."""

    id: int
    kind: str
    parent: int
    tree: int
    offset: int
    """In bytes, within a cell of the parent."""
    cell_size: int
    extents: tuple[tuple[int, int], ...]
    """For each axis in use down to here, its number and its size counted from the root."""
    dtype: str
    origin: tuple[int, ...]
    """The user's index of the first element."""
    chunk: int
    """For a `dynamic` node, how many cells it allocates at a time."""


class FieldName(NamedTuple):
    name: str
    places: tuple[int, ...]
    element_shape: tuple[int, ...]
    axes: tuple[int, ...]
    """For each axis as stored, the user's axis (`order=`). Empty if they are the same."""


class Parameter(NamedTuple):
    name: str
    type: str
    clamped: bool = False
    """Whether the array has `boundary="clamp"`, which the IR does not print."""
    is_builder: bool = False
    """Whether it is a sparse matrix builder. It is recorded as an array of bytes, and `type` is that of its values."""


class Callee(NamedTuple):
    """A `qd.real_func`."""

    parameters: list[tuple[str, int]]
    """The type of each, and for an array how many values a call passes for it."""
    text: str
    """Its optimised IR."""


class Checkpoint(NamedTuple):
    loops: tuple[int, ...]
    """Which of the kernel's outermost loops, counted in order, are in it."""
    flag: int
    """The argument that it yields on, or -1."""


class Grid(NamedTuple):
    """How a parallel loop is launched on a GPU, unless it says otherwise."""

    most_blocks: int
    threads: int


@dataclass
class Compiling:
    kernel: int
    name: str
    folder: str
    release: tuple[int, ...]
    autodiff: str
    options: dict[str, str]
    parameters: dict[int, Parameter]
    nodes: dict[int, Node]
    fields: list[FieldName]
    loops: list[tuple[int, int]]
    """For each `graph.do_while` level, its condition argument and its parent level."""
    level_marks: list[tuple[int, int]]
    """After so many front-end statements, the level becomes this."""
    outer_level: int
    """The level of unmarked statements: 0 in the releases that repeat the whole kernel, and otherwise -1."""
    serial_loops: list[int]
    """Which of the front end's `for` statements, counted in order, are serialized."""
    threads_chosen: bool
    """Whether the program set `cpu_max_num_threads`, which is otherwise the machine's number of cores."""
    never_activated: list[int]
    """The nodes under `qd.no_activate`."""
    stops_gradients: bool
    unrecordable: str | None
    invented: bool
    callees: dict[str, Callee] = field(default_factory=dict[str, Callee])
    checkpoints: Sequence[Checkpoint] = ()
    grid: Grid = Grid(0, 0)  # noqa: RUF009

    @property
    def is_dense(self) -> bool:
        """Whether none of its fields is sparse or packed."""
        return all(node.kind in ("root", "dense", "place") for node in self.nodes.values())
