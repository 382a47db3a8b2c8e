"""The machine's words through which a lowered step of Triton's is launched, and says where it was."""

from typing import Final

GRID: Final = 0
"""Its three sizes."""
PROGRAM: Final = 3
"""The number of the one that is running, in which x varies fastest."""
LANE: Final = 4
"""Of the latest access or check, in row-major order."""
EFFORT: Final = 5
"""How many lanes have been computed."""
IS_IN_ORDER: Final = 6
"""Whether the programs run forwards, in whatever order their lanes do."""
ARGUMENTS: Final = 8
ORIGINS: Final = 1 << 12
"""By site: 0, or of its first undefined value, the program above `LANE_BITS` and then the lane plus one."""
LANE_BITS: Final = 24
