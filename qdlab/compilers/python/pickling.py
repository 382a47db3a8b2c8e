"""Values on their way between a notebook and the worker that runs one of its cells.

Arrays and fields travel as plain data, once each however many values hold them, so that changes can be written back.
Functions and classes travel as source, because kernels are compiled from source. Anything else is pickled.
"""

import importlib
import io
import sys
import types
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import cloudpickle
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.python.overlaps import Place, Placed, place_of
from qdlab.run.cuda import cupy_device

Contents = dict[str, NDArray[Any]]
"""The arrays inside a holding, by path: "" for itself, "grad", or a struct member's name."""
Kind = Literal["numpy", "torch", "cupy", "field", "ndarray"]


@dataclass
class Element:
    """The type of a field's or an ndarray's elements."""

    dtype: str = ""
    shape: tuple[int, ...] = ()
    members: dict[str, "Element"] = field(default_factory=dict[str, "Element"])


@dataclass
class Holding:
    """An array or a field, as data."""

    kind: Kind
    contents: Contents
    element: Element = field(default_factory=Element)
    shape: tuple[int, ...] = ()
    offset: tuple[int, ...] = ()
    place: Place | None = None
    """For an array, where it lay in the process that it came from."""

    @property
    def needs_runtime(self) -> bool:
        return self.kind in ("field", "ndarray")

    def as_numpy(self) -> Any:
        return self.contents[""] if "" in self.contents else {k: v for k, v in self.contents.items() if k != "grad"}


@dataclass
class Binding:
    """One top-level name: the statement that defines it, or its pickled value."""

    name: str
    needs: tuple[str, ...]
    statement: tuple[str, int] | None = None
    """A file in `Delivery.texts`, and the statement's index in it."""
    pickled: bytes = b""
    holdings: tuple[str, ...] = ()


@dataclass
class Delivery:
    bindings: list[Binding]
    """Each after those that it needs."""
    holdings: dict[str, Holding]
    texts: dict[str, str]
    defaults: dict[str, str]
    """The notebook's own `default_fp` and `default_ip`, for a cell with no `qd.init`."""
    withheld: dict[str, str]
    """The names that the cell reads and cannot be given, with the reasons."""


@dataclass
class Returns:
    changed: dict[str, dict[str, tuple[NDArray[Any], NDArray[np.bool_]]]]
    """For each delivered holding and path in it, the new contents and which elements changed."""
    bindings: list[Binding]
    """The cell's own top-level values."""
    holdings: dict[str, Holding]
    direct: dict[str, str]
    """The names that are themselves an array or a field, with their holdings."""
    scalars: dict[str, Any]
    places: dict[str, Place] = field(default_factory=dict[str, Place])
    """Where each delivered array lay in the worker."""
    last: "Shown | None" = None


@dataclass
class Shown:
    """The value of a cell's last expression."""

    value: object = None
    """If it is plain data."""
    formats: dict[str, Any] = field(default_factory=dict[str, Any])
    """Otherwise what it looks like, by MIME type."""

    def __repr__(self) -> str:
        return self.formats.get("text/plain", "")

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return self.formats


def placed(holdings: Mapping[str, Holding]) -> dict[str, Placed]:
    return {key: Placed(each.contents[""], each.place) for key, each in holdings.items() if each.place}


class Unshareable(Exception):
    pass


def unwrapped(value: Any) -> Any:
    """The field or ndarray behind a `qd.Tensor`."""
    return value._unwrap() if _is_from(value, "quadrants") and hasattr(type(cast(object, value)), "_unwrap") else value


def is_data_oriented(value: object) -> bool:
    return getattr(type(value), "_data_oriented", False)


def _is_from(value: object, package: str) -> bool:
    return str(type(value).__module__).partition(".")[0] == package


def definition_behind(value: Any) -> Any:
    """The function or class that a `def` or a `class` made, if the value is one or a kernel made of one."""
    while _is_from(value, "triton") and hasattr(value, "fn"):
        value = value.fn
    if isinstance(value, type | types.FunctionType) or type(value).__name__ == "QuadrantsCallable":
        return value
    return None


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or hasattr(ml_dtypes, dtype.name)


def _array_of(tensor: Any) -> NDArray[Any]:
    """They share their memory. torch gives NumPy no bf16 or fp8."""
    if narrow := getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None):
        return tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")).numpy().view(narrow)
    return tensor.numpy()


def tensor_of(values: NDArray[Any]) -> Any:
    torch = importlib.import_module("torch")
    if hasattr(ml_dtypes, values.dtype.name):
        return torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, values.dtype.name))
    return torch.from_numpy(values)


def kind_of(value: Any) -> Kind | None:
    if isinstance(value, np.ndarray):
        return None if not _is_numeric(cast(NDArray[Any], value).dtype) else "numpy"
    if _is_from(value, "torch") and isinstance(value, sys.modules["torch"].Tensor):
        return "torch"
    if _is_from(value, "cupy") and isinstance(value, sys.modules["cupy"].ndarray):
        return "cupy"
    if _is_from(value, "quadrants"):
        qd = sys.modules["quadrants"]
        value = unwrapped(value)
        return "field" if isinstance(value, qd.Field) else "ndarray" if isinstance(value, qd.Ndarray) else None
    return None


def leaves(value: Any) -> dict[str, Any]:
    """The fields or ndarrays, by path, that make up `value`."""
    if members := getattr(value, "field_dict", None):
        return {
            f"{name}.{path}".rstrip("."): leaf
            for name, member in members.items()
            for path, leaf in leaves(member).items()
            if path != "grad"
        }
    gradient = getattr(value, "grad", None)
    return {"": value} | ({"grad": gradient} if gradient is not None and _is_placed(gradient) else {})


def _is_placed(value: Any) -> bool:
    members = value._get_field_members() if hasattr(value, "_get_field_members") else ()
    return all(member.ptr.snode() is not None for member in members)


def contents_of(value: Any) -> Contents:
    kind = kind_of(value)
    if kind == "numpy":
        return {"": value}
    if kind == "torch":
        return {"": _array_of(value.detach().cpu())}
    if kind == "cupy":
        return {"": value.get()}
    return {path: np.asarray(leaf.to_numpy()) for path, leaf in leaves(unwrapped(value)).items()}


def store(target: Any, path: str, values: NDArray[Any]) -> None:
    """Put back a part of `contents_of(target)`, where that was a copy."""
    kind = kind_of(target)
    if kind in ("field", "ndarray"):
        leaves(unwrapped(target))[path].from_numpy(values)
    elif kind == "cupy":
        cupy_device.upload(target, values)
    elif kind == "torch" and target.device.type != "cpu":
        target.detach().copy_(tensor_of(values))


def place_of_array(value: Any) -> Place:
    kind = kind_of(value)
    if kind == "torch":
        strides = tuple(stride * value.element_size() for stride in value.stride())
        return Place(value.data_ptr(), strides, str(value.device))
    if kind == "cupy":
        return Place(value.data.ptr, value.strides, f"cuda:{value.data.device_id}")
    return place_of(value)


def hold(value: Any) -> Holding:
    kind = kind_of(value)
    assert kind is not None
    if kind in ("numpy", "torch", "cupy"):
        return Holding(kind, contents_of(value), place=place_of_array(value))
    value = unwrapped(value)
    offset: tuple[int, ...] = ()
    try:
        if kind == "field":
            node = next(iter(leaves(value).values()))._get_field_members()[0].ptr.snode()
            offset = tuple(node.offset)
            while (node := node.parent) is not None:
                if node.type.name not in ("dense", "root"):
                    raise Unshareable("it is not a dense field")
        return Holding(kind, contents_of(value), _element_of(value), tuple(value.shape), offset)
    except (AttributeError, RuntimeError, TypeError) as error:
        raise Unshareable("it has no storage, as after a later qd.init") from error


def _element_of(value: Any) -> Element:
    if members := getattr(value, "field_dict", None):
        return Element(members={name: _element_of(member) for name, member in members.items()})
    shape = getattr(value, "element_shape", None)
    if shape is None:
        shape = (value.n, value.m)[: value.ndim] if hasattr(value, "n") else ()
    return Element(value.dtype.to_string(), tuple(shape))


class Packer:
    """Pickles values, and sets aside the arrays and fields that it meets in them."""

    def __init__(self, name_of: Callable[[Any], str | None]) -> None:
        """`name_of` gives the top-level name of a function or class that travels as source."""
        self.holdings: dict[str, Holding] = {}
        self.objects: dict[str, Any] = {}
        self.code_files: set[str] = set()
        self._name_of = name_of
        self._keys: dict[int, str] = {}

    def know(self, key: str, value: Any) -> None:
        self._keys[id(value)], self.objects[key] = key, value

    def key_of(self, value: Any) -> str:
        if id(value) not in self._keys:
            key = uuid.uuid4().hex
            self.holdings[key] = hold(value)
            self.know(key, value)
        return self._keys[id(value)]

    def pack(self, name: str, value: Any) -> Binding:
        needs: list[str] = []
        holdings: list[str] = []

        def persistent_id(inner: Any) -> tuple[str, str] | None:
            if kind_of(inner):
                holdings.append(self.key_of(inner))
                return "holding", holdings[-1]
            if other := self._name_of(inner):
                needs.append(other)
                return "name", other
            if type(inner).__name__ == "code":
                self.code_files.add(inner.co_filename)
            return None

        stream = io.BytesIO()
        try:
            cast(Any, _Pickler(stream, persistent_id)).dump(value)
        except Unshareable:
            raise
        except Exception as error:  # the user's own `__reduce__` may raise anything
            raise Unshareable(f"it cannot be pickled ({error})") from error
        return Binding(name, tuple(needs), pickled=stream.getvalue(), holdings=tuple(holdings))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, persistent_id: Callable[[Any], Any]) -> None:
        self._persistent_id = persistent_id
        super().__init__(stream)  # pyright: ignore[reportUnknownMemberType]

    def persistent_id(self, obj: Any) -> Any:
        return self._persistent_id(obj)

    def reducer_override(self, obj: Any) -> Any:
        if _is_from(obj, "quadrants") and type(obj).__name__ == "QuadrantsCallable":
            return _decorate, (obj.fn, obj._primal is not None, bool(getattr(obj._primal, "use_graph", False)))
        if is_data_oriented(obj):
            # Quadrants keeps its caches, which hold weak references, on the instance.
            state = {
                name: value for name, value in cast(dict[str, Any], vars(obj)).items() if not name.startswith("_qd_")
            }
            return object.__new__, (type(obj),), state
        return cast(Any, super()).reducer_override(obj)


def _decorate(function: Any, is_kernel: bool, graph: bool) -> Any:
    qd = sys.modules["quadrants"]
    return (qd.kernel(graph=True) if graph else qd.kernel if is_kernel else qd.func)(function)
