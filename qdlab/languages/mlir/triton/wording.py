"""Say where a run on tiles went wrong, in Triton's terms: the program and the lane."""

import math
import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from qdlab.languages.mlir.triton import words
from qdlab.languages.runner import Run
from qdlab.run.cpu import layout, traps
from qdlab.run.cpu.memory import Memory
from qdlab.run.cpu.sites import Site, Trap
from qdlab.run.cpu.traps import Party
from qdlab.run.launch import Shape
from qdlab.trace import Step

_SHAPE: Final = re.compile(r"(?:tensor|tensordesc)<((?:\d+x)+)")


def _spelled(indices: Sequence[int]) -> str:
    return str(indices[0]) if len(indices) == 1 else f"({', '.join(map(str, indices))})"


class Wording:
    def __init__(self, step: Step, grid: Shape, memory: Memory, sites: Sequence[Site]) -> None:
        self._step, self._grid, self._memory, self._sites = step, grid, memory, sites

    def _who(self, program: int, lane: int | None, row: int) -> str:
        rank = max((axis + 1 for axis, size in enumerate(self._grid) if size > 1), default=1)
        ids = [int(each) for each in np.unravel_index(program, self._grid, order="F")]
        said = f"program {_spelled(ids[:rank])}"
        found: list[str] = _SHAPE.findall(self._step.lines[row]) if 0 <= row < len(self._step.ops) else []
        shapes = ([int(size) for size in each.split("x")[:-1]] for each in found)
        shape = max(shapes, key=math.prod, default=list[int]())
        if lane is None or not shape or lane >= math.prod(shape):
            return said
        return f"lane {_spelled([int(each) for each in np.unravel_index(lane, shape)])} of {said}"

    def _within(self, text: str, program: int, lane: int | None, row: int) -> str:
        return text.replace("{at}", f"{{at}} ({self._who(program, lane, row)})", 1)

    def _party(self, party: Party) -> str:
        program, lane = party.indices[:2]
        return self._who(program, lane, self._sites[party.site].row)

    def _race(self, trap: Trap) -> Trap:
        earlier, later = (Party.at(self._memory.machine, place) for place in (layout.EARLIER, layout.LATER))
        if earlier is None or later is None:
            return trap._replace(text=trap.text.replace("another thread", "another program"))
        number, offset = self._memory.holder(later.address)
        element = f"element {offset // later.size} of `{self._memory.names.get(number, 'a tensor')}`"
        first, second = self._party(earlier), self._party(later)
        return trap._replace(text=traps.race_between(first, earlier, element, second, later))

    def _stop(self, trap: Trap) -> Trap:
        if trap.cause == "race":
            return self._race(trap)
        if trap.cause == "limit":
            return trap
        program, lane = (int(self._memory.words[at]) for at in (words.PROGRAM, words.LANE))
        return trap._replace(text=self._within(trap.text, program, None if trap.cause == "endless" else lane, trap.row))

    def _undefined(self, number: int, site: Site) -> Site:
        place = words.ORIGINS + number
        if place >= layout.MOST_WORDS or not (origin := int(self._memory.words[place])):
            return site
        program, lane = divmod(origin - 1, 1 << words.LANE_BITS)
        return site._replace(text=self._within(site.text, program, lane, site.row))

    def apply(self, run: Run) -> None:
        run.trap = run.trap and self._stop(run.trap)
        run.overlap = run.overlap and self._race(run.overlap)
        run.undefined = {number: self._undefined(number, site) for number, site in run.undefined.items()}
