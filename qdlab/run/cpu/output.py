"""What a run printed: as values to compare, and as text."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.run import values
from qdlab.run.cpu.layout import FLOATS, HIDDEN, Record
from qdlab.run.values import Printed, Values

Records = NDArray[np.int64]
_KINDS: Final = {record: kind for kind, record in FLOATS.items()}
_MOST_SHOWN: Final = 1_000_000


def _decoded(record: int, bits: NDArray[Any]) -> NDArray[Any]:
    kind = _KINDS.get(Record(record), "i64")
    return values.decode(bits.view(np.uint64), kind, values.dtype_of(kind, unsigned=record == Record.UNSIGNED))


def of_text(text: bytes) -> Records:
    characters = np.frombuffer(text, np.uint8).astype(np.int64)
    return np.stack([np.full(len(characters), Record.TEXT), characters], axis=1)


def compared(records: Records) -> Values:
    kinds, bits = records[:, 0] % HIDDEN, records[:, 1]
    found: Values = {}
    if (integers := (kinds == Record.SIGNED) | (kinds == Record.UNSIGNED)).any():
        found[Printed("printed integers")] = bits[integers]
    for record in FLOATS.values():
        if (kinds == record).any():
            found[Printed(f"printed {record.name.lower()}")] = _decoded(record, bits[kinds == record])
    if (kinds == Record.TEXT).any():
        found[Printed("printed text")] = bits[kinds == Record.TEXT].astype(np.uint8)
    return found


def text(records: Records) -> str:
    shown = records[records[:, 0] < HIDDEN]
    stream: Iterator[list[int]] = iter(shown[:_MOST_SHOWN].tolist())
    written = bytearray()
    for record, bits in stream:
        if record in (Record.TEXT, Record.DECOR):
            written.append(bits & 0xFF)
        elif record == Record.ARRAY:
            written += _array(bits, stream).encode()
        else:
            written += _number(record, bits).encode()
    if len(shown) > _MOST_SHOWN:
        written += b"\n[qdlab: the rest of the output is left out]\n"
    return written.decode(errors="replace")


def _number(record: int, bits: int) -> str:
    number = _decoded(record, np.array(bits, np.int64)).item()
    return f"{number:g}" if isinstance(number, float) else str(number)


def _array(rank: int, stream: Iterator[list[int]]) -> str:
    """As MLIR's runner library prints a memref."""
    numbers = [bits for _, bits in islice(stream, 2 * rank + 1)]
    sizes, strides = numbers[1 : rank + 1], numbers[rank + 1 :]
    elements = iter([_number(*each) for each in islice(stream, max(math.prod(sizes), 0))])

    def nested(axis: int) -> str:
        if axis == len(sizes):
            return next(elements, "…")
        between = ",   " if axis == rank - 1 else ", \n" + " " * (axis + 1)
        return f"[{between.join(nested(axis + 1) for _ in range(min(sizes[axis], _MOST_SHOWN)))}]"

    head = f"Unranked Memref base@ = 0x0 rank = {rank} offset = {sum(numbers[:1])} sizes = {sizes} strides = {strides}"
    return f"{head} data = \n{nested(0) if rank else f'[{nested(0)}]'}\n"
