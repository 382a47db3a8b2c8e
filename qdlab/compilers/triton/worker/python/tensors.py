"""Tensors as NumPy arrays, by the builder of Triton's interpreter, and only where that is known to be right."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Final, NoReturn

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.python.whereabouts import Position
from qdlab.compilers.triton.library import language
from qdlab.run.recorded import Argument, View

_interpreter: Final[Any] = importlib.import_module("triton.runtime.interpreter")
_semantic: Final[Any] = importlib.import_module("triton.language.semantic")
_UNTRUSTED: Final = (
    "atomic",
    "cat",
    "dot_scaled",
    "fp_to_fp",
    "histogram",
    "umulhi",
    "descriptor",
    "_to_ptr",
    "ptr_to_",
)
"""Parts of the names of the builder's methods."""
_ON_BITS: Final = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.equal, np.not_equal)

Combine = Callable[[Any, list[Any]], Any]
"""Calls a `@triton.jit` function."""


class LeftOut(BaseException):
    """No `except` of Triton's catches it."""


def leave_out(*_: object, **_named: object) -> NoReturn:
    raise LeftOut


class Memory:
    def __init__(self, storages: Sequence[bytes]) -> None:
        self.storages = [np.frombuffer(each, np.uint8).copy() for each in storages]
        self.place: Position = "", 0
        """Of the user's statement that is running."""
        self.places: dict[int, Position] = {}

    def handle(self, argument: Argument) -> Any:
        kind, value = language.str_to_ty(argument.type, None), argument.value
        if isinstance(value, View):
            address = self.storages[value.storage].ctypes.data + value.offset
            return _interpreter.TensorHandle(np.array([address], np.uint64), kind)
        return _interpreter.TensorHandle(np.frombuffer(value, _dtype(kind)), kind)

    def reached(self, pointers: Any, mask: Any) -> int | None:
        """The one storage that an access lies in."""
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if not addresses.size:
            return None
        low, high = int(addresses.min()), int(addresses.max()) + _dtype(pointers.get_element_ty()).itemsize
        for at, storage in enumerate(self.storages):
            if storage.ctypes.data <= low and high <= storage.ctypes.data + len(storage):
                return at
        raise LeftOut


def _dtype(kind: Any) -> np.dtype[Any]:
    if kind.is_bf16() or kind.is_fp8():
        raise LeftOut
    return np.dtype(_interpreter._get_np_dtype(kind))


def tensor(data: NDArray[Any], kind: Any) -> Any:
    """The interpreter keeps a scalar as an array of one element."""
    handle = _interpreter.TensorHandle(np.array(data, ndmin=1), kind)
    return language.tensor(handle, language.block_type(kind, list(data.shape)) if data.ndim else kind)


def hold_to_their_types() -> None:
    """The interpreter goes by NumPy's types, which drift from Triton's. Its releases also differ on NaNs."""
    initialise = language.tensor.__init__

    def checked(self: Any, handle: Any, kind: Any) -> None:
        if handle is not None:
            data, wanted = handle.data, _dtype(kind.scalar)
            is_integer = data.dtype.kind in "iu" and wanted.kind in "iu"
            if is_integer and data.itemsize == wanted.itemsize:
                data = data.view(wanted)
            if data.dtype != wanted or (wanted.kind == "f" and np.isnan(data).any()):
                raise LeftOut
            handle = _interpreter.TensorHandle(data, kind.scalar)
        initialise(self, handle, kind)

    def itself(kind: Any, _builder: object) -> Any:
        return kind

    language.tensor.__init__ = checked
    for each in (language.dtype, language.pointer_type, language.block_type):
        each.to_ir = itself


class Builder(_interpreter.InterpreterBuilder):
    def __init__(self, memory: Memory) -> None:
        super().__init__()  # pyright: ignore[reportUnknownMemberType]
        self._memory = memory
        for name in dir(self):
            if name.startswith("create_") and any(part in name for part in _UNTRUSTED):
                setattr(self, name, leave_out)

    def binary_op(self, lhs: Any, rhs: Any, op: Any) -> Any:
        if lhs.data.dtype == np.bool_ and op not in _ON_BITS:
            raise LeftOut
        return _interpreter.InterpreterBuilder.binary_op(self, lhs, rhs, op)

    def create_masked_load(self, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        self._memory.reached(pointers, mask)
        return _interpreter.InterpreterBuilder.create_masked_load(self, pointers, mask, *rest, **named)

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *rest: Any, **named: Any) -> None:
        if (storage := self._memory.reached(pointers, mask)) is not None:
            self._memory.places[storage] = self._memory.place
        _interpreter.InterpreterBuilder.create_masked_store(self, pointers, value, mask, *rest, **named)

    def create_print(self, *_: object) -> None:
        pass


class Semantic(_semantic.TritonSemantic):
    """Where the front end would build a region, this calls the function that combines, on whole slices."""

    def __init__(self, builder: Builder, call: Combine) -> None:
        super().__init__(builder)  # pyright: ignore[reportUnknownMemberType]
        self._call = call

    def _hint(self, value: Any, _numbers: object) -> Any:
        return value

    multiple_of = max_contiguous = max_constancy = _hint

    def _combined(self, build_region: Any, inputs: Sequence[Any], *sides: list[NDArray[Any]]) -> list[NDArray[Any]]:
        given = [tensor(data, each.dtype) for side in sides for data, each in zip(side, inputs, strict=True)]
        results = self._call(inspect.getclosurevars(build_region).nonlocals["combine_fn"], given)
        results = [results] if isinstance(results, language.tensor) else results
        return [np.broadcast_to(each.handle.data, sides[0][0].shape) for each in results]

    def reduction(self, inputs: Sequence[Any], axis: int | None, build_region: Any) -> tuple[Any, ...]:
        lines = [
            each.handle.data.ravel() if axis is None else np.moveaxis(each.handle.data, axis, 0) for each in inputs
        ]
        while len(lines[0]) > 1:
            evens, odds = [each[0::2] for each in lines], [each[1::2] for each in lines]
            lines = self._combined(build_region, inputs, evens, odds)
        return tuple(tensor(line[0], each.dtype) for line, each in zip(lines, inputs, strict=True))

    def associative_scan(self, inputs: Sequence[Any], axis: int, build_region: Any, reverse: bool) -> tuple[Any, ...]:
        """By Hillis and Steele's sweeps."""
        direction = -1 if reverse else 1
        lines = [np.moveaxis(each.handle.data, axis, 0)[::direction] for each in inputs]
        distance = 1
        while distance < len(lines[0]):
            combined = self._combined(build_region, inputs, [np.roll(each, distance, 0) for each in lines], lines)
            lines = [np.concatenate([old[:distance], new[distance:]]) for old, new in zip(lines, combined, strict=True)]
            distance *= 2
        results = (np.moveaxis(line[::direction], 0, axis) for line in lines)
        return tuple(tensor(data, each.dtype) for data, each in zip(results, inputs, strict=True))
