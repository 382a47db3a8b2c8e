"""libstdc++'s output streams. Writing to one is an event, but the inline code around that looks inside the stream."""

import re
from typing import Final

import numpy as np

from qdlab.run.cpu.memory import Bytes

STANDARD: Final = ("@_ZSt4cout", "@_ZSt4cerr", "@_ZSt4clog")
SIZE: Final = 2048
WRITER: Final = re.compile(
    r"@_Z(?:NSo(?:ls|9_M_insert|3put|5flush|5write)|St(?:ls|16__ostream_insert|4endl|5flush)I).*"
)
"""The functions that give their stream back."""
_BASE, _TABLE, _FACET = 8, 512, 640
"""Where `basic_ios` lies in a stream, and where we put its virtual table and its `ctype`."""
_BASE_IN_TABLE, _FACET_IN_BASE, _CAN_WIDEN_IN_FACET = -24, 240, 56


def contents(pointer: int) -> Bytes:
    """Of a stream at that address, in a good state."""
    words = np.zeros(SIZE // 8, np.int64)
    words[0], words[(_TABLE + _BASE_IN_TABLE) // 8] = pointer + _TABLE, _BASE
    words[(_BASE + _FACET_IN_BASE) // 8] = pointer + _FACET
    data = words.view(np.uint8)
    data[_FACET + _CAN_WIDEN_IN_FACET :][:257] = [1, *range(256)]
    return data
