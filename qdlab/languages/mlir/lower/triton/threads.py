"""What is left of Triton's own dialects after `convert-triton-gpu-to-llvm`, when each thread runs the function."""

from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import arithmetic, gpu, nvvm
from qdlab.languages.mlir.lower.reading import type_of
from qdlab.languages.mlir.lower.translator import Results, Table, Translator
from qdlab.languages.mlir.lower.triton import control

MEANINGS: Final = Table()
MEANINGS("nvg.ldmatrix")(nvvm.load_matrix)
MEANINGS("nvg.stmatrix")(nvvm.store_matrix)
MEANINGS("llvm.intr.assume")(control.assume)


@MEANINGS("builtin.unrealized_conversion_cast")
def cast(t: Translator, op: Operation) -> Results:
    """The lowering leaves some behind. Only another cast uses one."""
    return [t[op.operands[0]] if len(op.operands) else [] for _ in op.results]


@MEANINGS("ttg.warp_id", "nvg.warp_id")
def warp(t: Translator, _: Operation) -> Results:
    return [[gpu.in_warp(t, "gpu.subgroup_id").resized("i32")]]


@MEANINGS("nvg.cluster_id")
def place_in_cluster(t: Translator, _: Operation) -> Results:
    return [[t.code.constant(0, "i32")]]


@MEANINGS("ttg.barrier", "ttg.local_barrier")
def barrier(t: Translator, _: Operation) -> Results:
    gpu.wait_for_block(t)


@MEANINGS("llvm.inttoptr")
def to_pointer(t: Translator, op: Operation) -> Results:
    """All shared memory is one object, and an address of 32 bits is an offset in it."""
    if type_of(op.result).text != "!llvm.ptr<3>":
        return arithmetic.cast("extui")(t, op)
    return [[gpu.dynamic_shared(t)[0] + t[op.operands[0]][0].resized("i32").word()]]
