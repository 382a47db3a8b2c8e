"""The runtime as LLVM modules."""

import functools
import re
from typing import Final

from qdlab.run.cpu import copies, events, fast_paths, printing, rounding, scheduler, strings
from qdlab.run.cpu.layout import Word
from qdlab.run.cpu.routine import ROUTINES, Body

_TOPICS: Final = (copies, events, fast_paths, printing, rounding, scheduler, strings)
"""Importing them registers every routine."""
_FROM_LIBC: Final = {
    "_setjmp": "declare i32 @_setjmp(i64) returns_twice",
    "snprintf": "declare i32 @snprintf(i64, i64, i64, ...) nobuiltin",
}
NEEDS_HELPERS: Final = re.compile(r"div i128|rem i128|to i128|fp i128|\.i128|x i128>|\bhalf\b|bfloat|powi")
"""Finds what LLVM may compile to a call of `helpers`."""


def library() -> str:
    declarations = _FROM_LIBC | {each.name: "" for each in ROUTINES}
    texts = [f"@{name} = internal global i64 0" for name in ("base", *Word.__members__)]
    for each in ROUTINES:
        body = Body(each.name, each.parameters, declarations, each.result)
        body.ret(each.body(body, *body.parameters))
        texts.append(body.text("" if each.is_public else "internal", each.attributes))
    return "\n".join([*texts, *declarations.values()])


@functools.cache
def declarations() -> str:
    """For a module that is written as text, without the builder."""
    public = (each for each in ROUTINES if each.is_public)
    return "".join(f"declare {each.result} @{each.name}({', '.join(each.parameters)})\n" for each in public)


def helpers() -> str:
    """The functions of compiler-rt that LLVM calls, and that a Python process need not have.

    LLVM divides and converts integers of more than 128 bits inline, so those of 128 are widened.
    """
    texts = [declarations()]

    def define(result: str, name: str, parameters: str, *lines: str) -> None:
        texts.append("\n".join([f"define {result} @__{name}({parameters}) {{", *lines, f"ret {result} %r", "}"]))

    for name, opcode in (("divti3", "sdiv"), ("modti3", "srem"), ("udivti3", "udiv"), ("umodti3", "urem")):
        widened = [f"%wide_{each} = {'z' if opcode[0] == 'u' else 's'}ext i128 %{each} to i256" for each in "ab"]
        divided = f"%wide = {opcode} i256 %wide_a, %wide_b"
        define("i128", name, "i128 %a, i128 %b", *widened, divided, "%r = trunc i256 %wide to i128")
    for kind, short in (("float", "sf"), ("double", "df")):
        for sign, extend, to_float, to_integer in (("s", "sext", "float", "fix"), ("u", "zext", "floatun", "fixuns")):
            wide = f"%wide = {extend} i128 %a to i256"
            define(kind, f"{to_float}ti{short}", "i128 %a", wide, f"%r = {sign}itofp i256 %wide to {kind}")
            whole = f"%wide = fpto{sign}i {kind} %a to i256"
            define("i128", f"{to_integer}{short}ti", f"{kind} %a", whole, "%r = trunc i256 %wide to i128")
        double = "%d = fpext float %a to double" if kind == "float" else "%d = bitcast double %a to double"
        back = "%r = fptrunc double %p to float" if kind == "float" else "%r = bitcast double %p to double"
        power = "%e = sitofp i32 %n to double", "%p = call double @llvm.pow.f64(double %d, double %e)"
        define(kind, f"powi{short}2", f"{kind} %a, i32 %n", double, *power, back)
        for small, name, precision in (("half", "hf", 10), ("bfloat", "bf", 7)):
            narrowed = f"%w = call i64 @qd.narrow(double %d, i64 {precision})", "%b = trunc i64 %w to i16"
            define(small, f"trunc{short}{name}2", f"{kind} %a", double, *narrowed, f"%r = bitcast i16 %b to {small}")
    bits = "%b = bitcast half %a to i16", "%w = zext i16 %b to i64"
    define("float", "extendhfsf2", "half %a", *bits, "%r = call float @qd.widen(i64 %w, i64 10)")
    return "\n".join(texts)
