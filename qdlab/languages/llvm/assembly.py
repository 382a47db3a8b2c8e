"""Inline PTX, and the NVVM intrinsics that stand for one instruction. PTX's own table gives both their meaning."""

import re
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import is_vector, is_word
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer
from qdlab.languages.ptx.lower import inline
from qdlab.languages.ptx.lower.inline import Assembly, Given
from qdlab.languages.ptx.lower.targets import Mode
from qdlab.run.cpu.sites import Site

_TYPES: Final = {"f": "f32", "d": "f64", "i": "s32", "ui": "u32", "ll": "s64", "ull": "u64", "s": "s16", "us": "u16"}
_LETTERS: Final = {1: "b", 2: "h", 4: "r", 8: "l"}
_ROUNDING: Final = "add|mul|div|fma|sqrt|rcp|rsqrt|ex2|lg2|sin|cos"
_INTRINSICS: Final = {
    rf"((?:{_ROUNDING})\.(?:r[nzmp]|approx|full)(?:\.ftz)?)\.(f|d|f32|f64)": "{0}.{1}",
    r"(div\.full(?:\.ftz)?)": "{0}.f32",
    r"(ldmatrix\.sync\.aligned\.m8n8)\.x1((?:\.trans)?)\.b16(?:\.p3)?": "{0}.x1{1}.shared.b16 {{$0}}, [$1]",
    r"(ldmatrix\.sync\.aligned\.m8n8)\.x2((?:\.trans)?)\.b16(?:\.p3)?": "{0}.x2{1}.shared.b16 {{$0, $1}}, [$2]",
    r"(ldmatrix\.sync\.aligned\.m8n8)\.x4((?:\.trans)?)\.b16(?:\.p3)?": (
        "{0}.x4{1}.shared.b16 {{$0, $1, $2, $3}}, [$4]"
    ),
    r"floor((?:\.ftz)?)\.(f|d)": "cvt.rmi{0}.{1}.{1}",
    r"ceil((?:\.ftz)?)\.(f|d)": "cvt.rpi{0}.{1}.{1}",
    r"trunc((?:\.ftz)?)\.(f|d)": "cvt.rzi{0}.{1}.{1}",
    r"round((?:\.ftz)?)\.(f|d)": "cvt.rni{0}.{1}.{1}",
    r"fabs((?:\.ftz)?)\.(f|d|f32|f64)": "abs{0}.{1}",
    r"f2h\.rn((?:\.ftz)?)": "cvt.rn{0}.f16.f32",
    r"lohi\.i2d": "mov.b64 $0, {{$1, $2}}",
    r"d2i\.lo": "mov.b64 {{$0, _}}, $1",
    r"d2i\.hi": "mov.b64 {{_, $0}}, $1",
    r"f(min|max)((?:\.ftz)?)\.(f|d)": "{0}{1}.{2}",
    r"mulhi\.(\w+)": "mul.hi.{0}",
    r"mul24\.(\w+)": "mul24.lo.{0}",
    r"sad\.(\w+)": "sad.{0}",
    r"(prmt|fns)(\.\w+|)": "{0}.b32{1}",
    r"([fd])2(u?i|u?ll)\.(r[nzmp])((?:\.ftz)?)": "cvt.{2}i{3}.{1}.{0}",
    r"(u?i|u?ll|d)2([fd])\.(r[nzmp](?:\.ftz)?)": "cvt.{2}.{1}.{0}",
    r"saturate((?:\.ftz)?)\.(f|d)": "cvt{0}.sat.{1}.{1}",
    r"redux\.sync\.(and|or|xor)": "redux.sync.{0}.b32",
    r"redux\.sync\.(add|min|max)": "redux.sync.{0}.s32",
    r"redux\.sync\.u(min|max)": "redux.sync.{0}.u32",
    r"match\.any\.sync\.i(32|64)": "match.any.sync.b{0} $0, $2, $1",
    r"read\.ptx\.sreg\.lanemask\.(\w+)": "mov.u32 $0, %lanemask_{0}",
    r"barrier\.cta\.(sync|arrive)((?:\.aligned)?)\.count": "barrier.{0}{1}",
    r"cp\.async\.(c[ag])\.shared\.global\.(\d+)": "cp.async.{0}.shared.global [$0], [$1], {1}",
    r"cp\.async\.(c[ag])\.shared\.global\.(\d+)\.s": "cp.async.{0}.shared.global [$0], [$1], {1}, $2",
    r"cp\.async\.(commit|wait)\.(group|all)": "cp.async.{0}_{1}",
}
"""An instruction with no operands here has the call's, in order."""


def instruction_for(callee: str) -> str | None:
    for pattern, spelling in _INTRINSICS.items() if callee.startswith("@llvm.nvvm.") else ():
        if found := re.fullmatch(pattern, callee.removeprefix("@llvm.nvvm.")):
            return spelling.format(*(_TYPES.get(each, each) for each in found.groups()))
    return None


def _results(each: Instruction) -> list[str]:
    if each.type.startswith("{"):
        return syntax.split(each.type[1:-1])
    return [] if each.type == "void" else [each.type]


def intrinsic(w: Writer, each: Instruction, spelling: str) -> None:
    kinds = [*_results(each), *(one.type for one in each.operands)]
    letters = ["n" if "wait_group" in spelling else _LETTERS[w.module.layout.size(kind)] for kind in kinds]
    listed = "" if " " in spelling else ", ".join(f"${at}" for at in range(len(kinds)))
    _call(w, each, f"{spelling} {listed};", ",".join(letters))


def inline_assembly(w: Writer, each: Instruction) -> None:
    found = syntax.ASSEMBLY.search(each.text)
    assert found
    template = re.sub(r"\\([\dA-F]{2}|\\)", lambda code: chr(int(code[1], 16)) if code[1] != "\\" else "\\", found[1])
    _call(w, each, template, found[2])


def _as_word(w: Writer, given: Operand) -> str:
    if is_vector(given.type):
        whole = f"i{8 * w.module.layout.size(given.type)}"
        given = Operand(whole, w.emit(f"bitcast {given} to {whole}"))
    return w.word(given)


def _from_word(w: Writer, word: str, kind: str) -> str:
    if not is_vector(kind):
        return w.from_word(word, kind)
    whole = f"i{8 * w.module.layout.size(kind)}"
    return w.emit(f"bitcast {whole} {w.from_word(word, whole)} to {kind}")


def _call(w: Writer, each: Instruction, template: str, constraints: str) -> None:
    operands, is_struct = each.operands, each.type.startswith("{")
    results = _results(each)
    inputs = [
        Given(int(one.value) if re.fullmatch(r"-?\d+", one.value) else None, one.type == "ptr") for one in operands
    ]
    name, declarations = f"{w.image.entry}.{w.side}.{w.fresh()}", dict[str, str]()
    try:
        kinds = (*results, *(one.type for one in operands))
        if not all((is_word(kind) or is_vector(kind)) and w.module.layout.size(kind) <= 8 for kind in kinds):
            raise CannotRun("it has an operand that fits no register")
        assembly, mode = Assembly(template, constraints, len(results), inputs), Mode(w.image.mode.jitter)
        text = inline.define(assembly, name, Site(w.row(each.line)), w.image.sites, mode, declarations)
    except CannotRun as reason:
        w.stop(each, "limit", f"the program has inline assembly{{at}}, and {reason}")
        return
    w.image.modules.append("\n".join([text, *declarations.values()]))
    w.extra[f"declare void @{name}(ptr)"] = None
    words = w.scratch(f"[{len(kinds)} x i64]")
    places = [w.emit(f"getelementptr i64, ptr {words}, i64 {at}") for at in range(len(kinds))]
    for place, one in zip(places[len(results) :], operands, strict=True):
        w.out.append(f"store i64 {_as_word(w, one)}, ptr {place}")
    w.out.append(f"call void @{name}(ptr {words})")
    whole = "zeroinitializer"
    for at, kind in enumerate(results):
        value = _from_word(w, w.emit(f"load i64, ptr {places[at]}"), kind)
        whole = w.emit(f"insertvalue {each.type} {whole}, {kind} {value}, {at}") if is_struct else value
    if each.result:
        w.define(each, f"freeze {each.type} {whole}")
