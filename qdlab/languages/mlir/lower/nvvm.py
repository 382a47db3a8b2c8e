"""Device code after `convert-gpu-to-nvvm`: the `nvvm` dialect, and the functions of the driver."""

from typing import Final

from qdlab.languages.llvm.assembly import instruction_for
from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import externals, functions, gpu, libdevice
from qdlab.languages.mlir.lower.assembly import as_assembly, instruction
from qdlab.languages.mlir.lower.reading import attribute, integers, keyword, number_of, read_type, symbol, type_of
from qdlab.languages.mlir.lower.translator import Results, Table, Translator
from qdlab.languages.mlir.types import Unsupported
from qdlab.run.cpu import copies, printing, races, threads
from qdlab.run.cpu.builder import Lane

MEANINGS: Final = Table()
_REGISTER: Final = "nvvm.read.ptx.sreg."
_IN_WARP: Final = {"laneid": "gpu.lane_id", "warpsize": "gpu.subgroup_size"}
_REDUCTIONS: Final = {
    **{name: f"{name}.b32" for name in ("and", "or", "xor")},
    **{name: f"{name}.s32" for name in ("add", "min", "max")},
    **{f"u{name}": f"{name}.u32" for name in ("min", "max")},
}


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
    return as_assembly(t, op, attribute(op, "asm_string").value, attribute(op, "constraints").value)


def _as_instruction(t: Translator, op: Operation, spelling: str) -> Results:
    return [[instruction(t, spelling, t.scalars(op.operands), type_of(op.result).lanes[0])]]


@MEANINGS("llvm.call_intrinsic")
def intrinsic(t: Translator, op: Operation) -> Results:
    name = attribute(op, "intrin").value
    spelling = instruction_for(f"@{name}") or instruction_for(f"@{name}.f")
    if spelling is None or len(op.results) != 1:
        raise Unsupported(f"the intrinsic `{name}`")
    return _as_instruction(t, op, spelling)


@MEANINGS("nvvm.redux.sync")
def reduce_warp(t: Translator, op: Operation) -> Results:
    kind = keyword(attribute(op, "kind"))
    if kind not in _REDUCTIONS:
        raise Unsupported(f"a `{op.name}` of kind `{kind}`")
    return _as_instruction(t, op, f"redux.sync.{_REDUCTIONS[kind]}")


@MEANINGS("nvvm.cp.async.commit.group")
def commit_copies(t: Translator, _: Operation) -> Results:
    copies.commit_copies(t.code, t.site())


@MEANINGS("nvvm.cp.async.wait.group")
def await_copies(t: Translator, op: Operation) -> Results:
    copies.await_copies(t.code, t.site(), number_of(op, "n"))


def _matrix_form(op: Operation, count: int) -> str:
    """Of `ldmatrix` and `stmatrix`."""
    element, layout = attribute(op, "eltType"), attribute(op, "layout")
    if (element is not None and keyword(element) != "b16") or integers(attribute(op, "bit_width")) not in ([], [16]):
        raise Unsupported(f"a `{op.name}` of elements other than 16 bits")
    is_transposed = attribute(op, "trans") is not None or (layout is not None and keyword(layout) == "col")
    return f"sync.aligned.m8n8.x{count}{'.trans' if is_transposed else ''}.shared.b16"


@MEANINGS("nvvm.ldmatrix")
def load_matrix(t: Translator, op: Operation) -> Results:
    count = len(type_of(op.result).lanes)
    registers = ", ".join(f"${at}" for at in range(count))
    return as_assembly(t, op, f"ldmatrix.{_matrix_form(op, count)} {{{registers}}}, [${count}];", "=r," * count + "r")


@MEANINGS("nvvm.stmatrix")
def store_matrix(t: Translator, op: Operation) -> Results:
    count = len(op.operands) - 1
    registers = ", ".join(f"${at + 1}" for at in range(count))
    return as_assembly(t, op, f"stmatrix.{_matrix_form(op, count)} [$0], {{{registers}}};", "r," * count + "r")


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
    if len(kinds) != 1:
        raise externals.unknown(name)
    return [[libdevice.call(t, name, t.scalars(op.operands), kinds[0])]]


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
