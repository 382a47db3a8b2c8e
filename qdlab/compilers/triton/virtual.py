"""Launch Triton's PTX on the virtual GPU, in this process."""

import contextlib
import functools
import math
from collections.abc import Generator, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from qdlab.execute.virtual_gpu.errors import Lack
from qdlab.execute.virtual_gpu.memory import Mapping
from qdlab.execute.virtual_gpu.processor import Kernel, Processor
from qdlab.run.launch import Launch
from qdlab.run.recorded import Recorded, View

Storage = NDArray[np.uint8]
_MARGIN: Final = 256 << 20
_ALIGNMENT: Final = 1 << 12
_THREADS_IN_WARP: Final = 32
_processor = functools.cache(Processor)


def load(ptx: str) -> Kernel:
    """Raises DriverError."""
    (kernel,) = _processor().load(ptx).values()
    return kernel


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


def launch(kernel: Kernel, record: Recorded, addresses: Sequence[int]) -> str:
    """With the storages at these addresses. Gives what it printed. Raises DriverError."""
    if not math.prod(record.grid):
        return ""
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
    printed: list[str] = []
    block = (record.warps * _THREADS_IN_WARP, 1, 1)
    kernel(Launch("", record.grid, block, record.shared, [], []), parameters, printed.append)
    return "".join(printed)
