"""How an entry takes its arguments and gives its results. Each buffer is one object, in the order of the parameters."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.llvm import attributes, names, parameters, results
from qdlab.languages.llvm.layout import bits
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.results import Piece, Pieces
from qdlab.languages.llvm.writer import ENTRY_RESULTS, RESULT_SHADOWS
from qdlab.languages.runner import Parameter
from qdlab.run import values
from qdlab.run.cpu import layout
from qdlab.run.cpu.memory import Bytes, Memory
from qdlab.run.cpu.shadows import POISONED
from qdlab.run.values import Inputs

_NUMBA_TYPES: Final = {
    "double": "double",
    "float": "float",
    "bool": "i8",
    "complex128": "double",
    "complex64": "float",
    "signed char": "i8",
    "short": "i16",
    "int": "i32",
    "long long": "i64",
    "long": "i64",
    "char": "i8",
}
_NUMBA_RETURNS: Final = (0, -2)
"""The statuses with which it returns a value, and None."""


class Calling:
    """As the function's signature has it."""

    def __init__(self, module: Module, function: Function, given: list[Parameter]) -> None:
        self._module, self._function, self.parameters = module, function, given
        self._leaves = module.layout.leaves(function.result)
        pairs = zip(function.parameters, attributes.of(function.lines[0]).parameters, strict=True)
        stated = {parameters.label(each.value): words for each, words in pairs}
        self._results = {name for name, words in stated.items() if attributes.argument(words, "sret")}
        self._never_null = {name for name, words in stated.items() if "nonnull" in words}

    @property
    def buffers(self) -> list[str | None]:
        """As `Outside` takes them."""
        return [each.name if each.may_alias else None for each in self.parameters if each.is_buffer]

    @property
    def results(self) -> list[str]:
        """A pointer is compared, but not shown."""
        return [self._name(at) for at, leaf in enumerate(self._leaves) if leaf.type != "ptr"]

    def _name(self, at: int) -> str:
        return "result" if len(self._leaves) == 1 else f"result {at}"

    def _turned(self, parameter: Parameter, given: NDArray[Any]) -> NDArray[Any]:
        """With its axes as they lie in memory. Doing it twice undoes it."""
        return given

    def _holders(self, inputs: Inputs) -> dict[int, tuple[int, int]]:
        """For each array that is another, or a part of another: the place of that, and the offset there in bytes."""
        buffers = [at for at, each in enumerate(self.parameters) if each.is_buffer]
        found: dict[int, tuple[int, int]] = {}
        for holder, at in itertools.combinations(sorted(buffers, key=lambda at: -inputs[at].size), 2):
            offset = parameters.offset_within(inputs[at], inputs[holder])
            if offset is not None and not {holder, at} & found.keys():
                found[at] = holder, offset
        return found

    def put(self, memory: Memory, inputs: Inputs) -> list[int]:
        """Gives a word for each parameter. An empty array is a null pointer, where it may be."""
        words, holders = list[int](), self._holders(inputs)
        for at, (each, given) in enumerate(zip(self.parameters, inputs, strict=True)):
            encoded = values.encode(given, each.kind) if given.dtype == each.dtype else given
            data = b"" if at in holders else self._turned(each, encoded).tobytes()
            words.append(memory.put(data, each.name) if each.is_buffer else int.from_bytes(data, "little", signed=True))
        for at, each in enumerate(self.parameters):
            if each.guessed_length and not inputs[at].size and each.name not in self._never_null:
                words[at] = 0
        for at, (holder, offset) in holders.items():
            words[at] = words[holder] + offset
        memory.words[ENTRY_RESULTS:][: len(self._leaves) + 1] = 0
        memory.words[RESULT_SHADOWS:][: len(self._leaves)] = 0
        return words

    def arguments(self, memory: Memory, inputs: Inputs, words: list[int]) -> list[int]:
        """A word for each leaf of the function's own parameters."""
        return words

    def failure(self, memory: Memory) -> str | None:
        """What it does, if it returns only to say that it failed."""
        return None

    def pieces(self, memory: Memory, inputs: Inputs, words: list[int]) -> Pieces:
        found: Pieces = {}
        for each, given, word in zip(self.parameters, inputs, words, strict=True):
            if each.is_buffer and word:
                piece = self._of_buffer(memory, word, each, given)
                found[each.name] = replace(piece, may_be_undefined=each.name in self._results)
        for at, (word, marks) in enumerate(self._returned(memory)):
            piece = results.of_words(word, marks, self._leaves[at].type, ())
            found[self._name(at)] = replace(piece, may_be_undefined=True, is_returned=True)
        return found

    def _returned(self, memory: Memory) -> Iterator[tuple[NDArray[np.int64], Bytes]]:
        for at in range(len(self._leaves)):
            mark = 1 | POISONED if memory.words[RESULT_SHADOWS + at] else 1
            yield memory.words[ENTRY_RESULTS + at :][:1].copy(), np.full(8, mark, np.uint8)

    def _of_buffer(self, memory: Memory, pointer: int, parameter: Parameter, given: NDArray[Any]) -> Piece:
        is_brain_float = parameter.kind == "bf16" and given.dtype == parameter.dtype
        dtype, shape = given.dtype, self._turned(parameter, given).shape

        def decode(data: Bytes) -> NDArray[Any]:
            found = values.decode(data.view(np.uint16), "bf16", dtype) if is_brain_float else results.typed(data, dtype)
            return self._turned(parameter, found.reshape(shape))

        width = 2 if is_brain_float else dtype.itemsize
        number, offset = layout.locate(pointer)
        within = slice(offset, offset + width * given.size)
        data, marks = memory.data(number)[within].copy(), memory.marks(number)[within].copy()
        may_hold_pointers = parameter.holds_pointers or parameter.takes_any_dtype
        return Piece(data, marks, width, decode, may_hold_pointers, pointer=pointer)


class Numba(Calling):
    """As Python calls the function. Numba's own takes places for the result and for an exception, and gives a status.

    An array is seven or more of its parameters: two that own it, its size, an item's size, its data, shape and strides.
    """

    def __init__(self, module: Module, function: Function, raw: list[Parameter]) -> None:
        arrays = iter(re.findall(r"Array<(unsigned )?([^,]+), (\d+), (\w)", names.demangled(function.name)))
        self._orders: dict[str, str] = {}
        given, rest = list[Parameter](), raw[2:]
        while rest:
            name, shape = rest[0].name.removeprefix("arg."), [each.is_buffer for each in rest[:5]]
            if shape != [True, True, False, False, True] or not (array := next(arrays, None)):
                given.append(replace(rest.pop(0), name=name))
                continue
            given.append(_array(name.removesuffix(".0"), array[1], int(array[2]), is_unsigned=bool(array[0])))
            self._orders[given[-1].name], rest = array[3], rest[5 + 2 * int(array[2]) :]
        super().__init__(module, function, given)
        self._type = _numbas_result(module, function)
        self._leaves = module.layout.leaves(self._type)
        self._result = 0
        self._gives_array = [each.type for each in self._leaves[:5]] == ["ptr", "ptr", "i64", "i64", "ptr"]

    @property
    def results(self) -> list[str]:
        return [results.behind(self._name(4))] if self._gives_array else super().results

    @property
    def buffers(self) -> list[str | None]:
        return [*super().buffers, None, None]

    def _turned(self, parameter: Parameter, given: NDArray[Any]) -> NDArray[Any]:
        """An array in Fortran's order lies in memory as its transpose does in C's."""
        if self._orders.get(parameter.name) != "F":
            return given
        rank = given.ndim - len(parameter.inner)
        return given.transpose(*range(rank)[::-1], *range(rank, given.ndim))

    def arguments(self, memory: Memory, inputs: Inputs, words: list[int]) -> list[int]:
        size = 8 if self._type == "void" else self._module.layout.size(self._type)
        self._result = memory.allocate(size, name="the result")
        found = [self._result, memory.allocate(8, name="the exception")]
        for each, given, word in zip(self.parameters, inputs, words, strict=True):
            if each.name not in self._orders:
                found.append(word)
                continue
            given, is_complex = self._turned(each, given), bool(each.inner)
            shape, item = given.shape[: given.ndim - is_complex], given.itemsize * (2 if is_complex else 1)
            strides = [item * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
            if self._orders[each.name] == "F":
                shape, strides = shape[::-1], strides[::-1]
            found += [0, 0, int(np.prod(shape)), item, word, *shape, *strides]
        return found

    def failure(self, memory: Memory) -> str | None:
        return (
            None if np.int64(memory.words[ENTRY_RESULTS]).astype(np.int32) in _NUMBA_RETURNS else "raises an exception"
        )

    def _returned(self, memory: Memory) -> Iterator[tuple[NDArray[np.int64], Bytes]]:
        number = layout.locate(self._result)[0]
        for _, offset, kind in self._leaves:
            word, marks, size = np.zeros(8, np.uint8), np.ones(8, np.uint8), -(-bits(kind) // 8)
            word[:size], marks[:size] = memory.data(number)[offset:][:size], memory.marks(number)[offset:][:size]
            yield word.view(np.int64), marks


def _array(name: str, element: str, rank: int, *, is_unsigned: bool) -> Parameter:
    kind = _NUMBA_TYPES.get(element, "i8")
    return Parameter(
        name,
        f"an array of {element} with {rank} {'axis' if rank == 1 else 'axes'}",
        "i1" if element == "bool" else kind,
        np.dtype(bool) if element == "bool" else values.dtype_of(kind, unsigned=is_unsigned),
        shape=(None,) * rank,
        inner=(2,) if element.startswith("complex") else (),
        is_buffer=True,
        is_mutable=True,
        may_alias=True,
    )


def _numbas_result(module: Module, function: Function) -> str:
    """The C wrapper has its type. Without that, the widest thing that is stored there does."""
    if wrapper := module.functions.get(function.name.replace("_ZN", "cfunc._ZN", 1)):
        return "void" if wrapper.result == "ptr" else wrapper.result
    stored = [each.type for each in function if each.opcode == "store" and each.operands[1].value == "%retptr"]
    widest = max(stored, key=module.layout.size, default="ptr")
    return "void" if widest == "ptr" else widest


def of(module: Module, function: Function, given: list[Parameter]) -> Calling:
    is_numba = [each.value for each in function.parameters[:2]] == ["%retptr", "%excinfo"]
    return (Numba if is_numba and function.result == "i32" else Calling)(module, function, given)
