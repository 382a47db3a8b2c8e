"""Device code after `convert-gpu-to-nvvm`: the `nvvm` dialect, and the functions of libdevice and the driver."""

import itertools
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import externals, functions, gpu
from qdlab.languages.mlir.lower.reading import attribute, keyword, read_type, symbol, type_of
from qdlab.languages.mlir.lower.scalars import SCALARS, combine
from qdlab.languages.mlir.lower.translator import Results, Table, Translator
from qdlab.languages.mlir.types import Unsupported
from qdlab.languages.ptx.lower import inline
from qdlab.languages.ptx.lower.frame import packed, unpacked
from qdlab.languages.ptx.lower.inline import Assembly, Given
from qdlab.languages.ptx.lower.targets import Mode
from qdlab.run.cpu import printing, races, threads
from qdlab.run.cpu.builder import Lane

MEANINGS: Final = Table()
_assemblies: Final = itertools.count()
_REGISTER: Final = "nvvm.read.ptx.sreg."
_IN_WARP: Final = {"laneid": "gpu.lane_id", "warpsize": "gpu.subgroup_size"}
_LIBDEVICE: Final = {
    **dict.fromkeys(("abs", "llabs"), "absi"),
    **dict.fromkeys(("powi", "powif"), "fpowi"),
    **dict.fromkeys(("isnanf", "isnand"), "isnan"),
    **dict.fromkeys(("isinff", "isinfd"), "isinf"),
    **dict.fromkeys(("finitef", "isfinited"), "isfinite"),
}
"""Where its name is not that of the C library."""


@MEANINGS(*(f"{_REGISTER}{name}.{axis}" for name in threads.REGISTERS for axis in "xyz"))
def position(t: Translator, op: Operation) -> Results:
    name, axis = op.name.split(".")[-2:]
    return [[gpu.read(t, name, axis).resized("i32")]]


@MEANINGS(*(_REGISTER + name for name in _IN_WARP))
def place_in_warp(t: Translator, op: Operation) -> Results:
    return [[gpu.in_warp(t, _IN_WARP[op.name.removeprefix(_REGISTER)]).resized("i32")]]


@MEANINGS("nvvm.barrier", "nvvm.barrier0")
def barrier(t: Translator, op: Operation) -> Results:
    if len(op.operands) or len(op.results):
        raise Unsupported(f"an `{op.name}` with operands")
    gpu.wait_for_block(t)


@MEANINGS("nvvm.memory.barrier", "llvm.fence")
def fence(t: Translator, _: Operation) -> Results:
    races.fence(t.code, t.site())


def _mask(t: Translator, given: Value) -> Lane:
    """`gpu.shuffle` lets the lanes past its width run it, and its lowering leaves them out of the mask."""
    mask = t[given][0].word()
    if t.mode.as_written:
        return mask
    return (mask >> gpu.in_warp(t, "gpu.lane_id")).resized("i1").select(mask, threads.converged(t.site()))


@MEANINGS("nvvm.bar.warp.sync")
def warp_barrier(t: Translator, op: Operation) -> Results:
    threads.meet(t.code, t.site(), _mask(t, op.operands[0]), 0)


@MEANINGS("nvvm.vote.sync")
def vote(t: Translator, op: Operation) -> Results:
    votes = threads.ballot(t.code, t.site(), _mask(t, op.operands[0]), t[op.operands[1]][0])
    kind = threads.VOTES.index(keyword(attribute(op, "kind")))
    return [[threads.vote_result(t.code, kind, votes).resized(type_of(op.result).lanes[0])]]


@MEANINGS("nvvm.shfl.sync")
def shuffle(t: Translator, op: Operation) -> Results:
    value, kind = gpu.posted(t, op.operands[1]), threads.SHUFFLES.index(keyword(attribute(op, "kind")))
    offset, packed = (lane.word() for lane in t.scalars(op.operands[2:]))
    source = threads.shuffle_source(t.code, kind, offset, packed)
    bits = threads.shuffle(t.code, gpu.shuffle_site(t), _mask(t, op.operands[0]), value.word(), source)
    return [[bits.from_bits(value.kind), source >= 0][: len(type_of(op.result).lanes)]]


@MEANINGS("llvm.inline_asm")
def inline_assembly(t: Translator, op: Operation) -> Results:
    """A vector travels in one register, and each member of a struct is a result."""
    c = t.code
    kinds = [kind for value in op.results for kind in type_of(value).lanes]
    template, constraints = (str(attribute(op, name).value) for name in ("asm_string", "constraints"))
    count, given = constraints.count("="), [packed(t[value]) for value in op.operands]
    per_result = len(kinds) // max(count, 1)
    if per_result * count != len(kinds) or any(each.bits > 64 for each in given):
        raise Unsupported("inline assembly with an operand that fits no register")
    pairs = zip(given, op.operands, strict=True)
    inputs = [Given(lane.known, type_of(value).text.startswith("!llvm.ptr")) for lane, value in pairs]
    name, mode = f"assembly{next(_assemblies)}", Mode(t.mode.jitter)
    try:
        assembly = Assembly(template, constraints, count, inputs)
        text = inline.define(assembly, name, t.sites.listed[t.site()], t.sites, mode, t.declarations)
    except CannotRun as reason:
        raise Unsupported(f"inline assembly, since {reason},") from None
    t.definitions.append(text)
    words = Lane(c, "ptr", c.slot(f"[{count + len(given)} x i64]")).cast("ptrtoint", "i64")
    for at, lane in enumerate(given, count):
        c.store(lane.word(), words + 8 * at)
    c.do(f"call void @{name}({c.pointer(words)})")
    results = [c.load("i64", words + 8 * at) for at in range(count)]
    lanes = [unpacked(results[at // per_result], kind)[at % per_result] for at, kind in enumerate(kinds)]
    return [lanes] if kinds else []


@MEANINGS("llvm.call")
def call(t: Translator, op: Operation) -> Results:
    callee = attribute(op, "callee")
    name = "" if callee is None or functions.is_defined(t.lookup(symbol(callee))) else symbol(callee)[-1]
    kinds = [kind for value in op.results for kind in type_of(value).lanes]
    if name == "vprintf":
        count = _vprintf(t, *op.operands)
        return [[count.resized(kind)] for kind in kinds]
    if name == "__assertfail":
        return t.require(t.false, "fails an assertion {at}", cause="assertion")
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


def _vprintf(t: Translator, template: Value, buffer: Value) -> Lane:
    """It must print what the `gpu.printf` did, so the buffer's type is read from the IR where it is there."""
    slot = buffer.owner
    while getattr(slot, "name", "") in ("llvm.getelementptr", "llvm.addrspacecast"):
        slot = slot.operands[0].owner
    if getattr(slot, "name", "") == "llvm.alloca":
        shaped = read_type(attribute(slot, "elem_type").value)
        if shaped.text.startswith("!llvm.struct"):
            return externals.printf(t, [*t[template], *t.load(shaped, t[buffer][0])])
    return printing.printf(t.code, t.site(), t[template][0], t[buffer][0], 4)
