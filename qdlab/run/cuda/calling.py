"""A compiled function as a callable on arrays that are already on the GPU."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any, Final, NamedTuple, cast

import numpy as np

from qdlab.errors import QdlabError
from qdlab.plan import Parameter, Plan
from qdlab.run.cuda import cuda_errors, launch_plan, ptx_text
from qdlab.run.cuda.cupy_device import CupyDevice
from qdlab.run.cuda.launch_plan import Bound, Call, Copy, Slot
from qdlab.run.launch import Parameters, Shape, Unfit, require_fit

_FORMATS: Final = {"bool": "?7x", "float16": "e6x", "float32": "f4x", "float64": "d"} | {
    f"{sign}int{8 * size}": f"{letter.upper() if sign else letter}{8 - size}x"
    for sign in ("", "u")
    for letter, size in zip("bhiq", (1, 2, 4, 8), strict=True)
}
_MOST_LAYOUTS: Final = 256
Sizes = int | tuple[int, ...] | None


class _Ready(NamedTuple):
    bound: Bound
    actions: list[tuple[tuple[int, ...], int] | Copy]
    """For a launch, the arguments before the stream, and the address of its parameters."""
    kept: list[Parameters]


class DeviceCallable:
    """Launches on the GPU that holds the arrays, on CuPy's current stream there, and does not wait.

    The plan is followed once for each layout of the arrays. A launch's table of parameters points into one row of
    slots, so a call only has to write the addresses and scalars there.
    """

    def __init__(self, name: str, plan: Plan, ptx: str, card: CupyDevice) -> None:
        self._name, self._plan, self._card = name, plan, card
        self._declared = {kernel: entry.sizes for kernel, entry in ptx_text.entries(ptx).items()}
        self._arrays = [at for at, each in enumerate(plan.parameters) if each.is_array]
        self._host_scalars = launch_plan.host_scalars(plan)
        formats = ["Q" if each.is_array else _FORMATS[each.dtype] for each in plan.parameters]
        formats += ["Q" for each in plan.code if each.verb == "allocate"]
        self._slots = ctypes.create_string_buffer(8 * len(formats))
        self._fill = struct.Struct("<" + "".join(formats)).pack_into
        self._tell = struct.Struct("<" + "".join(formats[at] for at in self._host_scalars)).pack
        self._ready: dict[tuple[object, ...], _Ready] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<GPU function {self._name}({', '.join(each.name for each in self._plan.parameters)})>"

    def __call__(self, *values: Any, grid: Sizes = None, block: Sizes = None) -> Any:
        card, words, count = self._card, list(values), len(values)
        gpu = callers_gpu = card.current()
        key: tuple[object, ...] = (grid, block, count)
        try:
            for at in self._arrays:
                array = words[at]
                memory = array.data
                gpu = memory.device_id
                key += (array.shape, array.strides, array.dtype, gpu)
                words[at] = memory.ptr
            key += (gpu,)
            card.select(gpu)  # even if it is the current one: a fresh thread has no context
            if self._host_scalars:
                key += (self._tell(*[words[at] for at in self._host_scalars]),)
            bound, actions, _ = self._ready.get(key) or self._prepare(key, values, grid, block)
            if bound.temporaries:
                values += tuple([card.empty(each.shape, each.dtype) for each in bound.temporaries])
                words += [each.data.ptr for each in values[count:]]
            stream = card.stream().ptr
            with self._lock:
                self._fill(self._slots, 0, *words)
                for action in actions:
                    if isinstance(action, Copy):
                        card.copy(values[action.target], values[action.source])
                    else:
                        card.launch(*action[0], stream, action[1], 0)
        except QdlabError:
            raise
        except Exception as error:
            self._check(values[:count], grid, block)
            raise QdlabError(f"`{self._name}` cannot be launched: {cuda_errors.explained(error)}.") from None
        finally:
            if gpu != callers_gpu:
                card.select(callers_gpu)
        if not bound.results:
            return None
        results = [values[each.number] if isinstance(each, Slot) else each for each in bound.results]
        return results[0] if len(results) == 1 else tuple(results)

    def _prepare(self, key: tuple[object, ...], values: Sequence[Any], grid: Sizes, block: Sizes) -> _Ready:
        try:
            bound = launch_plan.bind(self._plan, *self._check(values, grid, block))
            ready = _Ready(bound, [], [])
            for each in bound.actions:
                ready.actions.append(each if isinstance(each, Copy) else self._launch(each, ready.kept))
        except ZeroDivisionError:
            raise QdlabError(f"`{self._name}` divides by zero on these arguments.") from None
        except Unfit as error:
            raise QdlabError(f"`{self._name}` cannot be launched: {error}.") from None
        if len(self._ready) >= _MOST_LAYOUTS:
            self._ready = {}
        self._ready[key] = ready
        return ready

    def _launch(self, call: Call, kept: list[Parameters]) -> tuple[tuple[int, ...], int]:
        require_fit(call.kernel, call.sizes, self._declared.get(call.kernel))
        first = ctypes.addressof(self._slots)
        kept.append(Parameters([each if isinstance(each, bytes) else first + 8 * each for each in call.parameters]))
        return (self._card.function(call.kernel, call.shared), *call.grid, *call.block, call.shared), kept[-1].address

    def _check(self, values: Sequence[Any], grid: Sizes, block: Sizes) -> tuple[list[Any], dict[str, Shape]]:
        parameters = self._plan.parameters
        if len(values) != len(parameters):
            names = ", ".join(each.name for each in parameters)
            raise QdlabError(f"`{self._name}({names})` takes {len(parameters)} arguments, not {len(values)}.")
        pairs = enumerate(zip(parameters, values, strict=True))
        arguments = [self._array(at, *pair) if pair[0].is_array else _scalar(*pair) for at, pair in pairs]
        gpus = {parameters[at].name: values[at].data.device_id for at in self._arrays}
        if len(set(gpus.values())) > 1:
            places = ", ".join(f"`{name}` is on GPU {gpu}" for name, gpu in gpus.items())
            raise QdlabError(f"The arrays must be on one GPU, but {places}.")
        shapes = {name: _shape(name, given) for name, given in (("grid", grid), ("block", block)) if given is not None}
        open_shapes = {each.verb: each.literal for each in self._plan.code if each.verb in ("grid", "block")}
        if shapes and not open_shapes:
            raise QdlabError(f"`{self._name}` works out its own grid and block; leave them out.")
        if lacking := [name for name, mark in open_shapes.items() if mark == "required" and name not in shapes]:
            raise QdlabError(f"`{self._name}` needs {' and '.join(f'{name}=' for name in lacking)}.")
        return arguments, shapes

    def _array(self, at: int, wanted: Parameter, array: Any) -> Slot:
        def refuse(what: str) -> QdlabError:
            return QdlabError(f"`{wanted.name}` must {what}.")

        if not isinstance(array, self._card.array_type):
            raise refuse(f"be a CuPy array, and is of type {type(array).__name__}")
        given: Any = array
        if wanted.dtype and given.dtype.name.removeprefix("u") != wanted.dtype.removeprefix("u"):
            raise refuse(f"have dtype {wanted.dtype}, not {given.dtype}")
        if wanted.shape is not None and not _matches(wanted.shape, given.shape):
            raise refuse(f"have shape {_spelled(wanted.shape)}, not {given.shape}")
        tight = launch_plan.tight(given.shape)
        if wanted.strides is None and not given.flags.c_contiguous:
            raise refuse("be contiguous, in C order")
        # The stride of an axis with one element means nothing, and may be anything.
        strides = tuple(
            stride // given.itemsize if size > 1 and given.size else tight[axis] if fixed is None else fixed
            for axis, (size, stride, fixed) in enumerate(
                zip(given.shape, given.strides, wanted.strides or tight, strict=True)
            )
        )
        if not _matches(wanted.strides or strides, strides) or any(each % given.itemsize for each in given.strides):
            raise refuse(f"have strides of {_spelled(wanted.strides or ())} elements, not {strides}")
        return Slot(at, given.dtype.name, given.shape, strides)


def _matches(wanted: Sequence[int | None], given: Sequence[int]) -> bool:
    return len(wanted) == len(given) and all(one in (None, other) for one, other in zip(wanted, given, strict=True))


def _spelled(sizes: Sequence[int | None]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in sizes)})"


def _scalar(wanted: Parameter, value: object) -> np.generic:
    try:
        return np.frombuffer(struct.pack("<" + _FORMATS[wanted.dtype], value), wanted.dtype)[0]
    except (struct.error, OverflowError, TypeError, ValueError):
        raise QdlabError(f"`{wanted.name}` must be a number that fits {wanted.dtype}, not {value!r:.40}.") from None


def _shape(name: str, given: Any) -> Shape:
    sizes = cast(tuple[Any, ...], given) if isinstance(given, tuple) else (given,)
    if not 0 < len(sizes) <= 3 or not all(isinstance(size, int | np.integer) and 0 < size < 1 << 31 for size in sizes):
        raise QdlabError(f"{name} must be a positive integer, or a tuple of up to three, not {given!r}.")
    x, y, z = map(int, [*sizes, 1, 1][:3])
    return x, y, z
