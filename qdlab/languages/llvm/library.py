"""The external functions that qdlab knows."""

import functools
import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from qdlab.languages.llvm.syntax import Instruction

_MATH: Final = re.compile(
    r"@(?:llvm\.|__nv_(?:fast_)?)?(a?(?:sin|cos|tan)h?|atan2|cbrt|erfc?|exp2?|expm1|log(?:2|10|1p)?|pow|sqrt|fabs|floor|ceil"
    r"|trunc|round|rint|nearbyint|fma|fmod|fmin|fmax|hypot|copysign|[lt]gamma|exp10|fdim|logb|roundeven|remainder|nextafter)(f|\.f32|\.f64)?"
)
_INTRINSIC: Final = re.compile(
    r"@llvm\.(?:abs|[su](?:min|max|cmp)|ctpop|ctlz|cttz|bswap|bitreverse|fsh[lr]|expect|[su](?:add|sub|shl)\.sat"
    r"|[su](?:add|sub|mul)\.with\.overflow|a?(?:sin|cos|tan)|(?:sin|cos|tan)h|atan2|sincos|sqrt|powi?|exp(?:2|10)?"
    r"|log(?:2|10)?|ldexp|frexp|modf|fma|fmuladd|fabs|copysign|floor|ceil|trunc|l{0,2}(?:rint|round)|roundeven"
    r"|nearbyint|m(?:in|ax)(?:num|imum|imumnum)|canonicalize|is\.fpclass|fpto[su]i\.sat|stepvector"
    r"|vector\.reduce\.\w+|arithmetic\.fence|[su]mul\.fix)(?:\..*)?"
)
"""Those that touch no memory, and are defined for all operands or have their rule in `undefined`."""
_LIBC: Final = ("@rand", "@srand", "@abs", "@labs", "@llabs", "@ldexp", "@ldexpf", "@scalbn", "@scalbnf")
_OVERLOAD: Final = re.compile(r"\.nxv\d+\w+")
BITWISE: Final = re.compile(r"@(?:llvm\.|__nv_)?(?:fabs|copysign)")
"""The math functions that only change a sign, even of a NaN."""
EXACT: Final = re.compile(r"$|@(?:llvm\.|__nv_)?(?:floor|ceil|trunc|round|rint|nearbyint|f?m(?:in|ax)|fmod|vector)")
"""What every implementation computes alike: an instruction, which has no callee, and these functions."""
EITHER_ZERO: Final = re.compile(r"@(?:llvm\.m(?:in|ax)num|(?:llvm\.vector\.reduce\.)?fm(?:in|ax)f?)\b")
"""Given zeros of both signs, these may give either."""
X86: Final = re.compile(r"@llvm\.x86\.(?:s?sse\d*|avx2?|bmi|fma|pclmulqdq|aesni)\..*")
"""The vector and bit instructions up to AVX2, which this CPU runs as they are."""
ALLOCATORS: Final = frozenset({"@malloc", "@calloc", "@realloc"})
PRINTERS: Final = frozenset({"@printf", "@vprintf", "@puts", "@putchar"})
COPY: Final = re.compile(r"@(?:llvm\.)?mem(?:cpy|move)(?:\..*)?")
FILL: Final = re.compile(r"@(?:llvm\.)?memset(?:\..*)?")
HINT: Final = re.compile(
    r"@llvm\.(?:lifetime|dbg|invariant|experimental\.noalias|stack(?:save|restore)|prefetch|nvvm\.membar|sideeffect"
    r"|donothing|pseudoprobe|fake\.use|var\.annotation|codeview\.annotation)\b.*"
)


def _libdevice() -> dict[str, str]:
    bodies = {"abs": "i32 (i32 %x) %r = call i32 @llvm.abs(i32 %x, i1 false)"}
    bodies["llabs"] = "i64 (i64 %x) %r = call i64 @llvm.abs(i64 %x, i1 false)"
    for kind, f, names in (("float", "f", "isnanf isinff finitef"), ("double", "", "isnand isinfd isfinited")):
        bodies[f"rsqrt{f}"] = f"{kind} ({kind} %x) %s = call {kind} @llvm.sqrt({kind} %x) %r = fdiv {kind} 1.0, %s"
        power = f"%y = sitofp i32 %n to {kind} %r = call {kind} @llvm.pow({kind} %x, {kind} %y)"
        bodies[f"powi{f}"] = f"{kind} ({kind} %x, i32 %n) {power}"
        for name, classes in zip(names.split(), (3, 516, 504), strict=True):
            test = f"%is = call i1 @llvm.is.fpclass({kind} %x, i32 {classes}) %r = zext i1 %is to i32"
            bodies[name] = f"i32 ({kind} %x) {test}"
    return {
        f"@__nv_{name}": re.sub(
            r"(\w+) (\(.*?\)) (.*)", rf"define internal \1 @qd.libdevice.{name}\2 {{ \3 ret \1 %r }}", body
        )
        for name, body in bodies.items()
    }


LIBDEVICE: Final = _libdevice()
"""Definitions of those of its functions that the C library lacks. Each is named with `qd.libdevice.` for `__nv_`."""


def native_name(call: Instruction) -> str | None:
    """The name under which the CPU has a function that touches no memory."""
    if any("ptr" in kind or kind == "metadata" for kind in (call.type, *(one.type for one in call.operands))):
        return None
    if _INTRINSIC.fullmatch(call.callee) or call.callee in _LIBC:
        return _OVERLOAD.sub("", call.callee).replace("llvm.fmuladd", "llvm.fma")
    name = math_name(call.callee)
    kind = "float" if name and name.endswith("f") and name != "erf" else "double"
    is_as_in_c = call.operands and all(each == kind for each in (call.type, *(one.type for one in call.operands)))
    return f"@{name}" if name and is_as_in_c else None


def math_name(callee: str) -> str | None:
    """The C library's name for a pure function of floats, whether it is called by that name or as an intrinsic."""
    found = _MATH.fullmatch(re.sub(r"^@__(\w+)_finite$", r"@\1", callee).replace("llvm.fmuladd", "llvm.fma"))
    return found and found[1] + ("f" if found[2] in ("f", ".f32") else "")


class VectorForm(NamedTuple):
    scalar: str
    parameters: str
    """A letter for each: `v` for a vector, and `u` for a scalar that all lanes share."""


@functools.lru_cache(maxsize=4)
def vector_forms(module: str) -> dict[str, VectorForm]:
    """By their names, the functions that a module's text says do to each lane what another does to a scalar."""
    listed = ",".join(re.findall(r'"vector-function-abi-variant"="([^"]*)"', module))
    found = re.findall(r"_ZGV(?:_LLVM_|[a-z])[MN](?:\d+|x)([^_]*)_([^(,]+)\(([^)]+)\)", listed)
    return {f"@{vector}": VectorForm(f"@{scalar}", letters) for letters, scalar, vector in found}


def vector_form(call: Instruction, scalars: Iterable[str]) -> VectorForm | None:
    """For a function of a vector math library. Its name has that of one of the scalar functions that it may replace."""
    if not call.type.startswith("<") or not call.operands:
        return None
    kind, letters = call.type.rpartition(" ")[2][:-1], "v" * sum(one.type == call.type for one in call.operands)
    names = filter(None, map(math_name, scalars))
    stems = sorted({name if name == "erf" else name.removesuffix("f") for name in names}, key=len, reverse=True)
    stem = next((stem for stem in stems if stem in call.callee), None)
    return VectorForm(f"@{stem}{'f' if kind == 'float' else ''}", letters) if stem and letters else None
