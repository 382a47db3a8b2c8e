"""A function's parameters. A struct or a vector is a parameter for each of its scalars."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.llvm import attributes, syntax
from qdlab.languages.llvm.layout import bits, is_word, lanes, machine_kind
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.pointers import Pointers
from qdlab.languages.runner import Parameter, guessed_length
from qdlab.run import values
from qdlab.run.cpu import layout
from qdlab.run.values import Inputs

_COUNT: Final = re.compile(r"(?:icmp|getelementptr) .*[ \[](\d{3,5})\b")
_LONGEST: Final = 1 << 16


def label(name: str) -> str:
    return f"arg{name[1:]}" if name[1:].isdecimal() else syntax.bare(name)


def dtype_of(kind: str) -> np.dtype[Any]:
    """For memory that holds this type, or vectors or arrays of it."""
    element = lanes(kind)[1]
    if not is_word(element) or element == "i1":
        return np.dtype("u1")
    return np.dtype("u2") if element == "bfloat" else values.dtype_of(machine_kind(element))


def offset_within(part: NDArray[Any], whole: NDArray[Any]) -> int | None:
    """In bytes, if the one is the other or a run of its elements."""
    if not np.may_share_memory(part, whole):
        return None
    if values.same_view(part, whole):
        return 0
    offset = part.ctypes.data - whole.ctypes.data
    is_run = part.flags.c_contiguous and whole.flags.c_contiguous and part.dtype == whole.dtype
    return offset if is_run and 0 <= offset <= whole.nbytes - part.nbytes else None


def command_line() -> Inputs:
    """For `main`: `argc` is 1, and `argv` holds null."""
    return [np.array(1, np.int32), np.zeros(2, np.int64)]


def of(module: Module, function: Function, threads: int = 1, pools: Sequence[int] = ()) -> list[Parameter]:
    """`pools` are the objects that a made-up buffer of pointers may point into."""
    has_pointers = any("ptr" in each.type or each.type[0] == "%" for each in function.parameters)
    pointers = Pointers(module) if has_pointers else None
    usual = guessed_length(threads) if module.kernels else _length_for(function)
    found: list[Parameter] = []
    for (kind, name), words in zip(function.parameters, attributes.of(function.lines[0]).parameters, strict=True):
        place = function.name + name
        accessed = [each.type for each in (*pointers.writes[place], *pointers.reads[place])] if pointers else []
        length = max(usual, _least_bytes(module, words))
        is_own = "noalias" in words or any(attributes.argument(words, each) for each in ("byval", "sret"))
        for path, _, scalar in module.layout.leaves(kind):
            full = ".".join([label(name), *map(str, path)])
            if scalar != "ptr":
                spelled = f"word {path[0]} of {kind}" if bits(kind) > 64 else scalar
                found.append(Parameter(full, spelled, machine_kind(scalar), values.dtype_of(machine_kind(scalar))))
                continue
            each = _pointer(full, accessed, length)
            pointees = tuple(map(layout.pointer_to, pools)) if each.holds_pointers else ()
            found.append(replace(each, pointees=pointees, may_alias=not (is_own or module.kernels)))
    return found


def _length_for(function: Function) -> int:
    """A large constant in a comparison or an address is likely a loop's bound, or the length of a row."""
    counts = (4 * int(count) + 64 for count in _COUNT.findall(function.body))
    return max([guessed_length(1), *(count for count in counts if count <= _LONGEST)])


def _least_bytes(module: Module, words: attributes.Words) -> int:
    sizes = [attributes.argument(words, each) for each in ("dereferenceable", "dereferenceable_or_null")]
    kinds = [attributes.argument(words, each) for each in ("byval", "sret")]
    return max([0, *(int(size) for size in sizes if size), *(module.layout.size(kind) for kind in kinds if kind)])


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
