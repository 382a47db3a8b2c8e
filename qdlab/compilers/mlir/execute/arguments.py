"""The arguments that the user gives, held to the entry function's signature."""

import ast
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.exchange import Exchange
from qdlab.compilers.mlir.execute import numbers
from qdlab.compilers.mlir.types import Type, bits_of
from qdlab.errors import QdlabError

Inputs = list[NDArray[Any]]


def read(given: object, exchange: Exchange, function: str, parameters: Mapping[str, Type]) -> Inputs:
    """`given` is the text of `--args`, a sequence of values, or values by their parameters' names."""
    named: list[tuple[str, object]]
    signature = f"@{function}({', '.join(f'%{name}: {shaped.text}' for name, shaped in parameters.items())})"
    if isinstance(given, str):
        named = [(word, _evaluate(word, exchange.variables)) for word in _words(given)]
    elif isinstance(given, Mapping):
        by_name = cast(Mapping[str, object], given)
        if set(by_name) != set(parameters):
            raise QdlabError(f"args names {', '.join(map(str, by_name))}, but the function is {signature}.")
        named = [(name, by_name[name]) for name in parameters]
    elif isinstance(given, Sequence):
        named = [(f"args[{at}]", value) for at, value in enumerate(cast(Sequence[object], given))]
    else:
        raise QdlabError(f"args must be a list with a value for each parameter of {signature}.")
    if len(named) != len(parameters):
        raise QdlabError(f"--args gives {len(named)}, but {signature} takes {len(parameters)}.")
    named = [(label, exchange.on_host(value)) for label, value in named]
    inputs = [_fitted(*pair, *parameter) for pair, parameter in zip(named, parameters.items(), strict=True)]
    memrefs = [(named[at][0], inputs[at]) for at, shaped in enumerate(parameters.values()) if shaped.family == "memref"]
    for at, (name, values) in enumerate(memrefs):
        for other_name, other in memrefs[:at]:
            if not is_same_view(values, other) and np.shares_memory(values, other):
                raise QdlabError(f"`{other_name}` and `{name}` overlap in part; pass a copy of one of them.")
    return inputs


def is_same_view(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.__array_interface__ == b.__array_interface__


def _words(text: str) -> list[str]:
    words, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            words.append("")
        else:
            words[-1] += character
    return [word.strip() for word in words if word.strip()]


def _evaluate(word: str, variables: dict[str, Any] | None) -> object:
    try:
        if word.endswith(".npy"):
            return np.load(os.path.expanduser(word), allow_pickle=False)
        if re.fullmatch(r"[-+]?(inf|nan)|true|false", word) and word not in (variables or ()):
            return word == "true" if word in ("true", "false") else float(word)
        return ast.literal_eval(word) if variables is None else eval(word, variables)
    except Exception as error:
        if variables is None and not word.endswith(".npy"):
            raise QdlabError(f"--args: `{word}` is not a number, a list of numbers or a .npy file.") from None
        raise QdlabError(f"--args: `{word}` cannot be read: {error}.") from None


def _described(value: object) -> str:
    return "out of range" if isinstance(value, int) else f"of type {type(value).__name__}"


def _fitted(label: str, value: object, name: str, shaped: Type) -> NDArray[Any]:
    def refuse(what: str) -> QdlabError:
        return QdlabError(f"`{label}` {what}, but %{name} is {shaped.text}.")

    dtype, lane = numbers.dtype_of(shaped), shaped.element.lanes[0]
    try:
        values: NDArray[Any] = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise refuse("is not an array of numbers") from None
    if values.dtype.kind not in "biuf":
        is_array = isinstance(value, np.ndarray)
        raise refuse(f"has dtype {values.dtype}" if is_array else f"is {_described(value)}")
    wanted = (*shaped.shape, *numbers.inner_shape(shaped)) if shaped.is_buffer else numbers.inner_shape(shaped)
    if shaped.ranked and values.ndim != len(wanted):
        raise refuse(f"has rank {values.ndim}" if values.ndim else "is a scalar")
    if shaped.ranked and any(size not in (None, own) for size, own in zip(wanted, values.shape, strict=True)):
        raise refuse(f"has shape {values.shape}")
    if hasattr(value, "dtype") and (values.ndim or shaped.is_buffer):
        signless = dtype.kind == "i" and values.dtype.kind == "u" and values.itemsize == dtype.itemsize
        if values.dtype != dtype and not signless:
            raise refuse(f"has dtype {values.dtype} and not {dtype}")
        return values.view(dtype)
    if dtype.kind != "f" and values.size:
        if values.dtype.kind == "f":
            raise refuse("is not an integer")
        if (
            int(values.min()) < -(1 << (bits_of(lane) - 1)) * (dtype.kind == "i")
            or int(values.max()) >> bits_of(lane) > 0
        ):
            raise refuse("is out of range")
    with np.errstate(over="ignore"):
        return values.astype(dtype)
