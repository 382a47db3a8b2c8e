"""Between arrays and the sandbox's bytes: what goes in, what is compared, and what the user gets back."""

import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from qdlab.compilers.adapter import Values
from qdlab.compilers.llvm import harness, scalars, syntax
from qdlab.compilers.llvm.arguments import Inputs, Parameter, dtype_of
from qdlab.compilers.llvm.layout import bits
from qdlab.compilers.llvm.module import Module
from qdlab.run import image
from qdlab.run.image import Report

_NUMBER: Final = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf|nan)(?!\w)")


def packed(parameters: Sequence[Parameter], inputs: Inputs) -> tuple[list[tuple[str, bytes]], list[int], list[int]]:
    """The buffers, the words and the places of the pointers. An array that is given twice is one buffer."""
    buffers: dict[int, tuple[str, bytes]] = {}
    words: list[int] = []
    for each, values in zip(parameters, inputs, strict=True):
        if values.ndim:
            buffers.setdefault(id(values), (each.name, values.tobytes()))
        words.append(list(buffers).index(id(values)) if values.ndim else int.from_bytes(values.tobytes(), "little"))
    return list(buffers.values()), words, [at for at, values in enumerate(inputs) if values.ndim]


def returned(module: Module, entry: str, report: Report) -> Values:
    """A pointer's value is the compiler's choice, so it is no result."""
    leaves = harness.leaves(module.layout, module.defined[entry].result)
    found: Values = {}
    for at, ((_, kind), word) in enumerate(zip(leaves, report.results, strict=False)):
        name, width = "result" if len(leaves) == 1 else f"result {at}", bits(kind)
        if kind in syntax.FLOATS:
            found[name] = np.array(word, np.uint64).view(np.float64).astype(dtype_of(kind))
        elif kind != "ptr":
            found[name] = np.array(
                word & 1 if width == 1 else scalars.signed(word % (1 << width), width), dtype_of(kind)
            )
    return found


def _without_pointers(data: bytes) -> bytes:
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    return np.where(words >> np.uint64(60) == image.TAG >> 60, np.uint64(1), words).tobytes() + data[words.nbytes :]


def buffers(parameters: Sequence[Parameter], inputs: Inputs, report: Report) -> Values:
    order = list(dict.fromkeys(id(values) for values in inputs if values.ndim))
    found: Values = {}
    for each, values in zip(parameters, inputs, strict=True):
        if values.ndim:
            data = report.buffers[order.index(id(values))]
            data = _without_pointers(data) if each.element == "ptr" else data
            found[each.name] = np.frombuffer(data, values.dtype).reshape(values.shape)
    return found


def _launched(module: Module, report: Report, first: Report) -> Values:
    """The kernels' buffers after each launch. The first step's run says which there are, and their types."""
    found: Values = {}
    now = {each[:3]: each.data for each in report.snapshots}
    for each in first.snapshots:
        name = module.functions[each.kernel].parameters[each.argument].value
        name = f"arg{name[1:]}" if name[1:].isdecimal() else syntax.bare(name)
        data, dtype = now.get(each[:3], each.data), dtype_of(each.type or "void")
        data = data if dtype.kind == "f" else _without_pointers(data)
        label = name if each.launch == 1 else f"{name} (launch {each.launch})"
        found[label] = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    return found


def _printed(text: str) -> Values:
    """Numbers are compared as numbers, so that rounding can be told from a fault. Long integers stay in the text."""
    numbers: list[float] = []

    def take(found: re.Match[str]) -> str:
        numbers.append(float(found[0]))
        return found[0] if found[0].lstrip("-").isdecimal() and len(found[0]) > 9 else "#"

    rest = _NUMBER.sub(take, text).encode("latin-1")
    return {"printed numbers": np.array(numbers), "printed text": np.frombuffer(rest, np.uint8)} if text else {}


def compared(
    module: Module, entry: str, parameters: Sequence[Parameter], inputs: Inputs, report: Report, first: Report
) -> Values:
    given = buffers(parameters, inputs, report) | returned(module, entry, report)
    return _launched(module, report, first) | given | _printed(report.printed)


def same(one: Values, other: Values) -> bool:
    return one.keys() == other.keys() and all(one[name].tobytes() == other[name].tobytes() for name in one)
