"""The executor of a Triton kernel that can also compile it again, to confirm a workaround."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.compilers.triton.messages import Recipe
from qdlab.compilers.triton.process import Server
from qdlab.errors import CannotRun
from qdlab.execute.triton import TritonExecutor
from qdlab.run.recorded import Recorded
from qdlab.run.values import Values
from qdlab.trace import EDIT, Kernel, Omission, Step

_LONGEST_REPLAY: Final = 60.0


class Origin(NamedTuple):
    """How a kernel came about."""

    recipe: Recipe
    server: Server
    is_virtual: bool


class _Remedy(NamedTuple):
    """Something that the user can write, and what it does to the launch's options and to the first step."""

    options: dict[str, int]
    pattern: str = ""
    replacement: str = ""


_UNPIPELINED: Final = {"num_stages": 1}
_REMEDIES: Final = {
    "num_stages=1": _Remedy(_UNPIPELINED),
    "tl.range(..., num_stages=1)": _Remedy({}, r"tt\.num_stages = \d+", "tt.num_stages = 1"),
    "tl.range(..., flatten=False)": _Remedy({}, r"tt\.flatten\b", "tt.unflattened"),
    "tl.range(..., loop_unroll_factor=1)": _Remedy({}, r"(tt\.loop_unroll_factor = )\d+", r"\g<1>1"),
    "@triton.jit(noinline=False)": _Remedy({}, "noinline = true", "noinline = false"),
    **{f"num_warps={count}": _Remedy({"num_warps": count}) for count in (1, 2, 4, 8, 16)},
}


class CompilingExecutor(TritonExecutor):
    def __init__(self, kernel: Kernel, records: Sequence[Recorded], origin: Origin, main: str) -> None:
        server = origin.server
        super().__init__(
            kernel.steps, records, server.generic, function=kernel.name, main=main, deadline=server.deadline
        )
        self.is_emulated = origin.is_virtual
        self.exact_passes |= {EDIT}
        self.unchecked: list[Omission] = []
        self._records, self._origin = {each.number: each for each in records}, origin

    def omissions(self) -> Sequence[Omission]:
        return [*super().omissions(), *self.unchecked]

    def remedies(self, step: Step) -> Sequence[str]:
        """A replay starts from the first step and runs on the virtual GPU, so it avoids any edit and `ptxas`."""
        if any(each.name == EDIT for each in self.steps) or (step.check == "same" and not self._origin.is_virtual):
            return ()
        text, given = self.first.text, self._origin.recipe.options
        return [
            name
            for name, remedy in _REMEDIES.items()
            if re.search(remedy.pattern, text) and (remedy.pattern or not remedy.options.items() <= given.items())
        ]

    def replay(self, launch: int, option: str) -> Values | None:
        (recipe, server, _), remedy, text = self._origin, _REMEDIES[option], self.first.text
        if remedy.pattern:
            text = re.sub(remedy.pattern, remedy.replacement, text)
        recipe = dataclasses.replace(recipe, options=recipe.options | remedy.options)
        try:
            binary = server.ask("build", text, recipe, longest=_LONGEST_REPLAY)
            ran = server.launch(binary, self._records[launch])
        except CannotRun:
            return None
        return self.values_of(launch, ran.after or [])
