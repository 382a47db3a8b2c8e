"""A pipeline names no stages, so they are told from its passes."""

import re
from typing import Final

from qdlab.trace import Stage

_OFFLOADING: Final = re.compile(r"gpu-(map|kernel|launch)-.*|convert-(parallel-loops|affine-for)-to-gpu")
_LOWERING: Final = re.compile(r".*-to-(llvm|nvvm|rocdl|spirv|emitc|cf|libm|binary)\b.*|lower-affine|reconcile-.*")


def stage_after(stage: Stage, name: str) -> Stage:
    """Only offloading can follow lowering."""
    return "offload" if _OFFLOADING.fullmatch(name) else "lowering" if _LOWERING.fullmatch(name) else stage
