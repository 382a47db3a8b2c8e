"""The calls of CUDA's driver API. Every stream is synchronous, so work is done when its call returns."""

import ctypes
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final, Protocol, TypeVar, cast

from qdlab.execute.virtual_gpu.errors import DriverError, Lack, Status
from qdlab.execute.virtual_gpu.graphs import Condition, ConditionalNode, Graph, KernelNode
from qdlab.execute.virtual_gpu.memory import Memory
from qdlab.execute.virtual_gpu.processor import Processor
from qdlab.run.cpu import layout
from qdlab.run.cuda import occupancy
from qdlab.run.cuda.device import CAPABILITY_MAJOR, CAPABILITY_MINOR
from qdlab.run.launch import Launch

T = TypeVar("T")
NAME: Final = "qdlab virtual GPU"
_VERSION: Final = 12080
MEMORY: Final = 16 << 30
MULTIPROCESSORS: Final = 32
_BLOCKS_PER_MULTIPROCESSOR: Final = 16
_ATTRIBUTES: Final = {
    1: layout.MOST_THREADS,  # MAX_THREADS_PER_BLOCK
    2: layout.MOST_THREADS,  # MAX_BLOCK_DIM_X
    10: layout.WARP,  # WARP_SIZE
    13: 1_000_000,  # CLOCK_RATE, in kHz
    16: MULTIPROCESSORS,  # MULTIPROCESSOR_COUNT
    39: 2048,  # MAX_THREADS_PER_MULTIPROCESSOR
    88: 0,  # PAGEABLE_MEMORY_ACCESS
    100: 0,  # PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES
    106: _BLOCKS_PER_MULTIPROCESSOR,  # MAX_BLOCKS_PER_MULTIPROCESSOR
    115: 1,  # MEMORY_POOLS_SUPPORTED
}
_MOST_SHARED: Final = 97  # MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
_MEMORY_TYPE: Final = 2  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE
_FAT_BINARY: Final = b"\x50\xed\x55\xba"
_CONTEXT: Final = 1
_TYPES: Final = {"p": ctypes.c_size_t, "i": ctypes.c_uint, "s": ctypes.c_char_p}
"""A pointer, a size or a handle; an integer; a string."""

_Call = Callable[..., None]
CALLS: Final[dict[str, tuple[str, _Call]]] = {}
"""The types of the first arguments of each, and what it does."""
_callbacks: Final[list[object]] = []
"""The library is never unloaded, so what it calls must never be collected."""


def _answers(names: str, types: str = "") -> Callable[[_Call], _Call]:
    def enter(call: _Call) -> _Call:
        CALLS.update(dict.fromkeys(names.split(), (types, call)))
        return call

    return enter


def _put(address: int, value: int) -> None:
    ctypes.c_size_t.from_address(address).value = value


def _put_int(address: int, value: int) -> None:
    ctypes.c_int.from_address(address).value = value


class Function(Protocol):
    @property
    def sizes(self) -> Sequence[int]: ...

    def __call__(self, launch: Launch, parameters: Sequence[bytes], /) -> None: ...


class Driver:
    def __init__(self, sm: int, on_lack: Callable[[str], None], on_bug: Callable[[Exception], None]) -> None:
        self.prebuilt: Mapping[str, Function] = {}
        """What stands for the kernels of a module that comes as machine code."""
        self.rewrite: Callable[[str], str] = str
        """Gives the PTX to run in place of what is loaded."""
        self._sm, self._on_lack, self._on_bug = sm, on_lack, on_bug
        self._memory, self._processor = Memory(), Processor()
        self._lock = threading.RLock()
        self._numbers = itertools.count(_CONTEXT + 1)
        self._handles: dict[int, Any] = {}
        self._words: dict[int, bytes] = {}
        self._strings: dict[bytes, ctypes.Array[ctypes.c_char]] = {}

    def attach(self, path: str) -> None:
        """Load the library, whose own name then answers a `dlopen("libcuda.so")`."""
        library = ctypes.CDLL(path)
        names = (ctypes.c_char_p.in_dll(library, "qdlab_names").value or b"").decode().split()
        table = (ctypes.c_void_p * len(names)).in_dll(library, "qdlab_calls")
        for at, name in enumerate(names):
            types, call = CALLS.get(name, ("", partial(Driver._refuse, name=name)))
            callback = ctypes.CFUNCTYPE(ctypes.c_int, *(_TYPES[each] for each in types))(partial(self._status, call))
            _callbacks.append(callback)
            table[at] = ctypes.cast(callback, ctypes.c_void_p)

    def _refuse(self, name: str) -> None:
        raise Lack(f"it has no `{name}`")

    def _status(self, call: _Call, *arguments: object) -> int:
        try:
            with self._lock:
                call(self, *arguments)
        except DriverError as error:
            if isinstance(error, Lack):
                self._on_lack(str(error))
            self._words[error.status] = f"on the virtual GPU: {error}".encode()
            return error.status
        except BaseException as error:  # a callback that raises would report success
            self._on_bug(error if isinstance(error, Exception) else RuntimeError(repr(error)))
            return Status.UNKNOWN
        return 0

    def _new(self, place: int, thing: object) -> None:
        self._handles[number := next(self._numbers)] = thing
        _put(place, number)

    def thing(self, handle: int, kind: type[T]) -> T:
        if not isinstance(found := self._handles.get(handle), kind):
            raise DriverError(Status.INVALID_HANDLE, "the handle is of nothing, or of something else")
        return found

    def _string(self, place: int, text: bytes) -> None:
        _put(place, ctypes.addressof(self._strings.setdefault(text, ctypes.create_string_buffer(text))))

    # The device and its context

    @_answers(
        "cuInit cuCtxSetCurrent cuCtxSetLimit cuCtxSynchronize cuStreamSynchronize cuStreamWaitEvent "
        "cuEventSynchronize cuMemAdvise cuMemPoolSetAttribute cuMemPoolTrimTo cuFuncSetAttribute"
    )
    def _nothing(self) -> None:
        """There is nothing to wait for, to tune or to reserve."""

    @_answers("cuGetErrorName", "ip")
    def _error_name(self, status: int, place: int) -> None:
        self._string(place, f"CUDA_ERROR_{Status(status).name}".encode() if status else b"CUDA_SUCCESS")

    @_answers("cuGetErrorString", "ip")
    def _error_string(self, status: int, place: int) -> None:
        self._string(place, self._words.get(status, b""))

    @_answers("cuDriverGetVersion", "p")
    def _version(self, place: int) -> None:
        _put_int(place, _VERSION)

    @_answers("cuDeviceGetCount", "p")
    def _count(self, place: int) -> None:
        _put_int(place, 1)

    @_answers("cuDeviceGet", "p")
    def _device(self, place: int) -> None:
        _put_int(place, 0)

    @_answers("cuDeviceGetName", "pi")
    def _name(self, place: int, size: int) -> None:
        text = NAME.encode()[: size - 1] + b"\0"
        ctypes.memmove(place, text, len(text))

    @_answers("cuDeviceGetAttribute", "pi")
    def _attribute(self, place: int, attribute: int) -> None:
        major, minor = divmod(self._sm, 10)
        own = {CAPABILITY_MAJOR: major, CAPABILITY_MINOR: minor, _MOST_SHARED: occupancy.most_shared(self._sm)}
        if attribute not in own and attribute not in _ATTRIBUTES:
            raise Lack(f"it has no device attribute {attribute}")
        _put_int(place, (own | _ATTRIBUTES)[attribute])

    @_answers("cuCtxCreate_v2 cuCtxGetCurrent cuDevicePrimaryCtxRetain cuDeviceGetDefaultMemPool", "p")
    def _context(self, place: int) -> None:
        _put(place, _CONTEXT)

    # Memory

    @_answers("cuMemGetInfo_v2", "pp")
    def _memory_size(self, unused: int, total: int) -> None:
        _put(unused, MEMORY)
        _put(total, MEMORY)

    @_answers("cuMemAlloc_v2 cuMemAllocAsync cuMemAllocManaged", "pp")
    def _allocate(self, place: int, size: int) -> None:
        _put(place, self._memory.allocate(size))

    @_answers("cuMemAllocHost_v2", "pp")
    def _allocate_on_host(self, place: int, size: int) -> None:
        _put(place, self._memory.allocate(size, on_host=True))

    @_answers("cuMemFree_v2 cuMemFreeAsync cuMemFreeHost", "p")
    def _free(self, address: int) -> None:
        self._memory.free(address)

    @_answers("cuPointerGetAttribute", "pip")
    def _pointer_attribute(self, place: int, attribute: int, address: int) -> None:
        if attribute != _MEMORY_TYPE:
            raise Lack(f"it has no pointer attribute {attribute}")
        _put_int(place, 1 if self._memory.holder(address).is_on_host else 2)

    @_answers("cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2", "ppp")
    def _upload(self, target: int, source: int, size: int) -> None:
        self._memory.copy(target, source, size, on_device=(target,))

    @_answers("cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2", "ppp")
    def _download(self, target: int, source: int, size: int) -> None:
        self._memory.copy(target, source, size, on_device=(source,))

    @_answers("cuMemcpyDtoD_v2", "ppp")
    def _copy(self, target: int, source: int, size: int) -> None:
        self._memory.copy(target, source, size, on_device=(target, source))

    @_answers("cuMemsetD8_v2 cuMemsetD8Async", "pip")
    def _fill_bytes(self, address: int, value: int, count: int) -> None:
        self._memory.fill(address, bytes([value & 0xFF]), count)

    @_answers("cuMemsetD32_v2", "pip")
    def _fill_words(self, address: int, value: int, count: int) -> None:
        self._memory.fill(address, value.to_bytes(4, "little"), count)

    # Modules and launches

    @_answers("cuModuleLoadData cuModuleLoadDataEx", "ps")
    def _load(self, place: int, image: bytes) -> None:
        if image.startswith(_FAT_BINARY):
            self._new(place, self.prebuilt)
        else:
            self._new(place, self._processor.load(self.rewrite(image.decode(errors="replace"))))

    @_answers("cuModuleGetFunction", "pps")
    def _function(self, place: int, module: int, name: bytes) -> None:
        functions = cast("dict[str, object]", self.thing(module, dict))
        if function := functions.get(name.decode(errors="replace")):
            self._new(place, function)
        elif functions is self.prebuilt:
            raise Lack(f"it runs only PTX, and `{name.decode(errors='replace')}` comes as machine code")
        else:
            raise DriverError(Status.NOT_FOUND, "the module has no such kernel")

    def _bound(self, handle: int, sizes: Sequence[int], table: int) -> Callable[[], None]:
        """The parameters are copied now."""
        function: Function = self._handles[handle]
        x, y, z, width, height, depth, shared = sizes
        if shared > occupancy.most_shared(self._sm):
            raise DriverError(Status.INVALID_VALUE, f"sm_{self._sm} has no {shared:,} bytes of shared memory")
        addresses = (ctypes.c_size_t * len(function.sizes)).from_address(table)
        parameters = [ctypes.string_at(address, size) for address, size in zip(addresses, function.sizes, strict=True)]
        return partial(function, Launch("", (x, y, z), (width, height, depth), shared, [], []), parameters)

    @_answers("cuLaunchKernel", "piiiiiiipp")
    def _launch(self, function: int, *rest: int) -> None:
        *sizes, _stream, parameters = rest
        self._bound(function, sizes, parameters)()

    @_answers("cuOccupancyMaxActiveBlocksPerMultiprocessor", "p")
    def _occupancy(self, place: int) -> None:
        _put_int(place, 1)  # blocks run one after another

    @_answers("cuFuncGetAttribute", "p")
    def _function_attribute(self, place: int) -> None:
        _put_int(place, 0)  # a profiler asks for registers and the like, which it has none of

    # Streams and events

    @_answers("cuStreamCreate cuEventCreate", "p")
    def _create(self, place: int) -> None:
        self._new(place, 0.0)

    @_answers("cuStreamDestroy_v2 cuEventDestroy cuEventDestroy_v2 cuGraphDestroy cuGraphExecDestroy", "p")
    def _destroy(self, handle: int) -> None:
        self._handles.pop(handle, None)

    @_answers("cuEventRecord", "p")
    def _record(self, event: int) -> None:
        self._handles[event] = time.perf_counter()

    @_answers("cuEventElapsedTime", "ppp")
    def _elapsed(self, place: int, start: int, end: int) -> None:
        ctypes.c_float.from_address(place).value = 1000 * (self.thing(end, float) - self.thing(start, float))

    # Graphs

    @_answers("cuGraphCreate", "p")
    def _create_graph(self, place: int) -> None:
        self._new(place, Graph())

    @_answers("cuGraphAddEmptyNode", "p")
    def _add_empty_node(self, place: int) -> None:
        _put(place, next(self._numbers))

    @_answers("cuGraphAddKernelNode", "ppppp")
    def _add_kernel_node(self, place: int, graph: int, _after: int, _count: int, description: int) -> None:
        node = KernelNode.from_address(description)
        self.thing(graph, Graph).nodes.append(self._bound(node.function, node.sizes, node.parameters))
        _put(place, next(self._numbers))

    @_answers("cuGraphConditionalHandleCreate", "pppii")
    def _create_condition(self, place: int, graph: int, _context: int, default: int, is_assigned: int) -> None:
        self.thing(graph, Graph).conditions.append(condition := Condition(default if is_assigned else None))
        self._new(place, condition)

    @_answers("cuGraphAddNode", "ppppp")
    def _add_node(self, place: int, graph: int, _after: int, _count: int, description: int) -> None:
        node = ConditionalNode.from_address(description)
        body = self.thing(graph, Graph).add_conditional(node, self.thing(node.handle, Condition))
        node.bodies = ctypes.addressof(body.handle)
        self._new(node.bodies, body)
        _put(place, next(self._numbers))

    @_answers("cuGraphInstantiate", "pp")
    def _instantiate(self, place: int, graph: int) -> None:
        self._new(place, self.thing(graph, Graph))

    @_answers("cuGraphLaunch", "p")
    def _launch_graph(self, graph: int) -> None:
        self.thing(graph, Graph).launch()
