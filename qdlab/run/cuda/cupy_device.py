"""Every call of CuPy that qdlab makes. Nothing here decides anything, because only a GPU can test it."""

import ctypes
import importlib
import sys
from collections.abc import Callable
from typing import Any


class CupyDevice:
    """One PTX module, loaded on each GPU as it is first used there. CUDA's errors have their number as `status`."""

    def __init__(self, ptx: str) -> None:
        self._cupy: Any = importlib.import_module("cupy")
        self._cuda = cuda = self._cupy.cuda
        self._ptx = ptx.encode()
        self._modules: dict[int, Any] = {}
        self.current: Callable[[], int] = cuda.runtime.getDevice
        """The number of this thread's GPU."""
        self.select: Callable[[int], None] = cuda.runtime.setDevice
        """From CUDA 12 on, it also binds that GPU's context to this thread, which the driver's calls need."""
        self.array_type: type = self._cupy.ndarray
        self.launch: Callable[..., None] = cuda.driver.launchKernel
        """Takes the function, the grid's and the block's x, y and z, shared bytes, stream, parameters, and 0."""
        self.stream: Callable[[], Any] = cuda.get_current_stream
        self.empty: Callable[..., Any] = self._cupy.empty
        self.copy: Callable[[Any, Any], None] = self._cupy.copyto
        self._module()

    def _module(self) -> Any:
        number = self.current()
        if number not in self._modules:
            module = self._cuda.Module()
            module.load(self._ptx)
            self._modules[number] = module
        return self._modules[number]

    def function(self, name: str, shared: int) -> int:
        """On the current GPU, for launches with so many bytes of dynamic shared memory."""
        driver, function = self._cuda.driver, self._module().get_function(name).ptr
        # By default a block may have 48 KiB, with its static shared memory. The limit is only ever raised.
        limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if shared > driver.funcGetAttribute(limit, function):
            driver.funcSetAttribute(function, limit, shared)
        return function

    def variable(self, name: str) -> int:
        return self._module().get_global_var(name)

    def allocate(self, size: int) -> int:
        return self._cuda.runtime.malloc(size)

    def free(self, address: int) -> None:
        self._cuda.runtime.free(address)

    def write(self, address: int, data: bytes) -> None:
        source = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
        self._cuda.runtime.memcpy(address, source, len(data), self._cuda.runtime.memcpyHostToDevice)

    def read(self, address: int, size: int) -> bytes:
        target = ctypes.create_string_buffer(size)
        self._cuda.runtime.memcpy(ctypes.addressof(target), address, size, self._cuda.runtime.memcpyDeviceToHost)
        return target.raw

    def timed(self, work: Callable[[], None]) -> float:
        """Seconds on the device. Waits for the end, so that an error of the kernel's is raised here."""
        start, end = self._cuda.Event(), self._cuda.Event()
        self._cuda.runtime.deviceSynchronize()
        start.record()
        work()
        end.record()
        self._cuda.runtime.deviceSynchronize()
        return self._cuda.get_elapsed_time(start, end) / 1000

    def figures(self, function: int, threads: int, shared: int) -> tuple[int, int, float]:
        """Registers, bytes of static shared memory, and occupancy."""
        driver = self._cuda.driver
        blocks = driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared)
        most = self._cuda.Device().attributes["MaxThreadsPerMultiProcessor"]
        return (
            driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_NUM_REGS, function),
            driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function),
            blocks * -(-threads // 32) * 32 / most,
        )


def is_array(value: object) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def overlap(one: Any, other: Any) -> bool:
    cupy = sys.modules["cupy"]
    return bool(cupy.may_share_memory(one, other) and cupy.shares_memory(one, other))


def download(array: Any) -> Any:
    return array.get()


def upload(array: Any, values: Any) -> None:
    with array.device:
        array[...] = sys.modules["cupy"].asarray(values)
