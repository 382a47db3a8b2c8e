"""Device code after `convert-gpu-to-nvvm`: the `nvvm` dialect, and the functions of libdevice and the driver."""

from typing import Final

from qdlab.compilers.mlir.bindings import Operation, Value
from qdlab.compilers.mlir.lower import externals, functions, gpu, memrefs
from qdlab.compilers.mlir.lower.code import Lane
from qdlab.compilers.mlir.lower.reading import attribute, keyword, read_type, symbol, type_of
from qdlab.compilers.mlir.lower.scalars import SCALARS, combine
from qdlab.compilers.mlir.lower.translator import Results, Table, Translator
from qdlab.compilers.mlir.types import Unsupported

MEANINGS: Final = Table()
_REGISTER: Final = "nvvm.read.ptx.sreg."
_POSITIONS: Final = {"ctaid": "gpu.block_id", "tid": "gpu.thread_id", "nctaid": "gpu.grid_dim", "ntid": "gpu.block_dim"}
_IN_WARP: Final = {"laneid": "gpu.lane_id", "warpsize": "gpu.subgroup_size"}
_LIBDEVICE: Final = {
    **dict.fromkeys(("abs", "llabs"), "absi"),
    **dict.fromkeys(("powi", "powif"), "fpowi"),
    **dict.fromkeys(("isnanf", "isnand"), "isnan"),
    **dict.fromkeys(("isinff", "isinfd"), "isinf"),
    **dict.fromkeys(("finitef", "isfinited"), "isfinite"),
}
"""Where its name is not that of the C library."""


@MEANINGS(*(f"{_REGISTER}{name}.{axis}" for name in _POSITIONS for axis in "xyz"))
def position(t: Translator, op: Operation) -> Results:
    name, axis = op.name.split(".")[-2:]
    return [[gpu.read(t, _POSITIONS[name], "xyz".index(axis)).resized("i32")]]


@MEANINGS(*(_REGISTER + name for name in _IN_WARP))
def place_in_warp(t: Translator, op: Operation) -> Results:
    return [[gpu.in_warp(t, _IN_WARP[op.name.removeprefix(_REGISTER)]).resized("i32")]]


@MEANINGS("nvvm.barrier", "nvvm.barrier0")
def barrier(t: Translator, op: Operation) -> Results:
    if len(op.operands) or len(op.results):
        raise Unsupported(f"an `{op.name}` with operands")
    gpu.wait(t, warp=False)


MEANINGS("nvvm.memory.barrier")(memrefs.no_effect)


@MEANINGS("nvvm.shfl.sync")
def shuffle(t: Translator, op: Operation) -> Results:
    """As the PTX manual defines it. The last operand holds the mask of a segment and the bound within it."""
    threads, kind = gpu.threads_of(t), keyword(attribute(op, "kind"))
    offset, packed = (lane.resized("i64") for lane in t.scalars(op.operands[2:]))
    own, offset, segment = threads.number & 31, offset & 31, packed.op("lshr", 8) & 31
    bound = (own & segment) | (packed & 31 & ~segment)
    lanes = {"up": own - offset, "down": own + offset, "bfly": own.op("xor", offset)}
    lane = lanes.get(kind) or (own & segment) | (offset & ~segment)
    source = threads.number - own + lane
    valid = (lane >= bound if kind == "up" else lane <= bound) & source.below(threads.count)
    value = gpu.exchange(t, op.operands[1], lambda posted: posted(valid.choose(source, threads.number)), warp=True)
    return [[value, valid][: len(type_of(op.result).lanes)]]


@MEANINGS("llvm.call")
def call(t: Translator, op: Operation) -> Results:
    callee = attribute(op, "callee")
    name = "" if callee is None or functions.is_defined(t.lookup(symbol(callee))) else symbol(callee)[-1]
    kinds = [kind for value in op.results for kind in type_of(value).lanes]
    if name == "vprintf":
        _print(t, *op.operands)
        return [[t.code.constant(0, kind)] for kind in kinds]
    if name == "__assertfail":
        return t.require(~t.true, "fails an assertion {at}", kind="assertion")
    if not name.startswith("__nv_"):
        return functions.call(t, op)
    plain, lanes = name.removeprefix("__nv_").removeprefix("fast_"), t.scalars(op.operands)
    if _LIBDEVICE.get(plain) in SCALARS and len(kinds) == 1:
        result = combine(t, _LIBDEVICE[plain], *lanes)
        return [[result if result.is_float else result.resized(kinds[0], signed=False)]]
    if len(kinds) != 1 or not lanes or not all(lane.is_float for lane in lanes):
        raise externals.unknown(name)
    try:
        return [externals.call(t, "divf" if plain == "fdividef" else plain, lanes, kinds)]
    except Unsupported:
        raise externals.unknown(name) from None


def _origin(pointer: Value) -> Operation:
    op = pointer.owner
    while getattr(op, "name", "") in ("llvm.getelementptr", "llvm.addrspacecast"):
        op = op.operands[0].owner
    return op


def _print(t: Translator, template: Value, buffer: Value) -> None:
    """It must print what the `gpu.printf` did, so the format and the buffer's type are read from the IR."""
    text, slot = _origin(template), _origin(buffer)
    if getattr(text, "name", "") != "llvm.mlir.addressof" or getattr(slot, "name", "") != "llvm.alloca":
        raise Unsupported("a `vprintf` that is not from `gpu.printf`")
    spelled: bytes = attribute(t.lookup(symbol(attribute(text, "global_name"))), "value").value_bytes
    lanes: list[Lane] = t.load(read_type(attribute(slot, "elem_type").value), t[buffer][0])
    externals.print_with_format(t, spelled.removesuffix(b"\0"), lanes)
