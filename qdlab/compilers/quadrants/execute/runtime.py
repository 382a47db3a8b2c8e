"""The arena's layout and the runtime's state: what `runtime.ll`, the lowered steps and the executor agree on."""

import re
from enum import IntEnum
from functools import cache
from importlib import resources
from string import Template
from typing import Final

STATE: Final = (
    # Set before a run.
    "fuel", "order", "races", "strict", "junk", "jitter", "noise", "own_streams", "span", "stamps",
    # Read after it. From `overlap` on, each is an operation's identity plus one, or 0.
    "fault", "fault_op", "first_iteration", "second_iteration", "first_access", "shown",
    "overlap", "ordered", "drew", "poison", "customary_poison", "tie", "kink", "overwrite",
    # The runtime's own.
    "me", "own_stream", "heap_used", "scratch",
)  # fmt: skip

SLOTS: Final = 1 << 12
"""Words that a launch fills in or reads back, so that compiled code fits every launch."""
MOST_SLOTS: Final = 1 << 17
LOG: Final = 2 << 20
LOG_ENTRIES: Final = 1 << 16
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
SHADOW_BYTES: Final = 24
"""For each shadowed byte. Only the pages that a parallel loop touches cost memory."""
TANGENT_BYTES: Final = 5
"""After the shadow: an f64 for every two bytes, and then a byte of marks for each of those."""


class Mark(IntEnum):
    DIFFERENTIABLE = 1
    READ = 2
    WRITTEN = 4


class Trap(IntEnum):
    OUT_OF_BOUNDS = 1
    RACE = 2
    OVERLAP = 3
    DIVISION_BY_ZERO = 4
    DIVISION_OVERFLOW = 5
    ASSERTION = 6
    ENDLESS = 7
    NO_ROOM = 8


@cache
def library() -> str:
    numbers = {name: value for name, value in globals().items() if name.isupper() and isinstance(value, int)}
    text = resources.files(__package__ or "").joinpath("runtime.ll").read_text()
    lines = [Template(text).substitute(numbers | {trap.name: trap.value for trap in Trap})]
    lines += [f"@{name} = internal global i64 0" for name in ("arena", *STATE)]
    for function, copy in (
        ("start", "%v{0} = load i64, ptr %p{0}\nstore i64 %v{0}, ptr @{1}"),
        ("finish", "%v{0} = load i64, ptr @{1}\nstore i64 %v{0}, ptr %p{0}"),
    ):
        lines += [f"define void @{function}(ptr %arena) {{", "store ptr %arena, ptr @arena"]
        for at, name in enumerate(STATE):
            lines += [f"%p{at} = getelementptr i64, ptr %arena, i64 {at}", copy.format(at, name)]
        lines += ["ret void", "}"]
    return re.sub(r"@(" + "|".join(_exported("\n".join(lines))) + r")\(", r"@qd.\1(", "\n".join(lines))


def _exported(text: str) -> list[str]:
    """These get a prefix, because all libraries share one table of symbols with libc, which has a `random` too."""
    return re.findall(r"^define (?!internal)\S+ @(\w+)", text, re.MULTILINE)


@cache
def declarations() -> str:
    heads = re.findall(r"^define (\S+ @qd\..*) \{$", library(), re.MULTILINE)
    return "".join(f"declare {head}\n" for head in heads)
