"""The entry function's arguments: the user's, held to its signature, or made up from it."""

import ast
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.exchange import Exchange
from qdlab.compilers.llvm import harness, syntax
from qdlab.compilers.llvm.layout import bits, lanes
from qdlab.compilers.llvm.module import Function, Module
from qdlab.compilers.llvm.pointers import Pointers
from qdlab.errors import QdlabError

Inputs = list[NDArray[Any]]
_RANGES: Final = ((9, 17), (2, 9), (-9, 10), (0, 2), (-1000, 1001), (-(1 << 63), 1 << 63))
"""The integers of each made-up set. The first are small and positive, so that they can be sizes and indices."""
_ELEMENTS: Final = 1024


class Parameter(NamedTuple):
    name: str
    type: str
    element: str = ""
    """For a pointer, the type that the code accesses through it, if it does."""
    is_mixed: bool = False
    least_bytes: int = 0


def dtype_of(kind: str) -> np.dtype[Any]:
    element = lanes(kind)[1]
    if element in syntax.FLOATS:
        return np.dtype(f"f{bits(element) // 8}")
    size = next((size for size in (1, 2, 4, 8) if bits(element) <= 8 * size), 8)
    return np.dtype(f"i{size}" if bits(element) else "u1")


def parameters(module: Module, function: Function) -> list[Parameter]:
    """A struct or a vector is a parameter for each of its scalars."""
    pointers = (
        Pointers(module) if any("ptr" in each.type or each.type[0] == "%" for each in function.parameters) else None
    )
    found: list[Parameter] = []
    for kind, name in function.parameters:
        place, label = function.name + name, f"arg{name[1:]}" if name[1:].isdecimal() else syntax.bare(name)
        accesses = [*pointers.writes[place], *pointers.reads[place]] if pointers else []
        kinds = Counter(lanes(each.type)[1] for each in accesses if bits(lanes(each.type)[1]))
        element = "ptr" if "ptr" in kinds else kinds.most_common(1)[0][0] if kinds else ""
        is_mixed = len(kinds) > 1 or any(not each.type for each in accesses)
        least = module.layout.size(function.by_value[name]) if name in function.by_value else 0
        for path, scalar in harness.leaves(module.layout, kind):
            full = ".".join([label, *map(str, path)])
            found.append(
                Parameter(full, scalar, element, is_mixed, least) if scalar == "ptr" else Parameter(full, scalar)
            )
    return found


def invent(wanted: Sequence[Parameter], threads: int) -> list[Inputs]:
    sets: list[Inputs] = []
    for seed, (low, high) in enumerate(_RANGES):
        generator, inputs = np.random.default_rng(seed), list[NDArray[Any]]()
        for each in wanted:
            kind = each.element or "i8" if each.type == "ptr" else each.type
            shape = (max(_ELEMENTS, min(4 * threads, 1 << 22), each.least_bytes),) if each.type == "ptr" else ()
            if kind in syntax.FLOATS:
                values = generator.uniform(0.5 if low > 0 else -2.0, 2.0, shape)
            else:
                values = generator.integers(low, high, shape) * (kind != "ptr") & (1 if kind == "i1" else -1)
            inputs.append(np.asarray(values).astype(dtype_of(kind)))
        sets.append(inputs)
    return sets


def read(given: object, exchange: Exchange, function: str, wanted: Sequence[Parameter]) -> Inputs:
    """`given` is the text of `--args`, a sequence of values, or values by their parameters' names."""
    signature = f"{function}({', '.join(f'{each.type} {each.name}' for each in wanted)})"
    values: list[object]
    if isinstance(given, str):
        values = [_evaluate(word, exchange.variables) for word in syntax.split(given)]
    elif isinstance(given, Mapping) and set(cast(Mapping[str, object], given)) == {each.name for each in wanted}:
        values = [cast(Mapping[str, object], given)[each.name] for each in wanted]
    elif isinstance(given, Sequence):
        values = list(cast(Sequence[object], given))
    else:
        raise QdlabError(f"args must give a value for each parameter of {signature}.")
    if len(values) != len(wanted):
        raise QdlabError(f"--args gives {len(values)}, but {signature} takes {len(wanted)}.")
    inputs = [_fitted(exchange.on_host(value), each) for value, each in zip(values, wanted, strict=True)]
    for at, values_at in enumerate(inputs):
        for other, each in zip(inputs[:at], wanted, strict=False):
            if other is not values_at and np.may_share_memory(other, values_at) and np.shares_memory(other, values_at):
                raise QdlabError(f"The arrays for `{each.name}` and `{wanted[at].name}` overlap; pass a copy of one.")
    return inputs


def _evaluate(word: str, variables: dict[str, Any] | None) -> object:
    try:
        if word.endswith(".npy"):
            return np.load(os.path.expanduser(word), allow_pickle=False)
        if word.lstrip("+-") in ("inf", "nan") and word not in (variables or ()):
            return float(word)
        return ast.literal_eval(word) if variables is None else eval(word, variables)
    except Exception as error:
        reason = "it is not a number, a list or a .npy file" if isinstance(error, ValueError) else error
        raise QdlabError(f"--args: `{word}` cannot be read: {reason}.") from None


def _fitted(value: object, each: Parameter) -> NDArray[Any]:
    def refuse(what: str) -> QdlabError:
        target = f"a pointer to {each.element}" if each.element else f"of type {each.type}"
        return QdlabError(f"The argument for `{each.name}` {what}, but that parameter is {target}.")

    try:
        values: NDArray[Any] = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise refuse("is not an array of numbers") from None
    if values.dtype.kind not in "biuf" or values.itemsize > 8:
        raise refuse("is not made of numbers of up to 64 bits")
    if bool(values.ndim) != (each.type == "ptr"):
        raise refuse("is an array" if values.ndim else "is a scalar")
    kind = each.element if values.ndim else each.type
    dtype = dtype_of(kind)
    if values.ndim and (not kind or hasattr(value, "dtype")):
        differs = (values.dtype.kind == "f") != (dtype.kind == "f") or values.itemsize != dtype.itemsize
        if kind and differs and not each.is_mixed and kind != "i8":
            raise refuse(f"has dtype {values.dtype}")
        return values
    if dtype.kind != "f" and values.size:
        if values.dtype.kind == "f":
            raise refuse("is not an integer")
        if int(values.min()) < -(1 << (bits(kind) - 1)) or int(values.max()) >= 1 << bits(kind):
            raise refuse("is out of range")
    with np.errstate(over="ignore"):
        return values.astype(dtype)
