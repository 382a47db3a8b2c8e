"""The arguments that the user gives, held to the entry function's signature."""

import ast
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, cast

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import QdlabError
from qdlab.execute.exchange import Exchange
from qdlab.languages.runner import Parameter
from qdlab.run.cpu.builder import bits_of
from qdlab.run.values import Inputs, same_view

_MOST_SPELLED: Final = 16


def read(given: object, exchange: Exchange, function: str, parameters: Sequence[Parameter]) -> Inputs:
    """`given` is the text of `--args`, a sequence of values, or values by their parameters' names."""
    named: list[tuple[str, object]]
    signature = f"@{function}({', '.join(f'%{each.name}: {each.spelled}' for each in parameters)})"
    if isinstance(given, str):
        named = [(word, _evaluate(word, exchange.variables)) for word in _words(given)]
    elif isinstance(given, Mapping):
        by_name = cast(Mapping[str, object], given)
        if set(by_name) != {each.name for each in parameters}:
            raise QdlabError(f"args names {', '.join(map(str, by_name))}, but the function is {signature}.")
        named = [(each.name, by_name[each.name]) for each in parameters]
    elif isinstance(given, Sequence):
        named = [(f"args[{at}]", value) for at, value in enumerate(cast(Sequence[object], given))]
    else:
        raise QdlabError(f"args must be a list with a value for each parameter of {signature}.")
    if len(named) < len(parameters):
        named = _with_lanes_apart(named, parameters)
    if len(named) != len(parameters):
        raise QdlabError(f"--args gives {len(named)}, but {signature} takes {len(parameters)}.")
    pairs = zip(named, parameters, strict=True)
    inputs = [_fitted(label, exchange.on_host(value), each) for (label, value), each in pairs]
    mutable = [
        (named[at][0], inputs[at]) for at, each in enumerate(parameters) if each.is_mutable or each.may_be_buffer
    ]
    for at, (name, values) in enumerate(mutable):
        for other_name, other in mutable[:at]:
            if not same_view(values, other) and np.shares_memory(values, other):
                raise QdlabError(f"`{other_name}` and `{name}` overlap in part; pass a copy of one of them.")
    return inputs


def _with_lanes_apart(named: Sequence[tuple[str, object]], parameters: Sequence[Parameter]) -> list[tuple[str, object]]:
    """The lanes of a vector, or the fields of a struct, may come as one list, and a wide integer whole."""
    found: list[tuple[str, object]] = []
    for label, value in named:
        parameter = parameters[len(found)] if len(found) < len(parameters) else None
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
        if parameter and parameter.shape == () and parameter.name.endswith(".0") and is_list:
            found += [(f"{label}[{at}]", each) for at, each in enumerate(cast(Sequence[object], value))]
        elif parameter and isinstance(value, int) and (wide := re.fullmatch(r"word 0 of i(\d+)", parameter.spelled)):
            whole = value % (1 << int(wide[1]))
            found += [(label, whole >> start & (1 << 64) - 1) for start in range(0, int(wide[1]), 64)]
        else:
            found.append((label, cast(object, value)))
    return found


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
        if word == "null" and word not in (variables or ()):
            return None
        if re.fullmatch(r"[-+]?(inf|nan)|true|false", word) and word not in (variables or ()):
            return word == "true" if word in ("true", "false") else float(word)
        return ast.literal_eval(word) if variables is None else eval(word, variables)
    except Exception as error:
        if variables is None and not word.endswith(".npy"):
            raise QdlabError(f"--args: `{word}` is not a number, a list of numbers or a .npy file.") from None
        raise QdlabError(f"--args: `{word}` cannot be read: {error}.") from None


def _fitted(label: str, value: object, parameter: Parameter) -> NDArray[Any]:
    def refuse(what: str) -> QdlabError:
        return QdlabError(f"`{label}` {what}, but %{parameter.name} is {parameter.spelled}.")

    dtype = parameter.dtype
    if value is None and parameter.guessed_length:
        return np.zeros(0, dtype)
    try:
        values: NDArray[Any] = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise refuse("is not an array of numbers") from None
    if values.dtype.kind not in "biuf" or values.itemsize > 8:
        if isinstance(value, np.ndarray):
            raise refuse(f"has dtype {values.dtype}")
        raise refuse("is out of range" if isinstance(value, int) else f"is of type {type(value).__name__}")
    if parameter.may_be_buffer and values.ndim:
        return values
    if parameter.may_be_number and not values.ndim and values.dtype.kind in "iu":
        return values.astype(np.int64)
    if problem := _misshapen(values, parameter):
        raise refuse(problem)
    is_array = hasattr(value, "dtype") and (values.ndim > 0 or parameter.is_buffer)
    is_bytes = is_array and values.dtype.name in ("uint8", "int8") and parameter.guessed_length > 0
    if is_bytes and not values.size % dtype.itemsize and dtype.itemsize > 1:
        return values
    if parameter.has_narrow_floats and values.dtype == np.float64:
        if is_array:
            raise refuse("has dtype float64, though the kernel has no such floats")
        return values.astype(np.float32 if dtype.kind != "f" else dtype)
    if parameter.takes_any_dtype and (is_array or (values.dtype.kind == "f" and dtype.kind != "f")):
        return values
    if is_array:
        signless = dtype.kind == "i" and values.dtype.kind == "u" and values.itemsize == dtype.itemsize
        if values.dtype != dtype and not signless:
            raise refuse(f"has dtype {values.dtype} and not {dtype}")
        return values.view(dtype)
    if dtype.kind != "f" and values.size:
        bits = bits_of(parameter.kind)
        if values.dtype.kind == "f":
            raise refuse("is not an integer")
        if int(values.min()) < (0 if dtype.kind == "u" else -(1 << (bits - 1))) or int(values.max()) >= 1 << bits:
            raise refuse("is out of range")
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _misshapen(values: NDArray[Any], parameter: Parameter) -> str | None:
    if parameter.shape is None:
        return "is a scalar" if parameter.guessed_length and not values.ndim else None
    wanted = (*parameter.shape, *parameter.inner)
    if values.ndim != len(wanted):
        return f"has rank {values.ndim}" if values.ndim else "is a scalar"
    fits = all(size in (None, own) for size, own in zip(wanted, values.shape, strict=True))
    return None if fits else f"has shape {values.shape}"


def described(parameters: Sequence[Parameter], inputs: Inputs) -> str:
    said: list[str] = []
    for at, (each, values) in enumerate(zip(parameters, inputs, strict=True)):
        said.append(_as_part(each.name, at, parameters, inputs) or _in_words(each.name, values))
    return ", ".join(said if len(said) <= _MOST_SPELLED else [*said[:_MOST_SPELLED], "…"])


def _as_part(name: str, at: int, parameters: Sequence[Parameter], inputs: Inputs) -> str | None:
    """For a made-up array that is another, or the end of another."""
    own = inputs[at]
    for place, (other, whole) in enumerate(zip(parameters, inputs, strict=True)):
        if own.ndim and (whole.size, at) > (own.size, place) and np.may_share_memory(own, whole):
            return f"{name} = {other.name}" + (f"[{whole.size - own.size}:]" if whole.size > own.size else "")
    return None


def _in_words(name: str, values: NDArray[Any]) -> str:
    if values.size <= _MOST_SPELLED:
        return f"{name} = {on_one_line(values) if values.ndim else values!s}"
    shaped, bits = f"{name} of shape {values.shape}", np.ascontiguousarray(values).view(f"u{values.itemsize}")
    if (bits == bits.flat[0]).all():
        return f"{shaped} (all {values.flat[0]})"
    if np.count_nonzero(bits) > _MOST_SPELLED // 2:
        return shaped
    others = ", ".join(f"{name}{index.tolist()} = {values[*index]!s}" for index in np.argwhere(bits))
    return f"{shaped} (0, but for {others})"


def on_one_line(values: NDArray[Any]) -> str:
    if values.dtype.kind == "b":
        values = values.astype(np.int8)
    if not values.ndim:
        return str(values[()])
    return " ".join(np.array2string(values, threshold=64, edgeitems=2, formatter={"all": str}).split())
