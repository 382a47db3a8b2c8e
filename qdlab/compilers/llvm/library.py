"""The external functions that qdlab knows."""

import re
from typing import Final

_MATH: Final = re.compile(
    r"@(?:llvm\.|__nv_)?(a?(?:sin|cos|tan)h?|atan2|cbrt|erfc?|exp2?|expm1|log(?:2|10|1p)?|pow|sqrt|fabs|floor|ceil"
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


def math_name(callee: str) -> str | None:
    """The C library's name for a pure function of floats, whether it is called by that name or as an intrinsic."""
    found = _MATH.fullmatch(callee.replace("llvm.fmuladd", "llvm.fma"))
    return found and found[1] + "f" * (found[2] in ("f", ".f32"))
