"""The traces behind the latest widgets. Jupyter keeps every widget alive, so a widget does not hold its own."""

from typing import Final

from msgspec.structs import replace

from qdlab.errors import QdlabError
from qdlab.trace import Trace
from qdlab.views import sharing

MOST_BYTES: Final = 256 << 20
"""Of arrays."""
MOST_LINES: Final = 1_500_000
"""Of IR, over all steps. Past that, the older traces keep their arrays, and lose their steps."""
_LINES_A_STEP: Final = 50
"""A step that changes nothing takes room too."""
_GONE: Final = "The kernel has let go of this trace for newer ones; run the cell again."
_whole: Final[dict[str, Trace]] = {}
_arrays: Final[dict[str, Trace]] = {}
"""Both by token, the least recently used first."""


def hold(token: str, trace: Trace) -> None:
    """Keep a trace, and let go of the oldest others until they all fit."""
    release(token)
    _whole[token] = trace
    _arrays[token] = replace(trace, kernels=[replace(kernel, steps=[]) for kernel in trace.kernels])
    while len(_arrays) > 1 and _bytes_held() > MOST_BYTES:
        release(next(iter(_arrays)))
    while len(_whole) > 1 and _lines_held() > MOST_LINES:
        del _whole[next(iter(_whole))]


def release(token: str) -> None:
    _whole.pop(token, None)
    _arrays.pop(token, None)


def _bytes_held() -> int:
    kernels = [kernel for trace in list(_arrays.values()) for kernel in trace.kernels]
    return sum(len(blob.data) for blob in {array.blob for kernel in kernels for array in sharing.arrays_of(kernel)})


def _lines_held() -> int:
    kernels = [kernel for trace in list(_whole.values()) for kernel in trace.kernels]
    lines = sum(map(len, {part for kernel in kernels for step in kernel.steps for part in step.parts}))
    return lines + _LINES_A_STEP * sum(len(kernel.steps) for kernel in kernels)


def whole(token: str) -> Trace:
    """It is then the last to be let go of."""
    if token not in _whole:
        raise QdlabError(_GONE)
    for held in (_whole, _arrays):
        held[token] = held.pop(token)
    return _whole[token]


def with_arrays(token: str) -> Trace:
    """It has no steps."""
    if token not in _arrays:
        raise QdlabError(_GONE)
    return _arrays[token]
