"""Record launches: the arguments as the IR numbers them, and every byte that a launch can touch, before and after."""

import inspect
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from qdlab.compilers.python.script import flush_output
from qdlab.compilers.quadrants.messages import ArrayArgument, Launched, Launching, Segment, Span
from qdlab.compilers.quadrants.worker.device import Region, bytes_at, synchronize
from qdlab.compilers.quadrants.worker.field_memory import FieldMemory
from qdlab.compilers.quadrants.worker.library import core, impl, kernels, qd
from qdlab.compilers.quadrants.worker.store import Store
from qdlab.compilers.quadrants.worker.wrapping import wrap

_Place = tuple[int, int, tuple[int, ...]]


class Reach(NamedTuple):
    """The memory that a launch can touch."""

    arrays: list[Region]
    fields: FieldMemory

    @property
    def size(self) -> int:
        return sum(region.size for region in self.arrays) + self.fields.size

    def contents(self) -> list[memoryview]:
        synchronize()
        return [bytes_at(*region) for region in self.arrays] + self.fields.contents()


@dataclass
class Arguments:
    """What one launch passed through its context."""

    scalars: dict[tuple[int, ...], int | float] = field(default_factory=dict[tuple[int, ...], int | float])
    setters: dict[tuple[int, ...], str] = field(default_factory=dict[tuple[int, ...], str])
    arrays: dict[tuple[int, bool], _Place] = field(default_factory=dict[tuple[int, bool], _Place])
    """The address, size and shape of each array and gradient."""
    returns: dict[tuple[int, ...], int | float] = field(default_factory=dict[tuple[int, ...], int | float])
    builders: dict[int, int] = field(default_factory=dict[int, int])
    """The size of each sparse matrix builder, by its address. That is passed as a number."""
    getters: dict[tuple[int, ...], str] = field(default_factory=dict[tuple[int, ...], str])


def _path(index: Any) -> tuple[int, ...]:
    return (index,) if isinstance(index, int) else tuple(index)


class Recorder:
    def __init__(self, folder: str) -> None:
        self.arguments: Arguments | None = None
        """Set while a launch is being recorded."""
        self.store = Store(folder)
        self._stdout = os.path.join(folder, "stdout")
        context = core.KernelLaunchContext
        for kind in ("int", "uint", "float"):
            for setter in (f"set_arg_{kind}", f"set_args_{kind}", f"set_struct_arg_{kind}"):
                wrap(context, setter, partial(self._scalars, setter))
            wrap(context, f"get_struct_ret_{kind}", partial(self._returned, f"get_struct_ret_{kind}"))
        for setter in ("set_args_ndarray", "set_args_ndarray_with_grad"):
            wrap(context, setter, self._ndarrays)
        wrap(context, "set_arg_external_array_with_shape", self._external)
        self._builder_sizes = WeakKeyDictionary[Any, int]()
        wrap(qd.linalg.SparseMatrixBuilder, "__init__", self._new_builder)
        wrap(qd.linalg.SparseMatrixBuilder, "_get_ndarray_addr", self._builder_address)
        wrap(kernels.LaunchContextBufferCache, "populate_launch_ctx_from_cache", self._uncached)

    def _uncached(self, original: Callable[..., Any], *arguments: Any) -> Any:
        """A repeat launch would copy an earlier context, and call no setter."""
        return self.arguments is None and original(*arguments)

    def _new_builder(self, original: Callable[..., Any], builder: Any, *arguments: Any, **named: Any) -> None:
        original(builder, *arguments, **named)
        most = inspect.signature(original).bind(builder, *arguments, **named).arguments.get("max_num_triplets", 0)
        self._builder_sizes[builder] = (3 * int(most) + 1) * (8 if builder.dtype in (qd.f64, qd.i64, qd.u64) else 4)

    def _builder_address(self, original: Callable[..., Any], builder: Any) -> int:
        address = original(builder)
        if self.arguments is not None and builder in self._builder_sizes:
            self.arguments.builders[address] = self._builder_sizes[builder]
        return address

    def _scalars(self, setter: str, original: Callable[..., Any], context: Any, index: Any, value: Any) -> None:
        original(context, index, value)
        if self.arguments is not None:
            for each, number in zip(index, value, strict=True) if "_args_" in setter else [(index, value)]:
                self.arguments.scalars[_path(each)] = float(number) if setter.endswith("float") else int(number)
                self.arguments.setters[_path(each)] = "set_struct_arg_" + setter.rpartition("_")[2]
                if setter.endswith("uint") and (size := self.arguments.builders.get(int(number))):
                    self.arguments.arrays[_path(each)[0], False] = int(number), size, (size,)

    def _returned(self, getter: str, original: Callable[..., Any], context: Any, index: Any) -> Any:
        value = original(context, index)
        if self.arguments is not None:
            self.arguments.returns[_path(index)], self.arguments.getters[_path(index)] = value, getter
        return value

    def _ndarrays(self, original: Callable[..., Any], context: Any, indices: Any, *arrays: Any) -> None:
        original(context, indices, *arrays)
        if self.arguments is not None:
            address_of = impl.get_runtime().prog.get_ndarray_data_ptr_as_int
            for is_gradient, column in enumerate(arrays):
                for index, array in zip(indices, column, strict=True):
                    size = array.nelement() * array.element_size()
                    place = address_of(array) if size else 0, size, tuple(array.shape)
                    self.arguments.arrays[_path(index)[0], bool(is_gradient)] = place

    def _external(self, original: Callable[..., Any], context: Any, index: Any, *layout: Any) -> None:
        original(context, index, *layout)
        if self.arguments is not None:
            address, size, shape, gradient = layout
            self.arguments.arrays[_path(index)[0], False] = address, size, tuple(shape)
            if gradient:
                self.arguments.arrays[_path(index)[0], True] = gradient, size, tuple(shape)

    def plan(self, head: Launching, fields: FieldMemory) -> tuple[Launching, Reach]:
        """Gives the launch its arguments."""
        assert self.arguments is not None
        regions: list[Region] = []
        arrays: dict[tuple[int, bool], ArrayArgument] = {}
        for key, (address, size, shape) in sorted(self.arguments.arrays.items(), key=lambda item: item[1]):
            start, length = regions[-1] if regions else (0, 0)
            if size and address < start + length:  # arrays that overlap stay one piece of memory
                regions[-1] = Region(start, max(length, address + size - start))
            else:
                regions.append(Region(address, size))
            arrays[key] = ArrayArgument(len(regions) - 1, address - regions[-1].address, size, shape, address)
        head.scalars, head.arrays, head.addresses = (
            self.arguments.scalars,
            dict(sorted(arrays.items())),
            fields.addresses,
        )
        return head, Reach(regions, fields)

    @staticmethod
    def before(head: Launching, reach: Reach, spans: Iterable[Span]) -> Launching:
        homes = [(None, False)] * len(reach.arrays) + reach.fields.homes
        head.segments = [Segment(*home, span) for home, span in zip(homes, spans, strict=True)]
        return head

    def launch(self, run: Callable[[], None], reach: Reach, put: Callable[[memoryview], Span]) -> Launched:
        """Run a launch, and store its memory. The caller adds what it returned."""
        synchronize()
        flush_output()
        printed, start = os.path.getsize(self._stdout), time.perf_counter()
        run()
        synchronize()
        seconds = time.perf_counter() - start
        flush_output()
        contents = list(map(put, reach.contents()))
        return Launched(contents, [], seconds, Span(printed, os.path.getsize(self._stdout) - printed))
