"""A function's parameters. A struct or a vector is a parameter for each of its scalars."""

from collections import Counter
from typing import Any

import numpy as np

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import is_word, lanes, machine_kind
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.pointers import Pointers
from qdlab.languages.runner import Parameter, guessed_length
from qdlab.run import values


def label(name: str) -> str:
    return f"arg{name[1:]}" if name[1:].isdecimal() else syntax.bare(name)


def dtype_of(kind: str) -> np.dtype[Any]:
    """For memory that holds this type, or vectors or arrays of it."""
    element = lanes(kind)[1]
    if not is_word(element) or element == "i1":
        return np.dtype("u1")
    return np.dtype("u2") if element == "bfloat" else values.dtype_of(machine_kind(element))


def of(module: Module, function: Function, threads: int = 1) -> list[Parameter]:
    has_pointers = any("ptr" in each.type or each.type[0] == "%" for each in function.parameters)
    pointers = Pointers(module) if has_pointers else None
    found: list[Parameter] = []
    for kind, name in function.parameters:
        place = function.name + name
        accessed = [each.type for each in (*pointers.writes[place], *pointers.reads[place])] if pointers else []
        least = module.layout.size(function.by_value[name]) if name in function.by_value else 0
        for path, _, scalar in module.layout.leaves(kind):
            full = ".".join([label(name), *map(str, path)])
            if scalar == "ptr":
                found.append(_pointer(full, accessed, max(guessed_length(threads), least)))
            else:
                found.append(Parameter(full, scalar, machine_kind(scalar), values.dtype_of(machine_kind(scalar))))
    return found


def _pointer(name: str, accessed: list[str], length: int) -> Parameter:
    """Its elements are of the type that the code most often accesses through it. A call gives no type."""
    kinds = Counter(lanes(kind)[1] for kind in accessed if is_word(lanes(kind)[1]))
    element = "ptr" if "ptr" in kinds else next((kind for kind, _ in kinds.most_common(1)), "")
    kind = machine_kind(element or "i8")
    return Parameter(
        name,
        f"a pointer to {element}" if element else "a pointer",
        kind,
        values.dtype_of(kind),
        shape=None,
        is_buffer=True,
        is_mutable=True,
        takes_any_dtype=len(kinds) > 1 or "" in accessed or element in ("", "i1", "i8"),
        guessed_length=length,
        holds_pointers=element == "ptr",
    )
