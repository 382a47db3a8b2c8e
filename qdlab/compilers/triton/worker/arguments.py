"""A launch's arguments as the kernel's parameters: numbers, and views into storages."""

import ctypes
import gc
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from qdlab.compilers.triton.library import nvidia_driver
from qdlab.run.cpu.layout import WARP
from qdlab.run.launch import Shape
from qdlab.run.recorded import ALIGNMENT, DTYPES, Argument, Recorded, View, dtype_of


class Array(np.ndarray[Any, Any]):
    """A NumPy array with what Triton asks of a tensor."""

    def data_ptr(self) -> int:
        return self.ctypes.data


def _with_pointers(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return cast(NDArray[Any], value).view(Array)
    if isinstance(value, tuple):
        items = [_with_pointers(each) for each in cast(tuple[Any, ...], value)]
        if any(map(operator.is_not, items, cast(tuple[Any, ...], value))):
            return getattr(cast(Any, value), "_make", tuple)(items)
    return cast(Any, value)


def run_with_arrays(function: Any, run: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    """Stands for `JITFunction.run`."""
    return run(function, *map(_with_pointers, given), **{name: _with_pointers(each) for name, each in named.items()})


class _Extent(NamedTuple):
    start: int
    end: int
    on_gpu: Any = None
    """torch's storage, if the memory is not this process's."""


class _Tensor(NamedTuple):
    extent: _Extent
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _of_torch(tensor: Any) -> _Tensor:
    storage, size = tensor.untyped_storage(), tensor.element_size()
    extent = _Extent(storage.data_ptr(), storage.data_ptr() + storage.nbytes(), storage if storage.is_cuda else None)
    dtype = str(tensor.dtype).removeprefix("torch.")
    if not (hasattr(np, dtype) or hasattr(ml_dtypes, dtype)):
        dtype = f"uint{8 * size}"
    return _Tensor(extent, tensor.data_ptr(), dtype, tuple(tensor.shape), tuple(size * n for n in tensor.stride()))


def _tensor(value: Any, spelled: str) -> _Tensor | None:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _of_torch(value)
    if isinstance(value, np.ndarray):
        array = owner = cast(NDArray[Any], value)
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        (low, high), (start, end) = byte_bounds(array), byte_bounds(owner)
        extent = _Extent(min(low, start), max(high, end))
        return _Tensor(extent, array.ctypes.data, array.dtype.name, array.shape, array.strides)
    if hasattr(value, "base") and (base := _tensor(value.base, spelled)):
        dtype = DTYPES.get(spelled.removeprefix("*"), base.dtype)  # `triton.reinterpret` may have given it another
        same_size = dtype_of(dtype).itemsize == dtype_of(base.dtype).itemsize
        return base._replace(dtype=dtype) if same_size else base
    return None


def _descriptor(name: str, spelled: str, value: Any) -> Iterator[tuple[str, str, Any]]:
    """As a GPU with no tensor memory accelerator takes it: the shape and the strides come twice."""
    make = nvidia_driver.make_tensordesc_arg
    base, *numbers = make(value, *[None] * (make.__code__.co_argcount - 1))
    axes = range(len(value.shape))
    shape, strides = [f"shape[{at}]" for at in axes], [f"strides[{at}]" for at in axes]
    flags = ["padding", "round_f32_to_tf32"][: len(numbers) - 4 * len(axes)]
    types = ["i64"] * 2 * len(axes) + ["i1"] * len(flags) + ["i32"] * len(axes) + ["i64"] * len(axes)
    yield f"{name}.base", "*" + spelled.partition("<")[2].partition("[")[0], base
    for part, kind, number in zip([*shape, *strides, *flags, *shape, *strides], types, numbers, strict=True):
        yield f"{name}.{part}", kind, number


def _flattened(name: str, spelled: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    if isinstance(spelled, tuple):
        for at, (inner, item) in enumerate(zip(cast(tuple[Any, ...], spelled), value, strict=True)):
            yield from _flattened(f"{name}[{at}]", inner, item)
    elif spelled.startswith("tensordesc"):
        yield from _descriptor(name, spelled, value)
    elif spelled != "constexpr":
        yield name, spelled.replace("*k", "*"), value


def _number(spelled: str, value: Any) -> bytes:
    if "float" in DTYPES.get(spelled, ""):
        with np.errstate(over="ignore"):
            return np.array(float(value), dtype_of(DTYPES[spelled])).tobytes()
    bits = 64 if spelled.startswith("*") else max(int(spelled[1:]), 8)
    number = value.data_ptr() if hasattr(value, "data_ptr") else operator.index(value or 0)
    return (number % (1 << bits)).to_bytes(bits // 8, "little")


def _merged(extents: Sequence[_Extent]) -> list[_Extent]:
    """Those that overlap become one. They keep the order of the arguments, which is the same in every run."""
    merged: list[_Extent] = []
    for extent in extents:
        touched = [each for each in merged if (each.start < extent.end and extent.start < each.end) or each == extent]
        start, end = min(each.start for each in [extent, *touched]), max(each.end for each in [extent, *touched])
        at = merged.index(touched[0]) if touched else len(merged)
        merged = [each for each in merged if each not in touched]
        merged.insert(at, extent._replace(start=start, end=end))
    return merged


class Bound:
    def __init__(self, given: Sequence[tuple[str, str, Any]], grid: Shape, metadata: Any) -> None:
        self.obstacle: str | None = None
        """Why its memory cannot be recorded."""
        self.threads: int = metadata.num_warps * WARP
        tensors = [_tensor(value, spelled) if spelled.startswith("*") else None for _, spelled, value in given]
        # Triton takes an address that is a multiple of 16 for a promise, which the record must keep.
        extents = [each.extent._replace(start=each.extent.start & -ALIGNMENT) for each in tensors if each]
        self._extents = _merged(extents)
        parameters: list[Argument] = []
        for (name, spelled, value), tensor in zip(given, tensors, strict=True):
            if tensor is None and hasattr(value, "data_ptr"):
                self.obstacle = f"`{name}` is neither a torch tensor nor a NumPy array"
            parameters.append(Argument(name, spelled, self._view(tensor) if tensor else _number(spelled, value)))
        x, y, z = map(operator.index, grid)
        self.record = Recorded(
            number=0,
            grid=(x, y, z),
            warps=metadata.num_warps,
            shared=metadata.shared,
            scratch=x * y * z * metadata.global_scratch_size,
            arguments=parameters,
            addresses=[each.start for each in self._extents],
            before=[],
        )

    def _view(self, tensor: _Tensor) -> View:
        _, end, _ = tensor.extent
        holders = (at for at, each in enumerate(self._extents) if each.start <= tensor.extent.start and end <= each.end)
        at = next(holders)
        return View(at, tensor.address - self._extents[at].start, tensor.dtype, tensor.shape, tensor.strides)

    @property
    def size(self) -> int:
        return sum(each.end - each.start for each in self._extents)

    def contents(self) -> list[NDArray[np.uint8]]:
        """The storages themselves, or copies of those on a GPU."""
        return list(map(_content, self._extents))

    def add_pointees(self) -> None:
        """Add the storages of the torch tensors that the arguments' 64-bit words point into."""
        if (torch := sys.modules.get("torch")) is None:
            return
        tensors = (each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter))
        others = [_of_torch(each) for each in tensors if each.layout == torch.strided and not each.is_meta]
        pending = list(self.record.arguments)
        for name, _, value in pending:
            words, first = self._words(value)
            for extent, _, dtype, _, _ in others:
                is_new = all(each.end <= extent.start or extent.end <= each.start for each in self._extents)
                if is_new and (places := np.flatnonzero((words >= extent.start) & (words < extent.end))).size:
                    holder = name if first is None else f"{name}[{places[0] - first}]"
                    pending.append(self._add_pointee(f"(*{holder})", extent, dtype))

    def _words(self, value: View | bytes) -> tuple[NDArray[np.uint64], int | None]:
        """Of a number or a tensor's storage, and the place of the tensor's first."""
        content = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else _content(self._extents[value.storage])
        return content[: len(content) // 8 * 8].view(np.uint64), None if isinstance(value, bytes) else value.offset // 8

    def _add_pointee(self, name: str, extent: _Extent, dtype: str) -> Argument:
        size = dtype_of(dtype).itemsize
        view = View(len(self._extents), 0, dtype, ((extent.end - extent.start) // size,), (size,))
        self._extents.append(extent)
        self.record.addresses.append(extent.start)
        self.record.pointees.append(pointee := Argument(name, "", view))
        return pointee


def _content(extent: _Extent) -> NDArray[np.uint8]:
    if extent.on_gpu is not None:
        torch = sys.modules["torch"]
        return torch.empty(0, dtype=torch.uint8, device=extent.on_gpu.device).set_(extent.on_gpu).cpu().numpy()
    return np.frombuffer((ctypes.c_uint8 * (extent.end - extent.start)).from_address(extent.start or 1), np.uint8)


def bind(signature: Mapping[Any, Any], values: Sequence[Any], grid: Shape, metadata: Any) -> Bound:
    """Raises TypeError for arguments that the kernel cannot take."""
    if len(values) != len(signature):
        raise TypeError(f"`{metadata.name}` takes {len(signature)} arguments, and is given {len(values)}")
    names = [name if isinstance(name, str) else f"arg{name}" for name in signature]
    flattened = map(_flattened, names, signature.values(), values)
    return Bound([each for parts in flattened for each in parts], grid, metadata)
