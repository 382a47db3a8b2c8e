"""Special registers."""

import re
from typing import Final

from qdlab.languages.ptx.lower.targets import Inline, Native, Target
from qdlab.run.cpu import control, layout, threads
from qdlab.run.cpu.builder import Builder, Lane

DYNAMIC_SHARED: Final = 6
"""Among the machine's words, after the grid and the block."""
_SPECIAL: Final = re.compile(
    r"%(?:n?(?:tid|ctaid|clusterid)|cluster_n?ctaid)(?:\.[xyzw])?|%(?:laneid|n?warpid|n?smid|gridid|lanemask_\w\w"
    r"|clock(?:64|_hi)?|globaltimer(?:_lo|_hi)?|pm\d(?:_64)?|envreg\d+|\w+_smem_\w+|cluster_n?ctarank"
    r"|is_explicit_cluster|current_graph_exec)"
)
_FIXED: Final = {"%nwarpid": 64, "%smid": 0, "%nsmid": 1}
_CLOCKS: Final = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


def is_special(name: str) -> bool:
    return _SPECIAL.fullmatch(name) is not None


def _position(c: Builder, target: Target, name: str, axis: str) -> Lane:
    number = threads.register_number(name, axis)
    if isinstance(target, Native):
        return c.load("i64", target.at(c, layout.REGISTERS + 8 * number))
    return threads.register(c, number)


def _thread(c: Builder, target: Target) -> Lane:
    x, y, z = (_position(c, target, "tid", axis) for axis in "xyz")
    return x + _position(c, target, "ntid", "x") * (y + _position(c, target, "ntid", "y") * z)


def lane(c: Builder, target: Target) -> Lane:
    return _thread(c, target) & (layout.WARP - 1)


def read(c: Builder, target: Target, name: str) -> Lane | None:
    """None for one that has no meaning here. A clock has none in checked code, whose runs must all be alike."""
    register, _, axis = name[1:].partition(".")
    if register in threads.REGISTERS and axis in ("x", "y", "z"):
        return _position(c, target, register, axis)
    if name in _FIXED:
        return c.constant(_FIXED[name])
    if name in ("%laneid", "%warpid"):
        return lane(c, target) if name == "%laneid" else _thread(c, target).op("udiv", layout.WARP)
    if name.startswith("%lanemask_"):
        own = c.constant(1) << lane(c, target)
        return {"eq": own, "lt": own - 1, "le": own * 2 - 1, "ge": ~(own - 1), "gt": ~(own * 2 - 1)}.get(name[-2:])
    if name == "%dynamic_smem_size" and not isinstance(target, Inline):
        return c.load("i64", control.words(c) + 8 * DYNAMIC_SHARED)
    if name in _CLOCKS and not target.is_checked:
        return c.call("i64", "llvm.readcyclecounter")
    return None
