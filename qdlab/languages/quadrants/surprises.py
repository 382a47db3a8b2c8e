"""The operations of a kernel that are defined, and may still not do what was meant."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

import numpy as np

from qdlab.ir.model import Op
from qdlab.languages.quadrants.reader import parts_of

_ARITHMETIC: Final = ("add", "sub", "mul")
_CARRIERS: Final = (*_ARITHMETIC, "neg", "abs", "cast_value", "matrix", "select", "local load", "shift ptr")
_OF_BITS: Final = ("bit_and", "bit_or", "bit_xor", "bit_shr", "bit_sar", "bit_shl", "cast_bits")
_LEAST_SCRAMBLER: Final = 1 << 16
_LEAST_BASE: Final = 31
"""An odd factor so large is a hash's; the second, only where a variable is multiplied and added to in turn."""

_Graph = Mapping[int, Sequence[int]]


def _closure(seeds: Iterable[int], edges: _Graph) -> set[int]:
    found, waiting = set[int](), list(seeds)
    while waiting:
        if (identity := waiting.pop()) not in found:
            found.add(identity)
            waiting += edges.get(identity, ())
    return found


def _literal(op: Op) -> str:
    return parts_of(op.form)[1].removeprefix("const ") if op.form.kind == "const" else ""


def _scalar(op: Op) -> str:
    return (parts_of(op.form)[0] or "").rstrip("]").rpartition(" ")[2].lstrip("*")


class Flow:
    """How values pass through arithmetic and variables."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._ops = {op.id: op for op in ops}
        self._sources, self._users = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
        for op in ops:
            if op.form.kind in _CARRIERS:
                given = op.operands[:1] if op.form.kind == "shift ptr" else op.operands
                self._join(given, op.id)
            elif op.form.kind in ("local store", "atomic") and len(op.operands) > 1:
                self._join(op.operands[1:2], op.id)
                self._join([op.id], self._variable(op.operands[0]))

    def _join(self, sources: Iterable[int], user: int) -> None:
        for source in sources:
            self._sources[user].append(source)
            self._users[source].append(user)

    def _variable(self, pointer: int) -> int:
        while pointer in self._ops and self._ops[pointer].form.kind == "shift ptr":
            pointer = self._ops[pointer].operands[0]
        return pointer

    def _constants(self, identity: int) -> list[Op]:
        """Those that a value may be a copy of."""
        found, seen, waiting = list[Op](), set[int](), [identity]
        while waiting:
            if (
                (op := self._ops.get(waiting.pop()))
                and op.id not in seen
                and op.form.kind not in (*_ARITHMETIC, "atomic")
            ):
                seen.add(op.id)
                found += [op] if op.form.kind == "const" else []
                waiting += self._sources.get(op.id, ())
        return found

    def _scrambles(self, op: Op) -> bool:
        if op.form.kind != "mul":
            return op.form.kind in ("bit_xor", "cast_bits", "rand") and _scalar(op)[:1] != "f"
        words = (_literal(each).lstrip("-") for operand in op.operands for each in self._constants(operand))
        factor = max((int(word) for word in words if word.isdecimal() and int(word) % 2), default=0)
        if not _LEAST_BASE <= factor < _LEAST_SCRAMBLER:
            return factor >= _LEAST_SCRAMBLER
        sums = [user for user in self._users[op.id] if self._ops[user].form.kind == "add"]
        return op.id in _closure(sums, self._users)

    def may_overflow(self) -> frozenset[int]:
        """Signed arithmetic, but for that of hashes and masks, which wraps on purpose."""
        ops = self._ops.values()
        signed = [op for op in ops if op.form.kind in (*_ARITHMETIC, "atomic") and _scalar(op)[:1] == "i"]
        if not signed:
            return frozenset()
        scrambled = _closure((op.id for op in ops if self._scrambles(op)), self._users)
        masks = [
            op for op in ops if op.form.kind in _OF_BITS or (op.form.kind == "cast_value" and _scalar(op)[:1] == "u")
        ]
        feeds = [
            *(operand for op in masks for operand in op.operands),
            *(op.id for op in signed if self._scrambles(op)),
        ]
        return frozenset({op.id for op in signed} - scrambled - _closure(feeds, self._sources))

    def widened_literals(self) -> dict[int, list[Op]]:
        """For each conversion to f64, the f32 constants that may reach it and are not what their digits say."""
        found: dict[int, list[Op]] = {}
        for op in self._ops.values():
            if op.form.kind == "cast_value" and _scalar(op) == "f64":
                narrow = (each for each in self._constants(op.operands[0]) if _scalar(each) == "f32")
                if inexact := [each for each in narrow if len({*readings(each)}) > 1]:
                    found[op.id] = inexact
        return found


def readings(constant: Op) -> tuple[float, float]:
    """An f32 constant's value, and that of its shortest digits."""
    value = np.float32(_literal(constant))
    return (float(value), float(str(value))) if np.isfinite(value) else (0.0, 0.0)
