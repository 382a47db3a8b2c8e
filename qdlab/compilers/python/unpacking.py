"""The worker's side of a notebook cell: set out what the notebook sent, and pack what goes back."""

import ast
import importlib
import io
import pickle
import types
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.python import overlaps
from qdlab.compilers.python.overlaps import Placed
from qdlab.compilers.python.pickling import (
    Binding,
    Contents,
    Delivery,
    Element,
    Holding,
    Kind,
    Packer,
    Returns,
    Unshareable,
    contents_of,
    definition_behind,
    is_data_oriented,
    kind_of,
    leaves,
    place_of_array,
    placed,
    tensor_of,
)


class Unpacking:
    """Fields need a runtime, so whatever holds one is set out after `qd.init`, and again after each later one."""

    def __init__(self, delivery: Delivery, namespace: dict[str, Any]) -> None:
        self.withheld = dict(delivery.withheld)
        self._delivery = delivery
        self._namespace = namespace
        self._given: dict[str, Any] = {}
        self._objects: dict[str, Any] = {}
        self._saved: dict[str, Contents] = {}
        self._placed = placed(delivery.holdings)
        self._blocks = {key: block for block in overlaps.blocks(self._placed) for key in block.offsets}

    def set_out(self, *, with_runtime: bool) -> None:
        for binding in self._delivery.bindings:
            needs_runtime = any(self._delivery.holdings[key].needs_runtime for key in binding.holdings)
            rebound = self._namespace.get(binding.name) is not self._given.get(binding.name)
            if (with_runtime if needs_runtime else binding.name not in self._given) and not rebound:
                try:
                    self._open(binding)
                    self._given[binding.name] = self._namespace[binding.name]
                except Exception as error:  # it matters only if the cell goes on to use the name
                    self.withheld[binding.name] = f"{type(error).__name__}: {error}"

    def before_reset(self) -> None:
        for key in [key for key in self._objects if self._delivery.holdings[key].needs_runtime]:
            self._saved[key] = contents_of(self._objects.pop(key))

    def _open(self, binding: Binding) -> None:
        if binding.statement:
            file, index = binding.statement
            module = ast.Module([ast.parse(self._delivery.texts[file]).body[index]], [])
            exec(compile(module, file, "exec", dont_inherit=True), self._namespace)
            return
        lookup = self._lookup

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: Any) -> Any:
                return lookup(*pid)

        self._namespace[binding.name] = Unpickler(io.BytesIO(binding.pickled)).load()

    def _lookup(self, kind: str, key: str) -> Any:
        if kind == "name":
            return self._namespace[key]
        holding = self._delivery.holdings[key]
        if key in self._objects:
            return self._objects[key]
        if holding.needs_runtime:
            self._objects[key] = _make_field(holding, self._saved.get(key, holding.contents))
        elif block := self._blocks.get(key):
            memory = _on_device(overlaps.fill(block, self._placed), holding)
            for each, offset in block.offsets.items():
                self._objects[each] = _view(memory, offset, self._placed[each], self._delivery.holdings[each].kind)
        else:
            self._objects[key] = _on_device(holding.contents[""].copy(order="A"), holding)
        return self._objects[key]

    def returns(self) -> Returns:
        returns = Returns({}, [], {}, {}, {})
        packer = Packer(self._name_of)
        for key, value in self._objects.items():
            packer.know(key, value)
        for key, now in (self._saved | {key: contents_of(value) for key, value in self._objects.items()}).items():
            sent = self._delivery.holdings[key].contents
            masks = {path: _differs(sent[path], now[path]) for path in sent if sent[path].shape == now[path].shape}
            returns.changed[key] = {path: (now[path], mask) for path, mask in masks.items() if mask.any()}
        for name, value in list(self._namespace.items()):
            if name.startswith("__") or self._name_of(value) == name or isinstance(value, types.ModuleType):
                continue
            given = name in self._given and self._given[name] is value
            if isinstance(value, bool | int | float | complex | str | np.generic) and _is_plain(cast(object, value)):
                returns.scalars |= {} if given else {name: value}
            elif not given or (not kind_of(value) and is_data_oriented(cast(object, value))):
                try:
                    returns.bindings.append(packer.pack(name, value))
                    returns.direct |= {name: packer.key_of(value)} if kind_of(value) else {}
                except Unshareable:
                    continue
        returns.holdings = packer.holdings
        returns.places = {key: place_of_array(value) for key, value in self._objects.items() if key in self._placed}
        return returns

    def _name_of(self, value: Any) -> str | None:
        defined = definition_behind(value)
        name = getattr(defined, "__qualname__", "")
        return name if getattr(defined, "__module__", "") == "__main__" and self._namespace.get(name) is value else None


def _is_plain(value: object) -> bool:
    """An instance of the cell's own subclass of `int` could not be unpickled in the notebook."""
    return type(value).__module__ in ("builtins", "numpy")


def _differs(sent: Any, now: Any) -> Any:
    """By bits, so that a NaN that stays is no change and a zero that changes sign is one."""
    raw = f"V{sent.dtype.itemsize}"
    return np.asarray(sent.view(raw) != now.view(raw))


def _on_device(values: NDArray[Any], like: Holding) -> Any:
    if like.kind == "torch":
        assert like.place is not None
        return tensor_of(values).to(like.place.device)
    if like.kind == "cupy":
        return importlib.import_module("cupy").asarray(values)
    return values


def _view(memory: Any, offset: int, like: Placed, kind: Kind) -> Any:
    """`memory` is an array of bytes, of any library."""
    values, place = like
    if place.device == "cpu":
        array = overlaps.view(np.asarray(memory), offset, like)
        return tensor_of(array) if kind == "torch" else array
    if kind == "cupy":
        cupy = importlib.import_module("cupy")
        return cupy.ndarray(values.shape, values.dtype, cupy.asarray(memory).data + offset, place.strides)
    torch = importlib.import_module("torch")
    elements = torch.as_tensor(memory, device=place.device).view(tensor_of(values).dtype)
    strides = [stride // values.itemsize for stride in place.strides]
    return elements.as_strided(values.shape, strides, offset // values.itemsize)


def _make_field(holding: Holding, contents: Contents) -> Any:
    qd = importlib.import_module("quadrants")
    options: dict[str, Any] = {"shape": holding.shape, "needs_grad": "grad" in contents}
    if holding.kind == "ndarray":
        made = qd.ndarray(_type_of(holding.element), **options)
    else:
        options["offset"] = holding.offset if any(holding.offset) else None
        element = _type_of(holding.element)
        made = element.field(**options) if hasattr(element, "field") else qd.field(element, **options)
    for path, leaf in leaves(made).items():
        leaf.from_numpy(contents[path])
    return made


def _type_of(element: Element) -> Any:
    qd = importlib.import_module("quadrants")
    if element.members:
        return qd.types.struct(**{name: _type_of(member) for name, member in element.members.items()})
    dtype = getattr(qd, element.dtype)
    return [
        lambda: dtype,
        lambda: qd.types.vector(*element.shape, dtype),
        lambda: qd.types.matrix(*element.shape, dtype),
    ][len(element.shape)]()
