"""`gpu`, on the CPU. A launch's body becomes a function, which the machine's scheduler runs on each thread."""

from collections.abc import Callable
from typing import Final

from qdlab.languages.mlir import kernels
from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import functions, memrefs
from qdlab.languages.mlir.lower.reading import attribute, integers, keyword, symbol, type_of
from qdlab.languages.mlir.lower.scalars import combine
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, body_of, flat, segments, split
from qdlab.languages.mlir.lower.views import View, sizes_of
from qdlab.languages.mlir.messages import Handover
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.run.cpu import control, objects, scheduler, threads
from qdlab.run.cpu.builder import Builder, Int, Lane, Lanes
from qdlab.run.cpu.layout import MOST_WORDS, WARP, Kind

MEANINGS: Final = Table()
_REGISTERS: Final = {"gpu.block_id": "ctaid", "gpu.thread_id": "tid", "gpu.grid_dim": "nctaid", "gpu.block_dim": "ntid"}
"""In the order of a `gpu.launch`'s arguments."""
_SHAPE_WORDS: Final = 7


def is_shared(op: Operation) -> bool:
    return op.name == "llvm.mlir.global" and integers(attribute(op, "addr_space")) == [3]


def dynamic_shared(t: Translator) -> Lanes:
    """Its pointer and its size, in the current launch."""
    return [t.code.emit("i64", f"load i64, ptr {t.variable(('dynamic shared', at))}") for at in range(2)]


def _shape(t: Translator, groups: list[list[Value]]) -> tuple[Lanes, Lane]:
    """The sizes of a launch's grid and blocks, and of its dynamic shared memory."""
    if groups[7]:
        raise Unsupported("a launch in clusters")
    # What an empty loop is mapped to may have a negative size, and launches nothing.
    sizes = [t[group[0]][0].resized("i64").smax(0) for group in groups[1:7]]
    return sizes, t[groups[10][0]][0].resized("i64") if groups[10] else t.code.constant(0)


def _launch(
    t: Translator, kernel: Operation, groups: list[list[Value]], leading: Callable[[], list[Lanes]], count: int
) -> None:
    """`leading` gives the first `count` arguments of the kernel's body. The rest are shared, then private, memory."""
    sizes, extra = _shape(t, groups)
    buffers = list(body_of(kernel).arguments)[count:]
    shared_count = sum(integers(attribute(kernel, "workgroup_attributions")))
    host, t.code = t.code, Builder(f"thread{len(t.definitions)}", (), t.declarations)
    with t.frame():
        shared = [_shared_buffer(t, value) for value in buffers[:shared_count]]
        private = [_buffer(t, value, Kind.STACK).lanes for value in buffers[shared_count:]]
        t.evaluate(kernel.regions[0], [*leading(), *shared, *private])
    t.definitions.append(t.code.text())
    thread, t.code = t.code, host
    for at, word in enumerate((t.allocate(extra, Kind.SHARED), extra)):
        host.do(f"store {word}, ptr {t.variable(('dynamic shared', at))}")
    scheduler.launch(host, t.site(), host.address_of(f"@{thread.name}"), *sizes)
    objects.free_shared(host)


def _buffer(t: Translator, value: Value, kind: Kind) -> View:
    return View.new(t, type_of(value), sizes_of(t, type_of(value), ()), kind)


def _shared_buffer(t: Translator, value: Value) -> Lanes:
    shaped = type_of(value)
    pointer = t.lasting(value, lambda: _buffer(t, value, Kind.SHARED).aligned)
    return View.typed(t, shaped, View.at(t, shaped.element, pointer, sizes_of(t, shaped, ())).lanes).lanes


def posted(t: Translator, value: Value) -> Lane:
    """What a thread hands to the others."""
    if type_of(value).family != "scalar" or t[value][0].bits > 64:
        raise Unsupported(f"`{t.op.name}` on a `{type_of(value).text}`")
    return t[value][0]


def wait_for_block(t: Translator, word: Int = 0) -> None:
    threads.barrier(t.code, t.site(), t.site(), word)


@MEANINGS("gpu.barrier")
def barrier(t: Translator, op: Operation) -> Results:
    if len(op.operands):
        raise Unsupported("a named `gpu.barrier`")
    wait_for_block(t)


@MEANINGS("gpu.all_reduce")
def reduce_block(t: Translator, op: Operation) -> Results:
    own, kind = posted(t, op.operands[0]), attribute(op, "op")
    wait_for_block(t, own.word())
    total = t.code.variable(threads.from_thread(t.code, 0).from_bits(own.kind))
    with t.code.repeat(_block_size(t) - 1) as turn:
        pair = [total.get(), threads.from_thread(t.code, turn + 1).from_bits(own.kind)]
        if kind is None:
            total.set(t.evaluate(op.regions[0], [[lane] for lane in pair])[0][0])
        else:
            total.set(combine(t, keyword(kind), *pair))
    return [[total.get()]]


@MEANINGS("gpu.subgroup_reduce")
def reduce_warp(t: Translator, op: Operation) -> Results:
    if max(integers(attribute(op, "cluster_stride")), default=1) != 1:
        raise Unsupported("a strided `gpu.subgroup_reduce`")
    own, width = posted(t, op.operands[0]), max(integers(attribute(op, "cluster_size")), default=WARP)
    present = threads.meet(t.code, t.site(), threads.converged(t.site()), own.word())
    first = in_warp(t, "gpu.lane_id") & -width
    total, is_first = t.code.variable(own), t.code.variable(t.true)
    with t.code.repeat(width) as turn, t.code.when((present >> (first + turn)).resized("i1")):
        other = threads.from_lane(t.code, first + turn).from_bits(own.kind)
        total.set(is_first.get().select(other, combine(t, keyword(attribute(op, "op")), total.get(), other)))
        is_first.set(t.false)
    return [[total.get()]]


def shuffle_site(t: Translator) -> int:
    return t.site("filler", threads.ABSENT_LANE)


@MEANINGS("gpu.shuffle")
def shuffle(t: Translator, op: Operation) -> Results:
    value, own = posted(t, op.operands[0]), in_warp(t, "gpu.lane_id")
    offset, width = (lane.resized("i64") for lane in t.scalars(op.operands[1:]))
    sources = {"xor": own ^ offset, "up": own - offset, "down": own + offset, "idx": offset}
    source = sources[keyword(attribute(op, "mode"))]
    valid, site = source.ult(width.smin(WARP)), shuffle_site(t)
    bits = threads.shuffle(t.code, site, threads.converged(site), value.word(), valid.select(source, -1))
    return [[bits.from_bits(value.kind)], [valid]]


@MEANINGS("gpu.dynamic_shared_memory")
def dynamic_shared_memory(t: Translator, op: Operation) -> Results:
    pointer, size = dynamic_shared(t)
    return [View.at(t, type_of(op.result).element, pointer, [size]).lanes]


@MEANINGS("gpu.launch")
def launch(t: Translator, op: Operation) -> Results:
    def registers() -> list[Lanes]:
        return [[read(t, name, axis)] for name in _REGISTERS.values() for axis in "xyz"]

    _launch(t, op, segments(op), registers, 3 * len(_REGISTERS))


@MEANINGS("gpu.launch_func")
def launch_func(t: Translator, op: Operation) -> Results:
    groups, path = segments(op), symbol(attribute(op, "kernel"))
    if t.lookup(path[:1]).name != "gpu.module" or (kernel := t.lookup(path)).name not in ("gpu.func", "llvm.func"):
        raise Unsupported("a kernel that is already a binary")
    given = [t[value] for value in groups[11]]
    if kernel.name == "llvm.func":
        given = _as_parameters(groups[11], given, functions.parameter_types(kernel))
    if t.mode.hands_over:
        _hand_over(t, kernel, groups, flat(given))
    else:
        _launch(t, kernel, groups, lambda: list(map(t.captured, given)), len(given))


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
    if kernel.name != "llvm.func" or any(lane.bits > 64 for lane in lanes) or len(lanes) > MOST_WORDS - _SHAPE_WORDS:
        raise Unsupported("a launch of this kernel")
    sizes, extra = _shape(t, groups)
    words = control.words(t.code)
    for at, lane in enumerate([*sizes, extra, *lanes]):
        t.code.store(lane.word(), words + 8 * at)
    t.device_names = t.device_names or kernels.unique_names(kernels.holders(t.module))
    t.handovers[t.site()] = Handover(t.device_names[kernel], functions.parameter_types(kernel))
    control.pause(t.code, t.site())


def read(t: Translator, register: str, axis: str) -> Lane:
    return threads.register(t.code, threads.register_number(register, axis))


def _block_size(t: Translator) -> Lane:
    return read(t, "ntid", "x") * read(t, "ntid", "y") * read(t, "ntid", "z")


@MEANINGS(*_REGISTERS, "gpu.global_id")
def position(t: Translator, op: Operation) -> Results:
    axis = keyword(attribute(op, "dimension"))
    if op.name == "gpu.global_id":
        return [[read(t, "ctaid", axis) * read(t, "ntid", axis) + read(t, "tid", axis)]]
    return [[read(t, _REGISTERS[op.name], axis)]]


@MEANINGS("gpu.lane_id", "gpu.subgroup_id", "gpu.subgroup_size", "gpu.num_subgroups")
def place_in_warp(t: Translator, op: Operation) -> Results:
    return [[in_warp(t, op.name)]]


def in_warp(t: Translator, question: str) -> Lane:
    match question:
        case "gpu.lane_id":
            return threads.thread_number(t.code) & (WARP - 1)
        case "gpu.subgroup_id":
            return threads.thread_number(t.code).op("udiv", WARP)
        case "gpu.subgroup_size":
            return t.code.constant(WARP)
        case _:
            return (_block_size(t) + (WARP - 1)).op("udiv", WARP)


@MEANINGS("gpu.alloc")
def allocate(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.results[0])
    return [View.new(t, shaped, sizes_of(t, shaped, segments(op)[1]), Kind.HEAP).lanes, []][: len(op.results)]


@MEANINGS("gpu.dealloc")
def free(t: Translator, op: Operation) -> Results:
    t.free(t[list(op.operands)[-1]][0])


@MEANINGS("gpu.memcpy")
def copy(t: Translator, op: Operation) -> Results:
    *_, target, source = op.operands
    View.of(t, target).copy_from(View.of(t, source))


@MEANINGS("gpu.memset")
def fill(t: Translator, op: Operation) -> Results:
    *_, target, value = op.operands
    View.of(t, target).fill(t[value])


MEANINGS("gpu.wait", "gpu.host_register", "gpu.host_unregister", "gpu.set_default_device")(memrefs.no_effect)
