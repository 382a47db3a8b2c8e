"""Arguments for a kernel that the program defines and never launches, made from its annotations."""

import dataclasses
from typing import Any, Final

import numpy as np

from qdlab.compilers.quadrants.worker.library import parameters_of, qd

_EXTENT: Final = 8


class NeedsLaunch(Exception):
    """An annotation does not say enough. The message names the parameter."""


def arguments_for(kernel: Any) -> list[Any]:
    random = np.random.default_rng(0)
    return [_invent(meta.annotation, meta.name, random) for meta in parameters_of(kernel)]


def _invent(annotation: Any, name: str, random: np.random.Generator) -> Any:
    kind = type(annotation).__name__
    if kind == "NdarrayType":
        if annotation.dtype is None or annotation.ndim is None:
            raise NeedsLaunch(f"`{name}` does not give both its dtype and its ndim")
        element = annotation.dtype
        shape = (_EXTENT,) * annotation.ndim + (tuple(element.get_shape()) if hasattr(element, "get_shape") else ())
        return _numbers(getattr(element, "dtype", element), shape, random)
    if kind in ("MatrixType", "VectorType"):
        return annotation(_numbers(annotation.dtype, tuple(annotation.get_shape()), random).tolist())
    if kind == "StructType":
        return annotation(
            **{key: _invent(member, f"{name}.{key}", random) for key, member in annotation.members.items()}
        )
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        members = dataclasses.fields(annotation)
        return annotation(**{each.name: _invent(each.type, f"{name}.{each.name}", random) for each in members})
    if annotation is int or annotation in qd.types.primitive_types.integer_types:
        return 1 if annotation == qd.u1 else _EXTENT // 2  # small enough to be an index or a count of the arrays
    if annotation is float or annotation in qd.types.primitive_types.real_types:
        return 1.5
    raise NeedsLaunch(f"`{name}` could be anything")


def _numbers(dtype: Any, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    numpy_type = np.dtype(qd.lang.util.to_numpy_type(qd.lang.util.cook_dtype(dtype)))
    values = random.uniform(0.5, 2, shape) if numpy_type.kind == "f" else random.integers(1, _EXTENT, shape)
    return np.array(values, numpy_type)
