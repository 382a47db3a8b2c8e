"""The external functions that qdlab knows."""

import re
from typing import Final

_MATH: Final = re.compile(
    r"@(?:llvm\.|__nv_(?:fast_)?)?(a?(?:sin|cos|tan)h?|atan2|cbrt|erfc?|exp2?|expm1|log(?:2|10|1p)?|pow|sqrt|fabs|floor|ceil"
    r"|trunc|round|rint|nearbyint|fma|fmod|fmin|fmax|hypot|copysign|[lt]gamma)(f|\.f32|\.f64)?"
)
BITWISE: Final = ("fabs", "copysign")
"""The math functions that only change a sign, even of a NaN."""
ALLOCATORS: Final = frozenset({"@malloc", "@calloc", "@realloc"})
PRINTERS: Final = frozenset({"@printf", "@vprintf", "@puts", "@putchar"})
COPY: Final = re.compile(r"@(?:llvm\.)?mem(?:cpy|move)(?:\..*)?")
FILL: Final = re.compile(r"@(?:llvm\.)?memset(?:\..*)?")
HINT: Final = re.compile(
    r"@llvm\.(?:lifetime|dbg|invariant|experimental\.noalias|stack(?:save|restore)|prefetch|nvvm\.membar)\b.*"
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
        f"@__nv_{name}": re.sub(r"(\w+) (\(.*?\)) (.*)", rf"define internal \1 @qd.{name}\2 {{ \3 ret \1 %r }}", body)
        for name, body in bodies.items()
    }


LIBDEVICE: Final = _libdevice()
"""Definitions of those of its functions that the C library lacks. Each is named with `qd.` for `__nv_`."""


def math_name(callee: str) -> str | None:
    """The C library's name for a pure function of floats, whether it is called by that name or as an intrinsic."""
    found = _MATH.fullmatch(callee.replace("llvm.fmuladd", "llvm.fma"))
    return found and found[1] + "f" * (found[2] in ("f", ".f32"))
