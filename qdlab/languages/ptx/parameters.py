"""A kernel's parameters. PTX gives only their sizes, so which are pointers, and to what, is read from their uses."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Final, NamedTuple

import numpy as np

from qdlab.languages.ptx.model import (
    TYPES,
    Address,
    Function,
    Group,
    Instruction,
    Module,
    Operand,
    Register,
    Symbol,
    Type,
    Variable,
    leaves,
)
from qdlab.languages.runner import Parameter
from qdlab.run import values

_CARRIERS: Final = {"mov": (1,), "cvta": (1,), "add": (1, 2), "sub": (1,), "mad": (3,), "selp": (1, 2), "and": (1,)}
"""The operands whose value stays a pointer in the result."""
_MOVERS: Final = ("mov", "selp", "shfl")
_ACCESSES: Final = ("ld", "ldu", "st", "atom", "red", "cp")
_Node = tuple[Function | None, Hashable]
"""A register, or a word of a `.param` or of a stack frame."""


class Field(NamedTuple):
    """A parameter, or one member of a struct that is passed by value."""

    parameter: Parameter
    owner: int
    offset: int
    size: int


def _node(function: Function, operand: Operand) -> _Node:
    match operand:
        case Address(Symbol(Variable() as variable), offset):
            return None, (variable, offset)
        case _:
            return function, operand


def _type_of(each: Instruction) -> Type | None:
    return next((TYPES[name] for name in each.modifiers if name in TYPES), None)


def _direct(function: Function) -> list[Instruction]:
    """Its body, with each parameter named where it is loaded through a register that holds its address."""
    definitions = Counter(register for each in function.body for register in each.results())
    moves = (each.operands for each in function.body if each.opcode == "mov" and len(each.operands) == 2)
    held: dict[Operand, Symbol] = {}
    for to, of in moves:
        source = held.get(of, of)
        if isinstance(source, Symbol) and isinstance(to, Register) and definitions[to] == 1:
            held[to] = source

    def named(each: Instruction) -> Instruction:
        match each.operands:
            case result, Address(Register() as base, offset) if "param" in each.modifiers and base in held:
                return each._replace(operands=(result, Address(held[base], offset)))
            case _:
                return each

    return [named(each) for each in function.body]


class _Uses:
    """Where values flow in a kernel and its callees, whatever the order."""

    def __init__(self, module: Module, kernel: Function) -> None:
        self._flows: defaultdict[_Node, list[_Node]] = defaultdict(list)
        self._accesses: defaultdict[_Node, list[tuple[Function, Instruction]]] = defaultdict(list)
        self._converted: set[_Node] = set()
        self._floats: dict[_Node, Type] = {}
        self._moves: defaultdict[_Node, list[_Node]] = defaultdict(list)
        for function in module.reached([kernel])[0]:
            for each in _direct(function):
                self._note_flow(function, each)
                self._note_floats(function, each)
                self._note_call(module, each)

    def _note_flow(self, function: Function, each: Instruction) -> None:
        nodes = [_node(function, operand) for operand in each.operands]
        for at in _CARRIERS.get(each.opcode, ()):
            if at < len(nodes):
                self._flows[nodes[at]].append(nodes[0])
        if each.opcode == "cvta":
            self._converted.update(nodes[1:])
        if each.opcode in ("ld", "st") and len(nodes) == 2:
            at = each.opcode == "st"
            for place, register in enumerate(leaves(each.operands[at])):
                word = self._word(function, each, each.operands[not at], place)
                source, result = ((function, register), word) if at else (word, (function, register))
                self._flows[source].append(result)
        for operand in each.operands if each.opcode in _ACCESSES else ():
            if isinstance(operand, Address):
                self._accesses[function, operand.base].append((function, each))

    @staticmethod
    def _word(function: Function, each: Instruction, address: Operand, place: int) -> _Node:
        kind = _type_of(each)
        if isinstance(address, Address) and kind:
            address = address._replace(offset=address.offset + place * kind.size)
        return _node(function, address)

    def _note_floats(self, function: Function, each: Instruction) -> None:
        kinds = [TYPES[name] for name in each.modifiers if name in TYPES]
        if each.opcode in _MOVERS:
            joined = [(function, register) for register in (*each.results(), *each.sources()) if register.type.bits > 1]
            for node in joined:
                self._moves[node] += joined
        for registers, kind in ((each.results(), kinds[:1]), (each.sources(), kinds[-1:])):
            for register in registers if kind and kind[0].is_float and each.opcode not in _ACCESSES else ():
                self._floats.setdefault((function, register), kind[0])

    def _note_call(self, module: Module, each: Instruction) -> None:
        callees = [one.of for one in each.operands if isinstance(one, Symbol) and isinstance(one.of, str)]
        if each.opcode == "call" and callees and isinstance(each.operands[-1], Group):
            for given, taken in zip(each.operands[-1].items, module.functions[callees[0]].parameters, strict=False):
                if isinstance(given, Symbol):
                    self._flows[None, (given.of, 0)].append((None, (taken, 0)))

    def _following(self, first: _Node, edges: defaultdict[_Node, list[_Node]]) -> list[_Node]:
        found, waiting = {first}, [first]
        for node in waiting:
            waiting += [each for each in dict.fromkeys(edges[node]) if each not in found]
            found.update(edges[node])
        return waiting

    @property
    def widest_float(self) -> int:
        """In bits, of those that the kernel computes with."""
        return max((each.bits for each in self._floats.values()), default=0)

    def is_converted(self, word: _Node) -> bool:
        """Whether its very value goes to a `cvta`."""
        return any(each in self._converted for each in self._flows[word])

    def accessed(self, word: _Node) -> list[Type | None]:
        """For each access through it, the type of an element, if that is known."""
        accesses = (each for node in self._following(word, self._flows) for each in self._accesses[node])
        return [self._element(function, each) for function, each in accesses]

    def _element(self, function: Function, access: Instruction) -> Type | None:
        kind = _type_of(access)
        held = [each for each in access.operands if not isinstance(each, Address)]
        registers = (leaf for each in held for leaf in leaves(each) if isinstance(leaf, Register))
        return self.float_in((function, each) for each in registers) or kind if kind and kind.name[0] == "b" else kind

    def float_in(self, registers: Iterable[_Node]) -> Type | None:
        nodes = (node for each in registers for node in self._following(each, self._moves))
        return next((self._floats[node] for node in nodes if node in self._floats), None)

    def loaded_as(self, word: _Node, declared: Type) -> Type:
        found = self.float_in(self._flows[word]) if declared.name[0] == "b" else None
        return found if found and found.bits == declared.bits and found.lanes == 1 else declared


def _members(kernel: Function, variable: Variable) -> dict[int, Type]:
    """By their offsets, those that the kernel loads. There are none if it does more with the struct's address."""
    found: dict[int, Type] = {}
    holders: set[Operand] = {Symbol(variable)}
    for each in _direct(kernel):
        match each.opcode, each.operands, _type_of(each):
            case "ld", (result, Address(Symbol(of), offset)), Type() as kind if of is variable and kind.bits <= 64:
                found |= {offset + at * kind.size: kind for at, _ in enumerate(leaves(result))}
            case "mov", (Register() as holder, source), _ if source in holders:
                holders.add(holder)
            case _ if holders & {*each.operands, *each.sources()}:
                return {}
            case _:
                pass
    return {offset: kind for offset, kind in sorted(found.items()) if 0 <= offset <= variable.size - kind.size}


def _names(kernel: Function) -> list[str]:
    return [each.name.removeprefix(f"{kernel.name}_").lstrip("%") for each in kernel.parameters]


def fields(module: Module, kernel: Function, length: int) -> list[Field]:
    """`length` is how many elements to make up for a pointer."""
    uses, found = _Uses(module, kernel), list[tuple[str, int, int, Type | None, _Node]]()
    for owner, (name, each) in enumerate(zip(_names(kernel), kernel.parameters, strict=True)):
        if isinstance(each, Register) or not (each.is_array or each.type.bits > 64):
            found.append((name, owner, 0, each.type, (None, (each, 0))))
            continue
        members = _members(kernel, each)
        found += [(f"{name}+{at}" if at else name, owner, at, kind, (None, (each, at))) for at, kind in members.items()]
        found += [] if members else [(name, owner, 0, None, (None, each))]
    converted = any(uses.is_converted(word) for *_, word in found)
    return list(_described(uses, kernel, found, length, needs_conversion=converted))


def _described(
    uses: _Uses,
    kernel: Function,
    found: list[tuple[str, int, int, Type | None, _Node]],
    length: int,
    *,
    needs_conversion: bool,
) -> Iterator[Field]:
    """Where pointers are converted with `cvta`, a number that is added to one is not taken for another."""
    for name, owner, offset, kind, word in found:
        whole = kernel.parameters[owner]
        if kind is None:
            size = whole.size if isinstance(whole, Variable) else 0
            yield Field(
                Parameter(name, f"{size} bytes", "i8", np.dtype("u1"), (size,), guessed_length=size), owner, 0, size
            )
            continue
        is_marked = isinstance(whole, Variable) and whole.is_pointer
        accessed = uses.accessed(word) if kind.bits == 64 and not kind.is_float else []
        if accessed and (is_marked or not needs_conversion or uses.is_converted(word)):
            yield Field(_pointer(name, accessed, length, uses.widest_float), owner, offset, 8)
        else:
            yield Field(_scalar(name, uses.loaded_as(word, kind)), owner, offset, kind.size)


def _scalar(name: str, kind: Type) -> Parameter:
    scalar = kind.kind if kind.lanes == 1 else f"i{kind.bits}"
    return Parameter(name, f".{kind.name}", scalar, values.dtype_of(scalar), may_be_buffer=scalar == "i64")


def _pointer(name: str, accessed: list[Type | None], length: int, widest_float: int) -> Parameter:
    kinds = Counter(each for each in accessed if each and 8 <= each.bits <= 64)
    ranked = [each for each, _ in kinds.most_common()]
    floats = [each for each in ranked if each.is_float]
    element = next(iter(floats or ranked), TYPES["b32"])
    return Parameter(
        name,
        f"a pointer to .{element.name.removesuffix('x2')}" if kinds else "a pointer",
        element.kind,
        values.dtype_of(element.kind),
        shape=None,
        is_buffer=True,
        is_mutable=True,
        takes_any_dtype=True,
        has_narrow_floats=0 < widest_float < 64 and all(each and each.bits < 64 for each in accessed),
        guessed_length=length,
        may_be_number=True,
    )
