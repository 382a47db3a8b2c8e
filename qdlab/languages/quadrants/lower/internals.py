"""The `internal call`s that have one meaning on any machine (`runtime_module/internal_functions.h`)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants.lower import datatypes, pointers, simt, storage
from qdlab.languages.quadrants.lower.arithmetic import convert
from qdlab.languages.quadrants.lower.datatypes import F32, F64, I32, I64, SCALARS, Scalar, Type
from qdlab.languages.quadrants.lower.function import Function, Meaning, Number, Tensor, constant
from qdlab.languages.quadrants.lower.pointers import Pointer
from qdlab.languages.quadrants.reader import parts_of


def _insert_triplet(real: Scalar, f: Function, op: Op) -> Number:
    """A sparse matrix builder is a count, and then a row, a column and a value for each triplet, all of one size."""
    source = f.ops[op.operands[0]]
    while source.form.kind == "cast_value":
        source = f.ops[source.operands[0]]
    if source.form.kind != "argload" or f.site is not None:
        raise CannotRun("its sparse matrix builder is not an argument of the kernel")
    argument, whole = storage.numbers_in(parts_of(source.form)[1])[0], SCALARS[f"i{real.bits}"]
    start = f.given("array", argument, False)
    one = Tensor((constant(whole, 1),))
    count = pointers.update(f, Pointer(Type(whole), "shared", start), "add", one, order_shows=False).lanes[0]
    offset = f.multiply(f.add(f.multiply(convert(f, count, I64).text, 3), 1), real.size)
    inside = f.below(f.add(offset, 2 * real.size), f.given("shape", argument, 0))
    for at, scalar in enumerate((whole, whole, real)):
        place = Pointer(Type(scalar), "shared", f.add(f.add(start, offset), at * real.size), inside)
        pointers.store(f, place, Tensor((f.scalar(op, at + 1),)))
    return constant(I32, 0)


def _worker_start(f: Function, op: Op) -> Number:
    """Where a CPU worker's share of a range begins. From 1.4.0 on, `make_cpu_multithreaded_range_for` calls it."""
    begin, end, workers, least, worker = (convert(f, f.scalar(op, at), I64).text for at in range(5))
    length = f.let(f"sub i64 {end}, {begin}")
    length = f.let(f"call i64 @llvm.smax.i64(i64 {length}, i64 0)")
    share = f.let(f"sdiv i64 {f.add(length, f.add(workers, -1))}, {workers}")
    share = f.let(f"call i64 @llvm.smax.i64(i64 {share}, i64 {least})")
    start = f.add(begin, f.multiply(worker, share))
    return convert(f, f.number(I64, f"call i64 @llvm.smin.i64(i64 {start}, i64 {end})"), I32)


def triplets(name: str, raw: NDArray[np.uint8], real: Scalar) -> list[tuple[str, NDArray[Any]]]:
    """A builder's contents, sorted, since their order means nothing. The room that is left reads as zeros."""
    words = raw[: raw.size // real.size * real.size].view(f"i{real.size}")
    rows = words[1 : 1 + (words.size - 1) // 3 * 3].reshape(-1, 3)
    used = rows[: max(int(words[0]), 0)]
    ordered = np.zeros_like(rows)
    ordered[: len(used)] = used[np.lexsort((used[:, 2].view(real.dtype), used[:, 1], used[:, 0]))]
    return [
        (f"{name}.count", words[:1].reshape(())),
        (f"{name}.indices", ordered[:, :2]),
        (f"{name}.values", ordered[:, 2].view(real.dtype)),
    ]


_CALLS: Final[dict[str, Callable[[Function, Op], Number]]] = {
    "get_cpu_per_worker_block_start_index": _worker_start,
    "insert_triplet_f32": partial(_insert_triplet, F32),
    "insert_triplet_f64": partial(_insert_triplet, F64),
}


def _internal_call(f: Function, op: Op, text: str) -> Tensor:
    name = text.removeprefix("internal call ").partition("(")[0]
    if name in simt.CALLS and not f.setting.on_gpu:
        raise CannotRun("it depends on the CPU's threads, and qdlab has only a GPU's")
    if name in simt.CALLS and not f.mode.dual:
        result, printed = simt.CALLS[name](f, op), parts_of(op.form)[0]
        scalar = datatypes.parse(printed).scalar if printed in SCALARS else I32
        return Tensor((convert(f, Number(I64, result), scalar) if isinstance(result, str) else result,))
    if name not in _CALLS or f.mode.dual:
        raise CannotRun("qdlab does not execute it")
    return Tensor((_CALLS[name](f, op),))


MEANINGS: Final[dict[str, Meaning]] = {"internal call": _internal_call}
