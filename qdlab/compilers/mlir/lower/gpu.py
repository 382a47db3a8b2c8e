"""`gpu`, on the CPU. Blocks and threads are parallel loops; threads that wait for each other take turns."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from qdlab.compilers.mlir import kernels
from qdlab.compilers.mlir.arena import LANES, MOST_LANES, Handover, Owner, Word
from qdlab.compilers.mlir.bindings import Operation, Region, Value, ir
from qdlab.compilers.mlir.lower import functions, memrefs
from qdlab.compilers.mlir.lower.code import Lane, Lanes
from qdlab.compilers.mlir.lower.reading import attribute, integers, keyword, read_type, symbol, type_of
from qdlab.compilers.mlir.lower.scalars import combine
from qdlab.compilers.mlir.lower.translator import Results, Table, Translator, body_of, flat, segments, split
from qdlab.compilers.mlir.lower.views import View, sizes_of
from qdlab.compilers.mlir.types import Type, Unsupported

MEANINGS: Final = Table()
_REGISTERS: Final = ("gpu.block_id", "gpu.thread_id", "gpu.grid_dim", "gpu.block_dim")
_COLLECTIVES: Final = (
    "gpu.barrier",
    "gpu.all_reduce",
    "gpu.subgroup_reduce",
    "gpu.shuffle",
    "nvvm.barrier",
    "nvvm.barrier0",
    "nvvm.shfl.sync",
)
_WARP: Final = 32
_FRAME_SIZE: Final = "FRAME_SIZE"
_DONE: Final = -2
"""A thread's state is where it goes on: 0 at first, even at a barrier of the block, and odd at one of its warp."""


@dataclass
class Threads:
    frame: Lane
    number: Lane
    count: Lane
    mailboxes: Lane
    """16 bytes for each thread, through which collective operations exchange values."""
    next_thread: str
    resumptions: dict[int, str] = field(default_factory=dict[int, str])


def _register(t: Translator, number: int) -> Lane:
    """Kept in memory, since a called function may ask for them."""
    return t.runtime("i64", "base") + 8 * (Word.GRID + number)


def _set_position(t: Translator, first: int, linear: Lane, sizes: Lanes) -> None:
    for axis, size in enumerate(sizes):
        t.code.store(linear.op("urem", size), _register(t, first + axis))
        linear = linear.op("udiv", size)


def _waits(region: Region) -> bool:
    names: set[str] = set()

    def note(op: Operation) -> object:
        names.add(op.name)
        return ir.WalkResult.ADVANCE

    region.owner.operation.walk(note)
    return not names.isdisjoint(_COLLECTIVES)


def is_shared(op: Operation) -> bool:
    return op.name == "llvm.mlir.global" and integers(attribute(op, "addr_space")) == [3]


def _shape(t: Translator, groups: list[list[Value]]) -> tuple[Lanes, Lane | None]:
    """The sizes of a launch's grid and blocks, and of its dynamic shared memory."""
    if groups[7]:
        raise Unsupported("a launch in clusters")
    # What an empty loop is mapped to may have a negative size, and launches nothing.
    sizes = [t[group[0]][0].resized("i64").most(0) for group in groups[1:7]]
    return sizes, t[groups[10][0]][0].resized("i64") if groups[10] else None


def _launch(
    t: Translator, kernel: Operation, groups: list[list[Value]], leading: Callable[[], list[Lanes]], count: int
) -> None:
    """`leading` gives the first `count` arguments of the kernel's body. The rest are shared, then private, memory."""
    code, region = t.code, kernel.regions[0]
    sizes, extra = _shape(t, groups)
    for at, size in enumerate(sizes):
        code.store(size, _register(t, 6 + at))
    buffers = list(region.blocks[0].arguments)[count:]
    cut = sum(integers(attribute(kernel, "workgroup_attributions")))

    def allocated(values: list[Value]) -> list[Lanes]:
        return [View.new(t, type_of(value), sizes_of(t, type_of(value), ())).lanes for value in values]

    with t.loop(sizes[0] * sizes[1] * sizes[2], parallel=True) as block:
        _set_position(t, 0, block, sizes[:3])
        shared = allocated(buffers[:cut])
        for at, word in enumerate((t.allocate(extra), extra) if extra else (code.constant(0),) * 2):
            code.store(word, _register(t, 12 + at))
        for variable in filter(is_shared, body_of(kernel.parent).operations) if kernel.name == "llvm.func" else ():
            size = read_type(attribute(variable, "global_type").value).size
            address = t.allocate(size) if size else code.load("i64", _register(t, 12))
            code.do(f"store {address}, ptr {t.of_the_block(variable.operation)}")

        def body() -> None:
            t.evaluate(region, [*leading(), *shared, *allocated(buffers[cut:])])

        if _waits(region):
            _take_turns(t, sizes[3:], body)
        else:
            with t.loop(sizes[3] * sizes[4] * sizes[5], parallel=True) as thread:
                _set_position(t, 3, thread, sizes[3:])
                body()


def _take_turns(t: Translator, sizes: Lanes, body: Callable[[], None]) -> None:
    """Run each thread up to its next wait, round after round. Warps that wait go on before a barrier opens."""
    code, count, frame_size = t.code, sizes[0] * sizes[1] * sizes[2], Lane(t.code, "i64", _FRAME_SIZE)
    frames = t.allocate(count * frame_size)
    mailboxes, again, next_thread = t.allocate(count * 16), code.label(), code.label()
    warps_only = code.variables([~t.true])
    code.start(again)
    (only,), left = warps_only.get(), code.variables([~t.true, ~t.true])
    with t.loop(count, parallel=True) as number:
        _set_position(t, 3, number, sizes)
        frame = frames + number * frame_size
        state = code.load("i64", frame)
        code.jump_if(state.equals(_DONE) | (only & ~state.resized("i1")), next_thread)
        t.threads = threads = Threads(frame, number, count, mailboxes, next_thread)
        with code.in_frame(frame, _FRAME_SIZE):
            dispatch, start = code.label(), code.label()
            code.jump(dispatch)
            code.start(start)
            body()
            code.store(code.constant(_DONE), frame)
            code.jump(next_thread)
            code.start(dispatch)
            cases = " ".join(f"i64 {at}, label %{label}" for at, label in threads.resumptions.items())
            code.leave(f"switch {state}, label %{start} [{cases}]")
        t.threads = None
        code.start(next_thread)
        state, (unfinished, in_warp) = code.load("i64", frame), left.get()
        left.set([unfinished | ~state.equals(_DONE), in_warp | state.resized("i1")])
    unfinished, in_warp = left.get()
    warps_only.set([in_warp])
    code.jump_if(unfinished, again)


def threads_of(t: Translator) -> Threads:
    if t.threads is None:
        raise Unsupported(f"`{t.op.name}` outside the body of a kernel")
    return t.threads


def wait(t: Translator, *, warp: bool) -> None:
    threads = threads_of(t)
    state = 2 * (len(threads.resumptions) + 1) + warp
    threads.resumptions[state] = t.code.label()
    t.code.store(t.code.constant(state), threads.frame)
    t.code.jump(threads.next_thread)
    t.code.start(threads.resumptions[state])


def exchange(t: Translator, value: Value, gather: Callable[[Callable[[Lane], Lane]], Lane], *, warp: bool) -> Lane:
    """Every thread posts its value; `gather` makes a result from those of any threads."""
    threads = threads_of(t)
    if type_of(value).family != "scalar":
        raise Unsupported(f"`{t.op.name}` on a vector")
    (lane,) = t[value]
    t.code.store(lane, threads.mailboxes + threads.number * 16)
    wait(t, warp=warp)
    result = gather(lambda other: t.code.load(lane.kind, threads.mailboxes + other * 16))
    wait(t, warp=warp)
    return result


@MEANINGS("gpu.barrier")
def barrier(t: Translator, op: Operation) -> Results:
    if len(op.operands):
        raise Unsupported("a named `gpu.barrier`")
    wait(t, warp=False)


@MEANINGS("gpu.all_reduce", "gpu.subgroup_reduce")
def reduce(t: Translator, op: Operation) -> Results:
    threads, warp, kind = threads_of(t), op.name == "gpu.subgroup_reduce", attribute(op, "op")
    if max(integers(attribute(op, "cluster_stride")), default=1) != 1:
        raise Unsupported("a strided `gpu.subgroup_reduce`")
    width = max(integers(attribute(op, "cluster_size")), default=_WARP)

    def gather(posted: Callable[[Lane], Lane]) -> Lane:
        first = threads.number & -width if warp else t.code.constant(0)
        total = t.code.variables([posted(first)])
        with t.code.repeat(((threads.count - first).least(width) if warp else threads.count) - 1) as turn:
            pair = [*total.get(), posted(first + turn + 1)]
            total.set([combine(t, keyword(kind), *pair)] if kind else t.evaluate(op.regions[0], [[a] for a in pair])[0])
        return total.get()[0]

    return [[exchange(t, op.operands[0], gather, warp=warp)]]


@MEANINGS("gpu.shuffle")
def shuffle(t: Translator, op: Operation) -> Results:
    threads, (value, *rest) = threads_of(t), op.operands
    (offset, width), own = (lane.resized("i64") for lane in t.scalars(rest)), threads.number & (_WARP - 1)
    other = {"xor": own.op("xor", offset), "up": own - offset, "down": own + offset, "idx": offset}
    lane = other[keyword(attribute(op, "mode"))]
    source = threads.number - own + lane
    valid = lane.below(width.least(_WARP)) & source.below(threads.count)
    return [[exchange(t, value, lambda posted: posted(valid.choose(source, threads.number)), warp=True)], [valid]]


@MEANINGS("gpu.dynamic_shared_memory")
def dynamic_shared_memory(t: Translator, op: Operation) -> Results:
    address, size = (t.code.load("i64", _register(t, number)) for number in (12, 13))
    return [View.at(t, type_of(op.result).element, address, [size]).lanes]


@MEANINGS("gpu.launch")
def launch(t: Translator, op: Operation) -> Results:
    def registers() -> list[Lanes]:
        return [[t.code.load("i64", _register(t, number))] for number in range(12)]

    _launch(t, op, segments(op), registers, 12)


@MEANINGS("gpu.launch_func")
def launch_func(t: Translator, op: Operation) -> Results:
    groups, path = segments(op), symbol(attribute(op, "kernel"))
    if t.lookup(path[:1]).name != "gpu.module" or (kernel := t.lookup(path)).name not in ("gpu.func", "llvm.func"):
        raise Unsupported("a kernel that is already a binary")
    given = [t[value] for value in groups[11]]
    if kernel.name == "llvm.func":
        given = _as_parameters(groups[11], given, functions.parameter_types(kernel))
    if t.hands_over:
        _hand_over(t, kernel, groups, flat(given))
    else:
        _launch(t, kernel, groups, lambda: given, len(given))


def _as_parameters(values: list[Value], given: list[Lanes], types: list[Type]) -> list[Lanes]:
    """A lowered kernel takes a memref as the fields of its descriptor, or else as a bare pointer."""
    kinds, lanes = [kind for each in types for kind in each.lanes], flat(given)
    if len(lanes) != len(kinds):
        lanes = flat(own[1:2] if type_of(value).is_buffer else own for value, own in zip(values, given, strict=True))
    pairs = list(zip(lanes, kinds, strict=False))
    if len(lanes) != len(kinds) or any(
        lane.kind != kind and (lane.kind, kind) != ("i64", "i32") for lane, kind in pairs
    ):
        raise Unsupported("a launch whose arguments are not its kernel's parameters")
    return split([lane if lane.kind == kind else lane.resized(kind) for lane, kind in pairs], types)


def _hand_over(t: Translator, kernel: Operation, groups: list[list[Value]], lanes: Lanes) -> None:
    variables = (op for op in body_of(kernel.parent).operations if op.name == "llvm.mlir.global")
    if any(not is_shared(op) and attribute(op, "constant") is None for op in variables):
        raise Unsupported("a variable of the device's own")
    if kernel.name != "llvm.func" or any(lane.bits > 64 for lane in lanes) or len(lanes) > MOST_LANES - 7:
        raise Unsupported("a launch of this kernel")
    sizes, extra = _shape(t, groups)
    for at, lane in enumerate([*sizes, extra or t.code.constant(0), *lanes]):
        t.code.store(lane.as_bits().resized("i64", signed=False), t.runtime("i64", "base") + LANES + 8 * at)
    name = kernels.unique_names(kernels.holders(t.module))[kernel]
    site = t.site("launch", name)
    t.handovers[site] = Handover(name, functions.parameter_types(kernel), t.site("number", "char"))
    t.runtime("void", "hand_over", site)


def read(t: Translator, name: str, axis: int) -> Lane:
    return t.code.load("i64", _register(t, 3 * _REGISTERS.index(name) + axis))


@MEANINGS(*_REGISTERS, "gpu.global_id")
def position(t: Translator, op: Operation) -> Results:
    along = functools.partial(read, t, axis="xyz".index(keyword(attribute(op, "dimension"))))
    if op.name == "gpu.global_id":
        return [[along("gpu.block_id") * along("gpu.block_dim") + along("gpu.thread_id")]]
    return [[along(op.name)]]


@MEANINGS("gpu.lane_id", "gpu.subgroup_id", "gpu.subgroup_size", "gpu.num_subgroups")
def place_in_warp(t: Translator, op: Operation) -> Results:
    return [[in_warp(t, op.name)]]


def in_warp(t: Translator, question: str) -> Lane:
    (x, y, z), (width, height, depth) = ([read(t, name, axis) for axis in range(3)] for name in _REGISTERS[1::2])
    number = (z * height + y) * width + x
    answers = {
        "gpu.lane_id": number & (_WARP - 1),
        "gpu.subgroup_id": number.op("udiv", _WARP),
        "gpu.subgroup_size": number.like(_WARP),
        "gpu.num_subgroups": (width * height * depth + (_WARP - 1)).op("udiv", _WARP),
    }
    return answers[question]


@MEANINGS("gpu.alloc")
def allocate(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.results[0])
    return [View.new(t, shaped, sizes_of(t, shaped, segments(op)[1]), Owner.HEAP).lanes, []][: len(op.results)]


@MEANINGS("gpu.dealloc")
def free(t: Translator, op: Operation) -> Results:
    t.runtime("void", "release", t.site("access"), t[list(op.operands)[-1]][0])


@MEANINGS("gpu.memcpy")
def copy(t: Translator, op: Operation) -> Results:
    *_, target, source = op.operands
    View.of(t, target).copy_from(View.of(t, source))


@MEANINGS("gpu.memset")
def fill(t: Translator, op: Operation) -> Results:
    *_, target, value = op.operands
    View.of(t, target).fill(t[value])


MEANINGS("gpu.wait", "gpu.host_register", "gpu.host_unregister", "gpu.set_default_device")(memrefs.no_effect)
