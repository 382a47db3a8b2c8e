"""The default pipeline. Each pass is chosen by what the IR holds when its turn comes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Final

from qdlab.compilers.mlir import pipeline
from qdlab.compilers.mlir.pipeline import Pass
from qdlab.ir.model import Op
from qdlab.trace import Stage, Step

_BUFFERIZE: Final = (
    "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
    " allow-return-allocs-from-loops}"
)
_TORCH: Final = (
    "inline",
    (r"torch\.operator", "func.func(convert-torch-onnx-to-torch)"),
    "func.func(torch-reduce-op-variants,canonicalize,torch-decompose-complex-ops,torch-recompose-complex-ops)",
    "func.func(canonicalize,torch-restructure-non-constant-axes,torch-fuse-quantized-ops,convert-torch-to-tmtensor)",
    "func.func(canonicalize,convert-torch-to-linalg,canonicalize,convert-torch-to-scf,convert-torch-to-arith)",
    "func.func(convert-torch-to-tensor),convert-torch-conversion-to-mlprogram",
    "func.func(memref-expand,canonicalize,resolve-shaped-type-result-dims,cse),torch-func-backend-type-conversion",
    "func.func(canonicalize,torch-finalizing-backend-type-conversion)",
)
"""The passes of torch-mlir's two pipelines from an exported program to linalg."""
_STABLEHLO: Final = ("inline", "stablehlo-convert-to-signless", "stablehlo-legalize-to-linalg")
_NOT_LOWERED: Final = re.compile(
    r"(linalg|tensor|torch|tm_tensor|stablehlo|async|omp|acc|sparse_tensor|shape|emitc)\..*"
)
_TILES: Final = {1: "128", 2: "16,16", 3: "4,8,8"}
_HOST_ONLY: Final = re.compile(r"(func|llvm)\.call.*|print|cf\.assert|memref\.(alloc|dealloc|get_global|copy)|gpu\..*")


class Plan:
    def __init__(self, latest: Callable[[], Step], say: Callable[[str], None]) -> None:
        self._latest, self._say = latest, say
        self._surveyed: tuple[object, str] = None, ""

    def _has(self, pattern: str) -> bool:
        step = self._latest()
        if self._surveyed[0] is not step.parts:
            self._surveyed = step.parts, "\n".join({op.form.kind for op in step.ops})
        return re.search(f"^(?:{pattern})$", self._surveyed[1], re.MULTILINE) is not None

    def _mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, form.text) for form in {op.form for op in self._latest().ops})

    def _phase(self, stage: Stage, phase: str, *choices: str | tuple[str, str]) -> Iterator[Pass]:
        """A choice is passes to run, or the operations that call for them and then the passes."""
        for choice in choices:
            needs, text = ("", choice) if isinstance(choice, str) else choice
            if not needs or self._has(needs):
                yield from (replace(each, stage=stage, phase=phase) for each in pipeline.parse(text))

    def __iter__(self) -> Iterator[Pass]:
        yield from self._leave_frameworks()
        yield from self._simplify()
        yield from self._offload()
        yield from self._lower()

    def _leave_frameworks(self) -> Iterator[Pass]:
        """PyTorch's and JAX's dialects go down to linalg."""
        if self._mentions(r"!torch\."):
            if self._mentions(r"!torch\.tensor\b"):  # which is changed in place, and may have no shape yet
                yield from self._phase(
                    "simplify", "torch", "torch-adjust-calling-conventions,torch-lower-to-backend-contract"
                )
            yield from self._phase("simplify", "torch", *_TORCH)
        yield from self._phase("simplify", "stablehlo", *((r"stablehlo\..*", each) for each in _STABLEHLO))

    def _simplify(self) -> Iterator[Pass]:
        yield from self._phase("simplify", "simplify", "canonicalize,cse,loop-invariant-code-motion")
        if self._has(r"(tensor|bufferization)\..*") or self._mentions(r"^(?!.*\bdense<).*\btensor<|^%.*\btensor<"):
            yield from self._phase(
                "simplify",
                "bufferize",
                (r"tosa\..*", "func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor)"),
                (r"(arith|math)\.(?!constant).*", "convert-elementwise-to-linalg"),
                (r"tm_tensor\..*", "func.func(tm-tensor-bufferize)"),
                # The analysis refuses what that pass leaves, so it is done without, as in torch-mlir's own back end.
                _BUFFERIZE.replace("{", "{copy-before-write ") if self._has(r"tm_tensor\..*") else _BUFFERIZE,
                "canonicalize,cse,canonicalize" if self._has(r"scf\.forall") else "canonicalize",
            )
        yield from self._phase(
            "simplify",
            "loops",
            (r"bufferization\..*", "convert-bufferization-to-memref"),
            (r"tm_tensor\..*", "func.func(tm-tensor-to-loops)"),
            (r"scf\.forall", "scf-forall-to-parallel"),
            (r"linalg\..*", "convert-linalg-to-parallel-loops"),
            (r"affine\.parallel", "lower-affine"),
        )

    def _offload(self) -> Iterator[Pass]:
        ops = self._latest().ops
        loops = [op for op in ops if op.form.kind == "scf.parallel"]
        if obstacle := _obstacle(ops):
            self._say(f"Parallel loops are not offloaded, because {obstacle}.")
        elif loops:
            rank = max(op.form.text.partition(") = (")[0].count("%") for op in loops)
            sizes = _TILES[min(rank, 3)]
            # Tiling's `no-min-max-bounds` drops a loop's negative iterations (llvm-project 223233).
            yield from self._phase(
                "offload",
                "map",
                f"func.func(scf-parallel-loop-tiling{{parallel-loop-tile-sizes={sizes}}})",
                (r"affine\.min", "lower-affine"),  # the mapping finds a block's size in an `arith.minsi`
                "func.func(gpu-map-parallel-loops,convert-parallel-loops-to-gpu),lower-affine,canonicalize",
            )
            if self._has(r"scf\.parallel") and not self._has(r"gpu\.launch"):
                self._say("Parallel loops are not offloaded, because the size of a tile is not a constant.")
        elif not self._has(r"gpu\.(launch|module)"):
            self._say("Nothing in the module is parallel, so there is no offload stage.")
        yield from self._phase(
            "offload", "outline", (r"gpu\.launch", "gpu-launch-sink-index-computations,gpu-kernel-outlining")
        )

    def _lower(self) -> Iterator[Pass]:
        if foreign := sorted(set(filter(_NOT_LOWERED.fullmatch, (op.form.kind for op in self._latest().ops)))):
            self._say(f"The default pipeline has no lowering for `{foreign[0]}`, so it ends early; --passes gives one.")
            return
        on_device = self._has(r"gpu\.module")
        yield from self._phase(
            "lowering",
            "expand",
            (r"vector\.multi_reduction", "func.func(lower-vector-multi-reduction)"),
            (r"vector\.mask", "func.func(lower-vector-mask)"),
            (r"affine\.(de)?linearize_index", "affine-expand-index-ops"),
            (r"vector\.transfer_.*|print", "convert-vector-to-scf"),
            (r"memref\.realloc", "expand-realloc"),
            (r"memref\.reshape", "memref-expand"),
            (r"memref\.(subview|expand_shape|collapse_shape)", "expand-strided-metadata"),
            (r"affine\..*", "lower-affine"),
            (r"complex\..*", "convert-complex-to-standard"),
            (r"arith\.(ceil|floor)div.*", "arith-expand"),
            (r"math\.ipowi", "" if on_device else "convert-math-to-funcs"),  # it cannot run on a `gpu.module`
            (r"scf\..*", "convert-scf-to-cf"),
        )
        if on_device:
            yield from self._phase(
                "lowering",
                "nvvm",
                (r"vector\..*", "gpu.module(convert-vector-to-llvm)"),
                "gpu.module(convert-gpu-to-nvvm)",
                (r"math\..*", "gpu.module(convert-math-to-llvm)"),  # what libdevice lacks
                "reconcile-unrealized-casts",
            )
            return
        yield from self._phase(
            "lowering",
            "llvm",
            (r"vector\..*|print", "convert-vector-to-llvm"),
            (r"math\.(expm1|log1p)", "convert-math-to-libm"),  # the next makes `exp(x) - 1` and `log(1 + x)` of them
            (r"math\..*", "convert-math-to-llvm"),
            (r"math\..*", "convert-math-to-libm"),
            (r"(?!llvm\.|module|end|decor).*", "convert-to-llvm,reconcile-unrealized-casts"),
        )


def _obstacle(ops: list[Op]) -> str | None:
    """Why upstream's mapping, which takes every parallel loop or none, would not give kernels that mean the same."""
    outer: dict[int, Op] = {}
    for op in ops:
        loop = outer.get(op.parent)
        if loop is None:
            outer |= {op.id: op} if op.form.kind == "scf.parallel" else {}
            continue
        outer[op.id] = loop
        place = f"the one at line {loop.where.line}" if loop.where else "one"
        if op.form.kind == "scf.reduce.return":
            return f"{place} has a reduction, whose result cannot leave a GPU kernel"
        if _HOST_ONLY.fullmatch(op.form.kind):
            return f"{place} holds a `{op.form.kind}`"
        if op.form.kind == "scf.parallel" and any(use in outer for use in op.operands):
            return f"{place} holds another whose bounds vary"
    return None
