"""The worker's side of a notebook cell: set out what the notebook sent, and pack what goes back."""

import ast
import importlib
import io
import pickle
import types
from typing import Any, cast

import numpy as np

from qdlab.compilers.quadrants.parcels import (
    Contents,
    Delivery,
    Element,
    Holding,
    Packer,
    Parcel,
    Returns,
    Unshareable,
    contents_of,
    is_data_oriented,
    kind_of,
    leaves,
)
from qdlab.compilers.quadrants.worker.library import qd


class Unpacking:
    """Fields need a runtime, so whatever holds one is set out after `qd.init`, and again after each later one."""

    def __init__(self, delivery: Delivery, namespace: dict[str, Any]) -> None:
        self.withheld = dict(delivery.withheld)
        self._delivery = delivery
        self._namespace = namespace
        self._given: dict[str, Any] = {}
        self._objects: dict[str, Any] = {}
        self._saved: dict[str, Contents] = {}

    def set_out(self, *, with_runtime: bool) -> None:
        for parcel in self._delivery.parcels:
            needs_runtime = any(self._delivery.holdings[key].needs_runtime for key in parcel.holdings)
            rebound = self._namespace.get(parcel.name) is not self._given.get(parcel.name)
            if (with_runtime if needs_runtime else parcel.name not in self._given) and not rebound:
                try:
                    self._open(parcel)
                    self._given[parcel.name] = self._namespace[parcel.name]
                except Exception as error:  # it matters only if the cell goes on to use the name
                    self.withheld[parcel.name] = f"{type(error).__name__}: {error}"

    def before_reset(self) -> None:
        for key in [key for key in self._objects if self._delivery.holdings[key].needs_runtime]:
            self._saved[key] = contents_of(self._objects.pop(key))

    def _open(self, parcel: Parcel) -> None:
        if parcel.statement:
            file, index = parcel.statement
            module = ast.Module([ast.parse(self._delivery.texts[file]).body[index]], [])
            exec(compile(module, file, "exec", dont_inherit=True), self._namespace)
            return
        lookup = self._lookup

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: Any) -> Any:
                return lookup(*pid)

        self._namespace[parcel.name] = Unpickler(io.BytesIO(parcel.pickled)).load()

    def _lookup(self, kind: str, key: str) -> Any:
        if kind == "name":
            return self._namespace[key]
        if key not in self._objects:
            holding = self._delivery.holdings[key]
            self._objects[key] = _make(holding, self._saved.get(key, holding.contents))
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
                    returns.parcels.append(packer.pack(name, value))
                    returns.direct |= {name: packer.key_of(value)} if kind_of(value) else {}
                except Unshareable:
                    continue
        returns.holdings = packer.holdings
        return returns

    def _name_of(self, value: Any) -> str | None:
        if not isinstance(value, type | types.FunctionType) and type(value).__name__ != "QuadrantsCallable":
            return None
        name = getattr(value, "__qualname__", "")
        return name if getattr(value, "__module__", "") == "__main__" and self._namespace.get(name) is value else None


def _is_plain(value: object) -> bool:
    """An instance of the cell's own subclass of `int` could not be unpickled in the notebook."""
    return type(value).__module__ in ("builtins", "numpy")


def _differs(sent: Any, now: Any) -> Any:
    """By bits, so that a NaN that stays is no change and a zero that changes sign is one."""
    raw = f"V{sent.dtype.itemsize}"
    return np.asarray(sent.view(raw) != now.view(raw))


def _make(holding: Holding, contents: Contents) -> Any:
    if not holding.needs_runtime:
        copy = contents[""].copy(order="A")
        if holding.kind == "torch":
            return importlib.import_module("torch").from_numpy(copy)
        return importlib.import_module("cupy").asarray(copy) if holding.kind == "cupy" else copy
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
    if element.members:
        return qd.types.struct(**{name: _type_of(member) for name, member in element.members.items()})
    dtype = getattr(qd, element.dtype)
    return [
        lambda: dtype,
        lambda: qd.types.vector(*element.shape, dtype),
        lambda: qd.types.matrix(*element.shape, dtype),
    ][len(element.shape)]()
