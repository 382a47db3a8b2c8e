"""What fast-math flags and denormal modes make of an elementwise operation."""

import math
from collections.abc import Callable

from qdlab.languages.mlir.lower.scalars import number, rounded, widened
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.run.cpu import numbers
from qdlab.run.cpu.builder import Lane, Lanes


def apply(t: Translator, compute: Callable[..., Lane | Lanes], operands: Lanes) -> Lanes:
    promised = t.flags
    results = compute(t, *(_loosened(t, lane, promised) for lane in operands))
    results = [_loosened(t, lane, promised) for lane in ([results] if isinstance(results, Lane) else results)]
    if promised.isdisjoint(("nnan", "ninf", "fast")):
        return results
    broken = t.false
    is_select = t.op.name.endswith(".select")  # what it does not choose may be anything
    for lane in results if is_select else (*operands, *results):
        if lane.is_float:
            broken |= _is_ruled_out(t, widened(t, lane), promised)
    return t.poisoned(results, broken, "meets a NaN or an infinity {at}, where `fastmath` promises none")


def _loosened(t: Translator, lane: Lane, promised: frozenset[str]) -> Lane:
    if not (t.mode.jitter and lane.is_float):
        return lane
    if t.mode.flushes:
        least = number(t, numbers.LEAST_NORMAL[lane.kind])
        lane = rounded(t, numbers.flush(t.code, widened(t, lane), least), lane.kind)
    if "nsz" in promised or "fast" in promised:
        lane = rounded(t, numbers.either_zero(t.code, widened(t, lane)), lane.kind)
    return lane


def _is_ruled_out(t: Translator, wide: Lane, promised: frozenset[str]) -> Lane:
    found = t.false
    if "nnan" in promised or "fast" in promised:
        found |= wide.test("uno", wide)
    if "ninf" in promised or "fast" in promised:
        found |= t.code.call("double", "llvm.fabs.f64", wide).test("oeq", number(t, math.inf))
    return found
