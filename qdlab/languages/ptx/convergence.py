"""Keep the lanes of a warp together around their writes to global memory.

The machine runs one lane far ahead of the next. Triton relies on what a GPU does where control flow is uniform: every
lane of a warp has made its load before any makes a later store, and the other way round.
"""

import itertools
import re
from typing import Final

_MEET: Final = " { .reg .b32 lanes; activemask.b32 lanes; } "
_GLOBAL: Final = r"(?:\.[\w:]+)*\.global\b[^;]*;"
_EVENT: Final = re.compile(
    rf"(?P<write>(?:@!?[%$]\w+\s+)?(?<![a-z_.])(?:st|atom|red){_GLOBAL})"
    rf"|(?P<read>(?<![a-z_.])(?:ld|cp){_GLOBAL})"
    r"|(?P<jump>\bbra\b|^\s*[\^$]?[\w.]+(?:\(.*\))?:(?:\s|$))",
    re.MULTILINE,
)


def converged(text: str) -> str:
    """Of PTX, or of LLVM IR or MLIR with inline PTX. No line moves."""
    runs = [(kind, list(run)) for kind, run in itertools.groupby(_EVENT.finditer(text), lambda each: each.lastgroup)]
    kinds, places = {kind for kind, _ in runs}, list[int]()
    for kind, run in runs if "read" in kinds else ():
        if kind == "write":
            is_last = run is runs[-1][1] and "jump" not in kinds
            places += [run[0].start()] if is_last else [run[0].start(), run[-1].end()]
    return _MEET.join(text[start:end] for start, end in itertools.pairwise([0, *places, len(text)]))
