"""Memory and time on whichever device Quadrants runs on. CUDA is reached through the driver that it has loaded."""

import ctypes
from collections.abc import Callable, Generator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any, Final, NamedTuple

from qdlab.compilers.quadrants.worker.wrapping import theirs
from qdlab.run.cuda.device import CAPABILITY_MAJOR, CAPABILITY_MINOR

_MEMORY_TYPE: Final = 2  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE
_ON_DEVICE: Final = 2  # CU_MEMORYTYPE_DEVICE

_driver: ctypes.CDLL | None = None
_is_virtual = False
_context: Final = c_void_p()


class Region(NamedTuple):
    address: int
    size: int


class DeviceError(RuntimeError):
    """The driver's name and words for a failure, which is most often that of the kernel before."""


def use(*, cuda: bool, is_virtual: bool) -> None:
    """Call after each `qd.init`. The virtual GPU's memory is the host's, and its work is never pending."""
    global _driver, _is_virtual
    _driver, _is_virtual = ctypes.CDLL("libcuda.so") if cuda else None, is_virtual
    if cuda:
        _call("cuDevicePrimaryCtxRetain", byref(_context), 0)


def on_cuda() -> bool:
    return _driver is not None


def on_card() -> bool:
    return on_cuda() and not _is_virtual


def name() -> str:
    text = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", text, len(text), 0)
    return text.value.decode(errors="replace")


def capability() -> int:
    """90 for 9.0."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("cuDeviceGetAttribute", byref(major), CAPABILITY_MAJOR, 0)
    _call("cuDeviceGetAttribute", byref(minor), CAPABILITY_MINOR, 0)
    return 10 * major.value + minor.value


def _call(function: str, *arguments: Any) -> None:
    assert _driver is not None
    if status := _driver[function](*arguments):
        code, words = ctypes.c_char_p(b"an unknown error"), ctypes.c_char_p(b"")
        _driver.cuGetErrorName(status, byref(code))
        _driver.cuGetErrorString(status, byref(words))
        raise theirs(DeviceError(f"CUDA Error {(code.value or b'').decode()}: {(words.value or b'').decode()}"))


def synchronize() -> None:
    """Wait for every stream. What kernels have printed comes out now."""
    if on_card():
        _call("cuCtxSetCurrent", _context)  # the program may launch from any thread
        _call("cuCtxSynchronize")


def _is_on_device(address: int) -> bool:
    kind = ctypes.c_uint()
    if _driver is None or _is_virtual or _driver.cuPointerGetAttribute(byref(kind), _MEMORY_TYPE, c_uint64(address)):
        return False
    return kind.value == _ON_DEVICE


def bytes_at(address: int, size: int) -> memoryview:
    """The host's memory itself, or a copy of the GPU's."""
    if not size:
        return memoryview(bytearray())
    if not _is_on_device(address):
        return memoryview((ctypes.c_char * size).from_address(address)).cast("B")
    copy = (ctypes.c_char * size)()
    _call("cuMemcpyDtoH_v2", copy, c_uint64(address), c_size_t(size))
    return memoryview(copy).cast("B")


def put(address: int, data: bytes) -> None:
    if data and _is_on_device(address):
        _call("cuMemcpyHtoD_v2", c_uint64(address), data, c_size_t(len(data)))
    elif data:
        ctypes.memmove(address, data, len(data))


@contextmanager
def allocated(size: int) -> Generator[Region]:
    """Memory that a kernel can use with no transfer."""
    if _driver is None or not size:
        words = (c_uint64 * (size // 8 + 1))()
        yield Region(ctypes.addressof(words), size)
        return
    address = c_uint64()
    _call("cuMemAlloc_v2", byref(address), c_size_t(size))
    try:
        yield Region(address.value, size)
    finally:
        _driver.cuMemFree_v2(address)


def seconds_of(launch: Callable[[], None]) -> float:
    """Between two CUDA events on the default stream."""
    start, end, milliseconds = c_void_p(), c_void_p(), ctypes.c_float()
    for event in (start, end):
        _call("cuEventCreate", byref(event), 0)
    try:
        _call("cuEventRecord", start, None)
        launch()
        _call("cuEventRecord", end, None)
        _call("cuEventSynchronize", end)
        _call("cuEventElapsedTime", byref(milliseconds), start, end)
    finally:
        for event in (start, end):
            _call("cuEventDestroy_v2", event)
    return milliseconds.value / 1000
