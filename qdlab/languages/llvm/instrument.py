"""Rewrite a module's functions for the machine: every access checked, every loop counted, every global an object."""

import itertools
from collections.abc import Callable, Sequence
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import (
    addresses,
    arithmetic,
    attributes,
    calls,
    constants,
    contracts,
    journaling,
    library,
    memory,
    poison,
    syntax,
    undefined,
    vectors,
)
from qdlab.languages.llvm.calls import CALLER, FRAME
from qdlab.languages.llvm.layout import is_float
from qdlab.languages.llvm.module import Function
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer
from qdlab.run.cpu import control, objects, races
from qdlab.run.cpu.layout import Kind


def function(w: Writer, given: Function) -> None:
    parameters = [*map(str, given.parameters), *(["..."] if given.is_variadic else [])]
    head = f"define {given.result} {w.symbols[given.name]}({', '.join(parameters)}) {{"
    outer, body = w.out, list[str]()
    w.begin(given)
    localised = _Localiser(w, given, _prologue(w, given))
    w.out, seen = body, set[str]()
    for label, block in given.blocks.items():
        body.append(f"{label[1:]}:")
        seen.add(label)
        phis = list(itertools.takewhile(lambda each: each.opcode == "phi", block))
        _phis(w, [localised(each) for each in phis])
        journaling.after_phis(w, phis)
        for each in block[len(phis) :]:
            if not seen.isdisjoint(each.labels):
                w.call(control.tick, w.site(each.line))
            _instruction(w, localised(each))
    w.out, w.function = outer, None
    outer += [head, body[0], *w.prologue, *body[1:], "}"]


def _prologue(w: Writer, given: Function) -> dict[str, Operand]:
    """Gives the copy of each `byval` parameter."""
    site = w.site(given.line)
    w.out = w.prologue = [f"{CALLER.value} = call ptr @llvm.returnaddress(i32 0)"]
    w.out.append(f"{FRAME} = freeze i64 {w.call(objects.enter, site, CALLER)}")
    journaling.begin(w, given)
    poison.receive(w, given.parameters)
    for each, words in zip(given.parameters, attributes.of(given.lines[0]).parameters, strict=False):
        contracts.bind(w, given.line, each, words)
    copies: dict[str, Operand] = {}
    for name, kind in given.by_value.items():
        size = w.module.layout.size(kind)
        copies[name] = memory.allocate(w, given.line, size, Kind.STACK)
        w.call(objects.copy, site, copies[name], Operand("ptr", name), size)
    return copies


class _Localiser:
    """Gives an instruction the machine's names for globals, and a value in place of what is undefined."""

    def __init__(self, w: Writer, function: Function, copies: dict[str, Operand]) -> None:
        self._w, self._function, self._copies = w, function, copies

    def __call__(self, each: Instruction) -> Instruction:
        is_open = "undef" in each.text or "poison" in each.text
        if not (is_open or self._copies or "@" in each.text):
            return each
        operands = [self._copies.get(value) or Operand(kind, self._w.renamed(value)) for kind, value in each.operands]
        for at, one in enumerate(operands if is_open else ()):
            is_mask = each.opcode == "shufflevector" and at == 2
            if is_mask or not constants.UNDEFINED.search(one.value):
                continue
            if library.HINT.fullmatch(each.callee) or constants.is_unseen(self._function, each, at):
                operands[at] = constants.zeroed(one)
            else:
                operands[at] = Operand(one.type, constants.stand_in(self._w, each.line, one))
        return each._replace(operands=tuple(operands))


def _instruction(w: Writer, each: Instruction) -> None:
    if each.opcode not in _MEANINGS:
        raise CannotRun(f"it does not execute `{each.opcode}`")
    if "fp128" in each.text and any("fp128" in kind for kind in (each.type, *(one.type for one in each.operands))):
        raise CannotRun("it does not compute with `fp128`")
    if w.image.mode.observes and not (w.function and w.function.is_borrowed):
        arithmetic.observe(w, each)
    journaling.before(w, each)
    _MEANINGS[each.opcode](w, each)
    if w.tracks and each.result:
        poison.settle(w, each.result)
    journaling.after(w, each)


def _phis(w: Writer, phis: Sequence[Instruction]) -> None:
    """They come first in their block, so all that is checked about them follows the last."""

    def phi(kind: str, values: Sequence[Operand], labels: Sequence[str]) -> str:
        return f"phi {kind} {', '.join(f'[ {one.value}, {label} ]' for one, label in zip(values, labels, strict=True))}"

    marks: list[Operand] = []
    for each in phis:
        w.define(each, phi(each.type, each.operands, each.labels))
        if w.tracks:
            kind, incoming = poison.type_of(w, each.type), [poison.of(w, one) for one in each.operands]
            marks.append(Operand(kind, w.emit(phi(kind, incoming, each.labels))))
    for each, shadow in zip(phis, marks, strict=False):
        poison.add(w, each.result, shadow)
    for each in phis:
        result = Operand(each.type, each.result)
        for holds, action in undefined.not_finite(each, result, w.emit) if w.is_exact and is_float(each.type) else ():
            poison.arise(w, each, result, holds, action)
        poison.settle(w, each.result)


def _plain(w: Writer, each: Instruction) -> None:
    parts = [str(one).strip() for one in each.operands] + [f"label {label}" for label in each.labels]
    w.define(each, f"{each.opcode} {', '.join(parts)}")


def _branch(w: Writer, each: Instruction) -> None:
    for condition in each.operands:
        poison.require(w, each.line, condition, "branches on poison{at}")
    _plain(w, each)


def _member(w: Writer, each: Instruction) -> None:
    """`extractvalue` and `insertvalue`. Their indices are read as types with no value."""
    marks = [poison.of(w, one) for one in each.operands if one.value] if w.tracks else []
    if any(shadow.value != poison.CLEAN for shadow in marks):
        path = [one.type for one in each.operands if not one.value]
        w.shadows[each.result] = w.emit(f"{each.opcode} {', '.join([*map(str, marks), *path])}")
    _plain(w, each)


def _switch(w: Writer, each: Instruction) -> None:
    poison.require(w, each.line, each.operands[0], "branches on poison{at}")
    cases = [f"{one}, label {label}" for one, label in zip(each.operands, each.labels, strict=True)]
    w.out.append(f"switch {cases[0]} [ {' '.join(cases[1:])} ]")


def _unreachable(w: Writer, each: Instruction) -> None:
    w.stop(each, "precondition", "reaches `unreachable`{at}")
    w.out.append("unreachable")


_MEANINGS: Final[dict[str, Callable[[Writer, Instruction], object]]] = {
    **dict.fromkeys((*syntax.BINARY, *syntax.CASTS, "icmp", "fcmp", "fneg", "select"), arithmetic.compute),
    **dict.fromkeys(("extractvalue", "insertvalue"), _member),
    **dict.fromkeys(("extractelement", "insertelement"), vectors.element),
    **dict.fromkeys(("unreachable", "resume"), _unreachable),
    "shufflevector": vectors.shuffle,
    "freeze": poison.freeze,
    "getelementptr": addresses.offset,
    "alloca": memory.alloca,
    "load": memory.load,
    "store": memory.store,
    "atomicrmw": memory.update,
    "cmpxchg": memory.compare_and_swap,
    "fence": lambda w, each: w.call(races.fence, w.site(each.line)),
    "landingpad": lambda w, each: w.stop(each, "limit", "the program catches an exception{at}"),
    "br": _branch,
    "switch": _switch,
    "ret": calls.leave,
    "call": calls.call,
}
