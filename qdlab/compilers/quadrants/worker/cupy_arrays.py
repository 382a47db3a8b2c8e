"""Let kernels take CuPy's arrays, which Quadrants does not know."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from qdlab.compilers.python.pickling import kind_of
from qdlab.compilers.quadrants.worker import device
from qdlab.compilers.quadrants.worker.library import kernels
from qdlab.compilers.quadrants.worker.wrapping import theirs, wrap


class _OnDevice(np.ndarray[Any, Any]):
    """NumPy's description of a GPU's memory. Quadrants asks the driver where an address lies, and copies nothing."""

    def __repr__(self) -> str:
        return f"<CuPy array of {self.dtype}, shape {self.shape}>"  # the host cannot read the elements

    __str__ = __repr__


def accept() -> None:
    wrap(kernels.Kernel, "__call__", _call)


def _call(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if "cupy" not in sys.modules:
        return original(*arguments, **named)
    copies: list[tuple[Any, Any]] = []

    def converted(value: Any) -> Any:
        if kind_of(value) != "cupy":
            return value
        if not value.flags.c_contiguous:
            raise theirs(ValueError("A kernel needs a contiguous array; pass cupy.ascontiguousarray of it."))
        if not device.on_card() or not value.size:
            copies.append((value, value.get()))
            return copies[-1][1]
        device.synchronize()  # CuPy may have written it on another stream
        layout = {"shape": value.shape, "typestr": value.dtype.str, "data": (value.data.ptr, False), "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=layout)).view(_OnDevice)

    result = original(*map(converted, arguments), **{name: converted(value) for name, value in named.items()})
    for array, copy in copies:
        array.set(copy)
    return result
