"""The process that holds a CUDA context. A kernel's fault ruins the context, and so costs only this process."""

import ctypes
import importlib
import math
import os
import re
import statistics
import tempfile
from typing import Final, NamedTuple

from qdlab.run.cuda import cuda_errors, ptx_text
from qdlab.run.cuda.cupy_device import CupyDevice
from qdlab.run.launch import Launch, Parameters, Region, Result, Unfit, require_fit

_TIMED_LAUNCHES: Final = 5
_LONG: Final = 0.1
"""A kernel that takes this many seconds is timed only once more."""


class Measured(NamedTuple):
    seconds: float
    registers: int
    shared: int
    occupancy: float


class Failed(NamedTuple):
    reason: str
    was_launched: bool


class _Module:
    def __init__(self, layer: str, ptx: str) -> None:
        self._card: CupyDevice = importlib.import_module(layer).CupyDevice(ptx)
        self._sizes = {name: entry.sizes for name, entry in ptx_text.entries(ptx).items()}
        self._variables = set(re.findall(r"^(?:\.\w+ +)?\.(?:global|const) (?:\.\w+ +|\d+ +)+([\w$]+)", ptx, re.M))

    def perform(self, launch: Launch, *, warms_up: bool) -> tuple[list[Region], bytes, Measured]:
        """The results are those of the first launch. If that `warms_up`, more from the same memory are timed."""
        card, sizes = self._card, [len(each.data) for each in launch.buffers]
        require_fit(launch.kernel, [len(each.data) for each in launch.parameters], self._sizes.get(launch.kernel))
        function = card.function(launch.kernel, launch.shared)
        # The spare byte keeps a pointer to one buffer's end apart from a pointer to the next.
        addresses = [
            card.variable(each.symbol) if each.symbol in self._variables else card.allocate(len(each.data) + 1)
            for each in launch.buffers
        ]
        contents = [each.placed(addresses) for each in launch.buffers]
        parameters = Parameters([each.placed(addresses) for each in launch.parameters])
        arguments = function, *launch.grid, *launch.block, launch.shared, card.stream().ptr, parameters.address, 0

        def once() -> float:
            for address, data in zip(addresses, contents, strict=True):
                card.write(address, data)
            return card.timed(lambda: card.launch(*arguments))

        seconds, printed = once(), _take_printed()
        after = [card.read(address, size) for address, size in zip(addresses, sizes, strict=True)]
        if warms_up:
            seconds = statistics.median(once() for _ in range(1 if seconds > _LONG else _TIMED_LAUNCHES))
            _take_printed()
        for each, address in zip(launch.buffers, addresses, strict=True):
            if each.symbol not in self._variables:
                card.free(address)
        regions = [Region.found(data, addresses, sizes) if launch.stores_pointers else Region(data) for data in after]
        return regions, printed, Measured(seconds, *card.figures(function, math.prod(launch.block), launch.shared))


def _take_printed() -> bytes:
    """The driver writes a kernel's `printf` to C's standard output, which here is a file."""
    ctypes.CDLL(None).fflush(None)
    printed = os.pread(1, 1 << 22, 0)
    os.ftruncate(1, 0)
    os.lseek(1, 0, os.SEEK_SET)
    return printed


_loaded: list[_Module] = []


def keep_printed() -> None:
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 1)


def load(layer: str, ptx: str) -> Failed | None:
    try:
        _loaded[:] = [_Module(layer, ptx)]
    except Exception as error:
        return Failed(cuda_errors.explained(error), was_launched=False)
    _take_printed()
    return None


def launch(given: Launch, warms_up: bool) -> tuple[Result, Measured] | Failed:
    if not _loaded:
        return Failed("the process that holds the GPU was ended", was_launched=True)
    try:
        regions, text, measured = _loaded[0].perform(given, warms_up=warms_up)
    except Unfit as error:
        return Failed(str(error), was_launched=False)
    except Exception as error:
        return Failed(cuda_errors.explained(error), was_launched=True)
    return Result(regions, text), measured
