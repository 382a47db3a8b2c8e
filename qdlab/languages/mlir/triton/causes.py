"""What Triton's steps say of an undefined value, where the executor must know one from another."""

from typing import Final

NO_OTHER: Final = "has a masked load{at} with no `other`, which leaves that lane undefined"
WRAPS: Final = "computes an offset{at} that overflows int32 and wraps"
DIVIDES_BY_ZERO: Final = "divides by zero{at}"
NO_VALUE: Final = "uses the undefined value of `ub.poison`{at}"
LOOSE_PROMISE: Final = "loosely "
"""Starts the text of a promise that is false only beyond what an access can rely on."""
CUSTOMARY: Final = ("shifts", "converts", "clamps")
"""How the texts start of values for which programs commonly rely on what the GPU gives."""
