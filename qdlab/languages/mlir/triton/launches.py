"""A recorded launch as the machine takes it, and its storages as arrays by the user's names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.languages import runner
from qdlab.languages.mlir import source
from qdlab.languages.mlir.types import BYTE_FLOATS, Type
from qdlab.languages.runner import Parameter
from qdlab.run import values
from qdlab.run.cpu.journal.request import Cells, kind_of
from qdlab.run.cpu.layout import WARP
from qdlab.run.launch import Launch, Link, Region, Shape
from qdlab.run.recorded import ALIGNMENT, DTYPES, Argument, Recorded, View, dtype_of
from qdlab.run.values import Inputs, Values

SCRATCH_PARAMETERS: Final = 2
"""The lowering appends so many pointers: to global scratch memory, and to the profiler's."""
_MADE_UP_LANES: Final = 1 << 14


def _comparable(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's own float32 holds bf16 and fp8."""
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)


def _shown(argument: Argument, storages: list[bytes]) -> NDArray[Any]:
    if isinstance(argument.value, View):
        return _comparable(argument.value.of(storages))
    dtype = dtype_of(DTYPES.get(argument.type, f"u{len(argument.value)}"))
    if dtype.itemsize != len(argument.value):
        dtype = np.dtype(f"{'f' if argument.type.startswith(('f', 'b')) else 'i'}{len(argument.value)}")
    return _comparable(np.frombuffer(argument.value, dtype).reshape(()))


class LaunchInputs(list[NDArray[Any]]):
    """The inputs of a run, with the launch that they are views of."""

    def __init__(self, recorded: Recorded) -> None:
        every = [*recorded.arguments, *recorded.pointees]
        shown = [_shown(each, recorded.before) for each in every]
        super().__init__(shown[: len(recorded.arguments)])
        self.recorded = recorded
        self.named = {each.name: array for each, array in zip(every, shown, strict=True)}
        self.views = {each.name: each.value for each in every if isinstance(each.value, View)}

    def _views_of(self, storage: int) -> dict[str, View]:
        return {name: view for name, view in self.views.items() if view.storage == storage}

    @cached_property
    def outside(self) -> dict[int, NDArray[np.bool_]]:
        """For each storage that has some, the bytes that lie in no argument."""
        found: dict[int, NDArray[np.bool_]] = {}
        for storage, data in enumerate(self.recorded.before):
            views = [(view, view.of(self.recorded.before)) for view in self._views_of(storage).values()]
            if not views or any(array.flags.forc and array.nbytes == len(data) for _, array in views):
                continue
            outside = np.ones(len(data), np.bool_)
            for view, array in views:
                if array.size:
                    shape, strides = (*view.shape, array.itemsize), (*view.strides, 1)
                    np.ndarray(shape, np.bool_, outside.data, view.offset, strides)[...] = False
            if outside.any():
                found[storage] = outside
        return found

    def name_of(self, storage: int) -> str:
        """For messages that count elements from its start."""
        views = self._views_of(storage)
        first = next((name for name, view in views.items() if not view.offset), None)
        if first and storage not in self.outside:
            return first
        return f"{next(iter(views))}.storage()" if views else ""

    def results(self, storages: Sequence[bytes]) -> Values:
        """Each tensor, and then the rest of each storage. What has not changed takes no more memory."""
        before = self.recorded.before
        after = [old if old == new else new for old, new in zip(before, storages, strict=True)]
        found: Values = {}
        for name, view in self.views.items():
            is_unchanged = after[view.storage] is before[view.storage]
            found[name] = self.named[name] if is_unchanged else _comparable(view.of(after))
        for storage, outside in self.outside.items():
            dtype = next(iter(self._views_of(storage).values())).of(before).dtype
            rest = np.frombuffer(after[storage], np.uint8) * outside
            whole = rest[: len(rest) - len(rest) % dtype.itemsize]
            found[self.name_of(storage)] = _comparable(whole.view(dtype))
        return found

    def cells(self, pointers: Sequence[int]) -> dict[str, Cells]:
        """Where each tensor lies, if these point to the storages."""
        found: dict[str, Cells] = {}
        for name, view in self.views.items():
            grids = np.indices(view.shape, np.int64, sparse=True)
            offsets = sum(grid * stride for grid, stride in zip(grids, view.strides, strict=True))
            kind = (
                "bf16" if view.dtype == "bfloat16" else "" if "float8" in view.dtype else kind_of(np.dtype(view.dtype))
            )
            found[name] = Cells(np.asarray(pointers[view.storage] + view.offset + offsets, np.int64), kind)
        return found

    def confined(self) -> "LaunchInputs":
        """The same launch, on storages that end where their tensors do."""
        before, starts = list(self.recorded.before), dict[int, int]()
        for storage, outside in self.outside.items():
            if not outside.all():
                first, end = int(np.argmin(outside)), len(outside) - int(np.argmin(outside[::-1]))
                starts[storage] = first - first % ALIGNMENT
                before[storage] = before[storage][starts[storage] : end]
        arguments = [
            each._replace(value=view._replace(offset=view.offset - starts.get(view.storage, 0)))
            if isinstance(view := each.value, View)
            else each
            for each in self.recorded.arguments
        ]
        addresses = [address + starts.get(at, 0) for at, address in enumerate(self.recorded.addresses)]
        return LaunchInputs(replace(self.recorded, arguments=arguments, addresses=addresses, before=before, after=None))

    def launch(self, kernel: str, *, holds_pointers: bool) -> Launch:
        """With `holds_pointers`, a word in a storage or a number that is a real address becomes a pointer."""
        recorded, sizes = self.recorded, [len(each) for each in self.recorded.before]

        def region(data: bytes) -> Region:
            return Region.found(data, recorded.addresses, sizes) if holds_pointers and sizes else Region(data)

        buffers = [region(data)._replace(symbol=self.name_of(at)) for at, data in enumerate(recorded.before)]
        parameters = [
            _pointer(each.value.storage, each.value.offset) if isinstance(each.value, View) else region(each.value)
            for each in recorded.arguments
        ]
        scratch = [Region(bytes(8))] * SCRATCH_PARAMETERS
        if recorded.scratch:
            scratch[0] = _pointer(len(buffers), 0)
            buffers.append(Region(bytes(recorded.scratch)))
        block = WARP * recorded.warps, 1, 1
        return Launch(kernel, recorded.grid, block, recorded.shared, parameters + scratch, buffers, holds_pointers)


def _pointer(buffer: int, offset: int) -> Region:
    return Region(bytes(8), (Link(0, buffer, offset),))


def parameters_of(launched: LaunchInputs) -> list[Parameter]:
    return [
        Parameter(each.name, each.type, kind="", dtype=given.dtype, is_buffer=isinstance(each.value, View))
        for each, given in zip(launched.recorded.arguments, launched, strict=True)
    ]


# For a module that came with no launch


def declared(types: Sequence[Type], text: str, function: str) -> list[Parameter]:
    found: list[Parameter] = []
    for name, shaped in zip(source.parameter_names(text, function, len(types)), types, strict=True):
        scalar = shaped.members[0] if shaped.is_address and shaped.members else shaped
        found.append(
            Parameter(
                name,
                shaped.text,
                kind="float" if scalar.text in BYTE_FLOATS else scalar.lanes[0],
                dtype=np.dtype(np.float32) if scalar.text in BYTE_FLOATS else scalar.dtype,
                shape=None if shaped.is_address else (),
                is_buffer=shaped.is_address,
                is_mutable=shaped.is_address,
                is_index=not shaped.is_address,
                guessed_length=runner.guessed_length(_MADE_UP_LANES) if shaped.is_address else 0,
                holds_pointers=scalar.is_address,
            )
        )
    return found


def keep_promises(parameters: Sequence[Parameter], inputs: Inputs, text: str) -> None:
    """Round each made-up integer up to the multiple that the function's signature promises."""
    for at, each in enumerate(parameters):
        promise = re.search(rf"%{re.escape(each.name)}: i\d+ \{{[^}}]*tt\.divisibility = (\d+)", text)
        if promise and inputs[at] % (factor := int(promise[1])):
            inputs[at] = np.array(inputs[at] + -inputs[at] % factor)


def _stored(parameter: Parameter, given: NDArray[Any]) -> NDArray[Any]:
    narrow = next((name for spelled, name in BYTE_FLOATS.items() if spelled in parameter.spelled), None)
    narrow = "bfloat16" if parameter.kind == "bf16" else narrow
    return np.array(given, dtype_of(narrow) if narrow else given.dtype, order="C")


def made_up(parameters: Sequence[Parameter], inputs: Inputs, grid: Shape, warps: int, shared: int) -> LaunchInputs:
    """An array that is given twice is one storage."""
    arguments, arrays, storages = list[Argument](), Inputs(), list[bytes]()
    for each, given in zip(parameters, inputs, strict=True):
        data = _stored(each, given)
        if not each.is_buffer:
            arguments.append(Argument(each.name, each.spelled, data.tobytes()))
            continue
        storage = next((at for at, other in enumerate(arrays) if values.same_view(given, other)), len(arrays))
        if storage == len(arrays):
            arrays.append(given)
            storages.append(data.tobytes())
        view = View(storage, 0, data.dtype.name, data.shape, data.strides)
        arguments.append(Argument(each.name, each.spelled, view))
    addresses = [(at + 1) << 40 for at in range(len(storages))]
    return LaunchInputs(
        Recorded(1, grid, warps, shared, scratch=0, arguments=arguments, addresses=addresses, before=storages)
    )
