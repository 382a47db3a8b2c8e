"""The parts of a trace's whole arrays that a reader zooms in on."""

import base64
from typing import Any

import msgspec

from qdlab.errors import QdlabError
from qdlab.trace import Array, Kernel, Trace
from qdlab.views import thinning


class Request(msgspec.Struct):
    kernel: int
    box: list[tuple[int, int]]
    """The start and the stop along each axis."""
    side: int
    """About how many elements can be shown along each side of a picture."""
    launch: int | None = None
    """None for the kernel's mismatch."""
    value: int = 0


def answer(trace: Trace, request: Request) -> list[dict[str, Any]]:
    """That part of each of a value's arrays, as the viewer unpacks them."""
    arrays = _arrays(trace.kernels[request.kernel], request)
    if any(array.every for array in arrays):
        raise QdlabError("This trace holds only a preview.")
    box = tuple(slice(start, stop) for start, stop in request.box)
    parts = [Array.of(array.numpy()[box]) for array in arrays]
    most_bytes = request.side**2 * parts[0].numpy().itemsize
    if request.launch is None:
        parts = thinning.pair(parts[0], parts[1], most_bytes)
    else:
        parts = [thinning.preview(part, most_bytes) for part in parts]
    return [msgspec.to_builtins(part, enc_hook=lambda blob: base64.b64encode(blob.data).decode()) for part in parts]


def _arrays(kernel: Kernel, request: Request) -> list[Array]:
    if request.launch is None:
        found = [kernel.mismatch.expected_array, kernel.mismatch.actual_array] if kernel.mismatch else []
    else:
        value = next(each for each in kernel.launches if each.number == request.launch).values[request.value]
        found = [value.before, value.after]
    return [array for array in found if array]
