"""The arena, which is the machine's heap: what `runtime.ll`, the lowered steps and the executor agree on."""

import re
from enum import IntEnum
from functools import cache
from importlib import resources
from string import Template
from typing import Final

from qdlab.run.cpu import layout
from qdlab.run.cpu import runtime as shared
from qdlab.run.cpu.layout import Manner

STATE: Final = (
    # Set before a run.
    "own_streams", "span",
    # Read after it. Each is an operation's identity plus one, or 0.
    "ordered", "drew", "poison", "customary_poison", "tie", "kink", "overwrite",
    # The runtime's own.
    "watching", "own_stream", "heap_used", "scratch",
)  # fmt: skip

SLOTS: Final = 1 << 12
"""Words that a launch fills in or reads back, so that compiled code fits every launch."""
MOST_SLOTS: Final = 1 << 17
HEAP: Final = 4 << 20
HEAP_SIZE: Final = 512 << 20
LIST: Final = HEAP + HEAP_SIZE
"""Which cells of a sparse layout were active when the current loop over it began."""
LIST_SIZE: Final = 256 << 20
SHADOWED: Final = LIST + LIST_SIZE
"""Where the memory that iterations can share begins. Its shadow follows it."""
TEMPORARIES: Final = SHADOWED
TEMPORARIES_SIZE: Final = 1 << 20
VARIABLES: Final = TEMPORARIES + TEMPORARIES_SIZE
"""Before offload, the variables that are declared outside the parallel loops."""
VARIABLES_SIZE: Final = 1 << 20
DATA: Final = VARIABLES + VARIABLES_SIZE
SHADOW_BYTES: Final = 2 * layout.CELL + 1
"""For each shadowed byte: the race detector's cells, and then its previous value. Untouched pages cost no memory."""
TANGENT_BYTES: Final = 5
"""After the shadow: an f64 for every two bytes, and then a byte of marks for each of those."""


class Mark(IntEnum):
    DIFFERENTIABLE = 1
    READ = 2
    WRITTEN = 4


class Trap(IntEnum):
    """The first detail of a stop at a site. A site is an operation's identity."""

    OUT_OF_BOUNDS = 1
    DIVISION_BY_ZERO = 2
    DIVISION_OVERFLOW = 3
    ASSERTION = 4
    NO_ROOM = 5


@cache
def library() -> str:
    numbers = {name: value for name, value in globals().items() if name.isupper() and isinstance(value, int)}
    text = resources.files(__package__ or "").joinpath("runtime.ll").read_text()
    numbers |= {trap.name: trap.value for trap in Trap}
    numbers |= {"CELL": layout.CELL, "PLAIN": Manner.PLAIN.value, "ATOMIC": Manner.ATOMIC.value}
    numbers["ACQUIRING"] = (Manner.ATOMIC | Manner.ACQUIRE).value
    lines = [shared.declarations(), Template(text).substitute(numbers)]
    lines += [f"@{name} = internal global i64 0" for name in ("arena", *STATE)]
    for function, copy in (
        ("start", "%v{0} = load i64, ptr %p{0}\nstore i64 %v{0}, ptr @{1}"),
        ("finish", "%v{0} = load i64, ptr @{1}\nstore i64 %v{0}, ptr %p{0}"),
    ):
        lines += [f"define void @{function}(ptr %arena) {{", "store ptr %arena, ptr @arena"]
        for at, name in enumerate(STATE):
            lines += [f"%p{at} = getelementptr i64, ptr %arena, i64 {at}", copy.format(at, name)]
        lines += ["ret void", "}"]
    return re.sub(r"@(" + "|".join(_exported("\n".join(lines))) + r")\(", r"@quadrants.\1(", "\n".join(lines))


def _exported(text: str) -> list[str]:
    """These get a prefix, because all libraries share one table of symbols with libc, which has a `random` too."""
    return re.findall(r"^define (?!internal)\S+ @(\w+)", text, re.MULTILINE)


@cache
def declarations() -> str:
    heads = re.findall(r"^define (\S+ @quadrants\..*\))", library(), re.MULTILINE)
    return shared.declarations() + "".join(f"declare {head}\n" for head in heads)
