"""The adapters of real compilers. Each is the only code that knows its compiler's flags and quirks."""

import importlib
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from qdlab.compilers.adapter import Explore

_BY_SUFFIX: Final = {".py": "qdlab.compilers.quadrants.capture"}
SUFFIXES: Final = tuple(_BY_SUFFIX)


def explorer_for(suffix: str) -> "Explore":
    return importlib.import_module(_BY_SUFFIX[suffix]).explore
