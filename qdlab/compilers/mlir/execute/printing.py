"""What a run printed: as numbers to compare, and as the text that MLIR's runner libraries would give."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.adapter import Values
from qdlab.compilers.mlir.arena import Site
from qdlab.compilers.mlir.execute import numbers

_NAMES: Final = {"i64": "integers", "u64": "integers", "float": "f32", "double": "f64", "f16": "f16", "bf16": "bf16"}
_CONVERSION: Final = re.compile(r"%%|%[-+ #0]*\d{0,3}(?:\.\d{1,3})?(?:hh?|ll?|z)?([diuxXcfFeEgGp])")
_MOST_RECORDS: Final = 200_000


def _decoded(kind: str, bits: NDArray[Any]) -> NDArray[Any]:
    lane = "i64" if kind in ("u64", "layout", "char") else kind
    return numbers.decode(bits, lane, numbers.lane_dtype(lane, unsigned=kind == "u64"))


def values(records: NDArray[np.uint64], sites: Sequence[Site]) -> Values:
    """Punctuation and layouts are left out: lowering may rightly change them."""
    if not len(records):
        return {}
    found: Values = {}
    used: dict[int, Site] = {number: sites[number] for number in np.unique(records[:, 0]).tolist()}
    for name in dict.fromkeys(_NAMES.values()):
        chosen = [number for number, site in used.items() if site.kind == "number" and _NAMES.get(site.text) == name]
        if chosen:
            kind = next(kind for kind in _NAMES if _NAMES[kind] == name)
            found[f"printed {name}"] = _decoded(kind, records[np.isin(records[:, 0], chosen), 1])
    worded = [number for number, site in used.items() if site.kind in ("string", "format") or site.text == "char"]
    pieces: list[bytes] = [
        bytes([bits & 0xFF]) if used[number].kind == "number" else used[number].text.encode()
        for number, bits in records[np.isin(records[:, 0], worded)].tolist()
    ]
    if words := b"".join(pieces):
        found["printed text"] = np.frombuffer(words, np.uint8)
    return found


def text(records: NDArray[np.uint64], sites: Sequence[Site]) -> str:
    stream: Iterator[tuple[Site, int]] = iter(
        [(sites[int(number)], bits) for number, bits in records[:_MOST_RECORDS].tolist()]
    )
    pieces: list[bytes] = []
    for site, bits in stream:
        if site.kind == "number":
            pieces.append(bytes([bits & 0xFF]) if site.text == "char" else _shown(_number(site, bits)).encode())
        elif site.kind == "memref":
            pieces.append(_memref(bits, stream).encode())
        elif site.kind == "format":
            pieces.append(_formatted(site.text, (_number(*each) for each in list(islice(stream, bits)))).encode())
        else:
            pieces.append(site.text.encode())
    cut = "\n[qdlab: the rest of the output is left out]\n" * (len(records) > _MOST_RECORDS)
    return b"".join(pieces).decode(errors="replace") + cut


def _number(site: Site, bits: int) -> int | float:
    return _decoded(site.text, np.array(bits, np.uint64)).item()


def _shown(number: int | float) -> str:
    return f"{number:g}" if isinstance(number, float) else str(number)


def _formatted(template: str, arguments: Iterator[int | float]) -> str:
    def convert(found: re.Match[str]) -> str:
        if not found[1]:
            return "%"
        value, pattern = next(arguments, 0), re.sub("[hlz]", "", found[0]).replace("p", "#x")
        try:
            return pattern % (value if found[1] in "fFeEgG" else int(value))
        except (ValueError, OverflowError):
            return str(value)

    return _CONVERSION.sub(convert, template)


def _memref(rank: int, stream: Iterator[tuple[Site, int]]) -> str:
    layout = [int(_number(*each)) for each in islice(stream, 2 * rank + 1)]
    sizes, strides = layout[1 : rank + 1], layout[rank + 1 :]
    elements = iter([_shown(_number(*each)) for each in islice(stream, max(math.prod(sizes), 0))])

    def nested(axis: int) -> str:
        if axis == len(sizes):
            return next(elements, "…")
        between = ",   " if axis == rank - 1 else ", \n" + " " * (axis + 1)
        return f"[{between.join(nested(axis + 1) for _ in range(min(sizes[axis], _MOST_RECORDS)))}]"

    head = f"Unranked Memref base@ = 0x0 rank = {rank} offset = {sum(layout[:1])} sizes = {sizes} strides = {strides}"
    return f"{head} data = \n{nested(0) if rank else f'[{nested(0)}]'}\n"
