"""Launch Triton's PTX on the virtual GPU, in this process."""

import contextlib
import functools
import math
import time
from collections.abc import Generator, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from qdlab.execute.virtual_gpu.errors import Lack
from qdlab.execute.virtual_gpu.memory import Mapping
from qdlab.execute.virtual_gpu.processor import Kernel, Processor
from qdlab.languages.ptx.convergence import converged
from qdlab.run.cpu.layout import WARP
from qdlab.run.launch import Launch
from qdlab.run.recorded import Recorded, View

Storage = NDArray[np.uint8]
_MARGIN: Final = 256 << 20
_ALIGNMENT: Final = 1 << 12
_MOST_UNOPTIMISED: Final = 4096
"""Threads in a launch."""
_SECONDS_A_LINE: Final = 1e-3
"""What optimising takes."""
_processor = functools.cache(Processor)


@contextlib.contextmanager
def fenced(storages: Sequence[Storage], addresses: Sequence[int]) -> Generator[list[int]]:
    """Gives the addresses of copies with a wide margin, so that a kernel which leaves its tensor harms nothing."""
    places, copies = list[int](), list[Storage]()
    for storage, address in zip(storages, addresses, strict=True):
        mapping, start = Mapping.of(len(storage) + 2 * _MARGIN), _MARGIN + address % _ALIGNMENT
        copies.append(np.frombuffer(mapping.pages, np.uint8, len(storage), start))
        copies[-1][:] = storage
        places.append(mapping.address + start)
    yield places
    for storage, copy in zip(storages, copies, strict=True):
        if not np.array_equal(storage, copy):  # an input may be read-only
            storage[:] = copy


class Module:
    """The PTX of one kernel. Optimising it takes longer than a small launch, so that waits until it would pay."""

    def __init__(self, ptx: str) -> None:
        self._ptx, self._lines = ptx, ptx.count("\n")
        self._kernels: dict[int, Kernel] = {}
        self._seconds = 0.0

    def _kernel(self, threads: int) -> Kernel:
        is_light = 0 < threads <= _MOST_UNOPTIMISED and self._seconds < self._lines * _SECONDS_A_LINE
        level = int(1 in self._kernels or not is_light)
        if level not in self._kernels:
            (self._kernels[level],) = _processor().load(converged(self._ptx), level).values()
        return self._kernels[level]

    def launch(self, record: Recorded, addresses: Sequence[int]) -> str:
        """With the storages at these addresses. Gives what it printed. Raises DriverError."""
        block = (record.warps * WARP, 1, 1)
        kernel = self._kernel(threads := math.prod(record.grid) * block[0])
        scratch = Mapping.of(record.scratch + _ALIGNMENT)
        parameters: list[bytes] = []
        for _, _, value in record.arguments:
            if isinstance(value, View):
                parameters.append((addresses[value.storage] + value.offset).to_bytes(8, "little"))
            else:
                parameters.append(value)
        parameters += [scratch.address.to_bytes(8, "little"), bytes(8)]  # the second is the profiler's
        if [len(each) for each in parameters] != kernel.sizes:
            raise Lack("it has no tensor memory accelerator, whose descriptors the kernel takes")
        printed, start = list[str](), time.perf_counter()
        if threads:
            kernel(Launch("", record.grid, block, record.shared, [], []), parameters, printed.append)
        self._seconds += time.perf_counter() - start
        return "".join(printed)
