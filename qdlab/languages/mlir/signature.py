"""Call a lowered step as the first step is called: through the same lanes."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from qdlab.errors import CannotRun
from qdlab.languages.mlir import buffers, source
from qdlab.languages.mlir.buffers import Descriptor
from qdlab.languages.mlir.messages import EXPORTED, Lowered
from qdlab.languages.mlir.types import Type, row_major
from qdlab.languages.runner import CalledOtherwise, Parameter
from qdlab.run import values
from qdlab.run.cpu.builder import bits_of
from qdlab.run.cpu.memory import Memory
from qdlab.run.values import Inputs, Values


@dataclass(frozen=True)
class Signature:
    parameters: Mapping[str, Type]
    results: Mapping[str, Type]
    unobserved: frozenset[int]
    exported: Mapping[str, Type]
    """The public `memref.global`s that the module uses."""

    @classmethod
    def of(cls, code: Lowered, text: str, function: str) -> Self:
        """`text` is the user's, which has the parameters' names."""
        for shaped in (*code.parameters, *code.results):
            if not _fits_numpy(shaped):
                raise CannotRun(f"`@{function}` takes or returns a `{shaped.text}`, which NumPy cannot hold")
        results = ["result"] if len(code.results) == 1 else [f"result {at}" for at in range(len(code.results))]
        written = source.parameter_names(text, function, len(code.parameters))
        names = [f"%{name}" if name in results else name for name in written]
        used = re.findall(r"memref\.get_global (@[\w$.]+)", text)
        return cls(
            parameters=dict(zip(names, code.parameters, strict=True)),
            results=dict(zip(results, code.results, strict=True)),
            unobserved=code.unobserved,
            exported={name: each for name, each in code.exported.items() if name in used and _fits_numpy(each)},
        )

    def described(self) -> list[Parameter]:
        return [_parameter(name, shaped) for name, shaped in self.parameters.items()]


def _fits_numpy(shaped: Type) -> bool:
    element = shaped.element if shaped.is_buffer else shaped
    is_plain = not (element.is_buffer or element.is_address)
    return is_plain and len(set(element.lanes)) == 1 and bits_of(element.lanes[0]) <= 64


def _parameter(name: str, shaped: Type) -> Parameter:
    shape = shaped.shape if shaped.is_buffer else ()
    return Parameter(
        name,
        shaped.text,
        kind=shaped.element.lanes[0],
        dtype=shaped.dtype,
        shape=shape if shaped.ranked else None,
        inner=shaped.inner_shape,
        is_buffer=shaped.is_buffer,
        is_mutable=shaped.family == "memref",
        is_index=shaped.element.text == "index",
    )


def _kinds(types: list[Type]) -> list[str]:
    return [lane for each in types for lane in each.lanes]


def _stand_for(later: list[Type], first: list[Type]) -> bool:
    """Equal lanes are not enough: emulating narrow integers, for one, packs the elements of a buffer."""

    def keeps_meaning(new: Type, old: Type) -> bool:
        sizes_fit = all(None in pair or pair[0] == pair[1] for pair in zip(new.shape, old.shape, strict=False))
        same_layout = ("affine_map" in new.text) == ("affine_map" in old.text)
        return not (new.is_buffer and old.is_buffer) or (new.element == old.element and sizes_fit and same_layout)

    return _kinds(later) == _kinds(first) and (len(later) != len(first) or all(map(keeps_meaning, later, first)))


class Call:
    """Its arguments are put in when it is made."""

    def __init__(self, memory: Memory, signature: Signature, code: Lowered, inputs: Inputs) -> None:
        self._memory, self._signature = memory, signature
        self._buffers: dict[str, Descriptor] = {}
        """Those of the memref arguments, and of results that a pass has made into arguments."""
        self._read: dict[str, tuple[Type, Descriptor]] = {}
        lanes = self._put_arguments(inputs)
        parameters, results = list(signature.parameters.values()), list(signature.results.values())
        if len(_kinds(code.parameters)) > len(lanes):
            for name, shaped in signature.results.items():
                if shaped.is_buffer and shaped.ranked and None not in shaped.shape:
                    self._buffers[name] = buffers.reserve(memory, name, shaped, shaped.dims, None, written=False)
                    lanes += self._buffers[name].lanes
                    parameters.append(results.pop(results.index(shaped)))
        if not (_stand_for(code.parameters, parameters) and _stand_for(code.results, results)):
            raise CalledOtherwise("the entry function is called in another way")
        memory.words[: len(lanes)] = lanes
        self._exported = list(code.exported)
        if lost := signature.exported.keys() - code.exported.keys():
            raise CalledOtherwise(f"the global `{min(lost)}` is gone, or is not public any more")

    def _put_arguments(self, inputs: Inputs) -> list[int]:
        lanes: list[int] = []
        placed: dict[int, Descriptor] = {}
        types = list(self._signature.parameters.values())
        for at, (name, shaped) in enumerate(self._signature.parameters.items()):
            if not shaped.is_buffer:
                lanes += values.encode(inputs[at], shaped.lanes[0]).astype("u8").view("i8").ravel().tolist()
                continue
            aliases = (placed[n] for n in placed if types[n] == shaped and values.same_view(inputs[n], inputs[at]))
            where = next(aliases, None) or buffers.put(self._memory, name, shaped, inputs[at])
            lanes += buffers.lanes_of(self._memory, shaped, where)
            if shaped.family == "memref":
                placed[at] = where
                if at not in self._signature.unobserved:
                    self._buffers[name] = where
        return lanes

    def results(self, flips: int) -> tuple[Values, bool]:
        """And whether some lie in memory that was never written. Raises Dangling."""
        memory, signature = self._memory, self._signature
        words: list[int] = memory.words[: len(_kinds(list(signature.results.values())))].tolist()
        returned = iter(words)
        changed = {name: shaped for name, shaped in signature.parameters.items() if name in self._buffers}
        found, any_unwritten = Values(), False
        for name, shaped in {**signature.results, **changed}.items():
            lanes = list[int]() if name in self._buffers else list(itertools.islice(returned, len(shaped.lanes)))
            if shaped.is_buffer:
                where = self._buffers.get(name) or buffers.descriptor_of(memory, shaped, lanes)
                self._read[name] = shaped, where
                found[name], has_unwritten = buffers.take(memory, shaped, where, flips)
                any_unwritten |= has_unwritten
            else:
                bits = np.array(lanes, np.int64).view(np.uint64).reshape(shaped.inner_shape)
                found[name] = values.decode(bits, shaped.lanes[0], shaped.dtype)
        for name, shaped in signature.exported.items():
            pointer = int(memory.words[EXPORTED + self._exported.index(name)])
            self._read[name] = shaped, Descriptor(pointer, 0, shaped.dims, row_major(shaped.dims))
            found[name], _ = buffers.take(memory, *self._read[name], flips=0)
        return found, any_unwritten

    def buffers(self) -> dict[str, tuple[Type, Descriptor]]:
        """Where the results that are buffers lie, after `results`."""
        return self._read
