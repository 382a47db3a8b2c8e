"""Take from `nvdisasm`'s output the code alone, and what it says about each instruction."""

import bisect
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.run.cuda.cubin import Origin

_LIFE: Final = re.compile(r"\s*// [|+](?: *(\d+) *\|)?.*$")
_INSTRUCTION: Final = re.compile(r" +/\*(\w+)\*/ +(@\S+)? *(.*)")
_SECTION: Final = re.compile(r"\s*\.section\s+([^,]+)")
_TARGET: Final = re.compile(r"\s*\.target\s+(\S+)")
_LABEL: Final = re.compile(r"(\S+):$")
_NAMED: Final = re.compile(r"\.L\w+")


class Line(NamedTuple):
    text: str
    live: int = -1
    """How many general registers are in use."""
    row: int = -1
    """Of the PTX that it comes from."""


def lines_of(listing: str, origins: Sequence[Origin]) -> list[Line]:
    """Without the ELF directives, the padding after a function, and the labels that nothing jumps to."""
    origins = sorted(origins, key=lambda origin: origin[:2])
    lines: list[Line] = []
    section, is_padding = "", False
    for whole in listing.split("\n"):
        life = _LIFE.search(whole)
        text = whole[: life.start()] if life else whole
        if found := _INSTRUCTION.match(text):
            # Padding is a jump to itself, printed with no space before its semicolon, and then `NOP`s.
            is_padding = found[3] == f"BRA `({lines[-1].text[:-1]});" or (is_padding and found[3].startswith("NOP"))
            if not is_padding:
                at = bisect.bisect_right(origins, (section, int(found[1], 16)), key=lambda origin: origin[:2]) - 1
                row = origins[at].row if at >= 0 and origins[at].section == section else -1
                live = int(life[1] or 0) if life else -1
                lines.append(Line(f"  /*{found[1]}*/ {found[2] or '':>5} {found[3]}", live, row))
        elif found := _SECTION.match(text):
            section = found[1]
        elif (found := _TARGET.match(text)) and not lines:
            lines.append(Line(f".target {found[1]}"))
        elif _LABEL.match(text) and not text.startswith(".text."):
            lines += [Line(text)] if text.startswith(".") else [Line(""), Line(text)]
    named = {name for line in lines if line.text.startswith(" ") for name in _NAMED.findall(line.text)}
    return [line for line in lines if not line.text.startswith(".L") or line.text[:-1] in named]
