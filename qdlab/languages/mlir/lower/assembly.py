"""Inline PTX, and operations that stand for one instruction. PTX's own table gives both their meaning."""

import itertools
from collections.abc import Container
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower.reading import type_of
from qdlab.languages.mlir.lower.translator import Results, Translator
from qdlab.languages.mlir.types import Unsupported
from qdlab.languages.ptx.lower import inline
from qdlab.languages.ptx.lower.frame import packed, unpacked
from qdlab.languages.ptx.lower.inline import Assembly, Given
from qdlab.languages.ptx.lower.targets import Mode
from qdlab.run.cpu.builder import Lane, Lanes, bits_of

_assemblies: Final = itertools.count()
_NO_REGISTER: Final = "inline assembly with an operand that fits no register"
_LETTERS: Final = {1: "b", 8: "h", 16: "h", 32: "r"}


def assemble(
    t: Translator, template: str, constraints: str, given: Lanes, count: int, pointers: Container[int] = ()
) -> Lanes:
    """Run inline PTX, and give a word for each of its `count` results. `pointers` are places in `given`."""
    c = t.code
    if any(each.bits > 64 for each in given):
        raise Unsupported(_NO_REGISTER)
    inputs = [Given(lane.known, at in pointers) for at, lane in enumerate(given)]
    name, mode = f"assembly{next(_assemblies)}", Mode(t.mode.jitter)
    try:
        written = Assembly(template, constraints.replace(" ", ""), count, inputs)
        text = inline.define(written, name, t.sites.listed[t.site()], t.sites, mode, t.declarations)
    except CannotRun as reason:
        raise Unsupported(f"inline assembly, since {reason},") from None
    t.definitions.append(text)
    words = Lane(c, "ptr", c.slot(f"[{count + len(given)} x i64]")).cast("ptrtoint", "i64")
    for at, lane in enumerate(given, count):
        c.store(lane.word(), words + 8 * at)
    c.do(f"call void @{name}({c.pointer(words)})")
    return [c.load("i64", words + 8 * at) for at in range(count)]


def as_assembly(t: Translator, op: Operation, template: str, constraints: str) -> Results:
    """A vector travels in one register, and each member of a struct is a result."""
    kinds = [kind for value in op.results for kind in type_of(value).lanes]
    count, given = constraints.count("="), [packed(t[value]) for value in op.operands]
    per_result = len(kinds) // max(count, 1)
    if per_result * count != len(kinds):
        raise Unsupported(_NO_REGISTER)
    pointers = {at for at, value in enumerate(op.operands) if type_of(value).is_address}
    results = assemble(t, template, constraints, given, count, pointers)
    lanes = [unpacked(results[at // per_result], kind)[at % per_result] for at, kind in enumerate(kinds)]
    return [lanes] if kinds else []


def instruction(t: Translator, spelling: str, given: Lanes, kind: str) -> Lane:
    """One with a result. A spelling with no operands has these, in order."""
    letters = [_LETTERS.get(bits, "l") for bits in (bits_of(kind), *(lane.bits for lane in given))]
    listed = "" if " " in spelling else ", ".join(f"${at}" for at in range(len(letters)))
    return assemble(t, f"{spelling} {listed};", "=" + ",".join(letters), given, 1)[0].from_bits(kind)
