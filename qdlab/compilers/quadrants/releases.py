"""The releases of Quadrants."""

from functools import partial
from typing import Final

from qdlab.compilers.python import releases
from qdlab.compilers.python.builds import Package
from qdlab.compilers.python.releases import LOCAL as LOCAL
from qdlab.compilers.python.releases import is_local as is_local
from qdlab.compilers.python.releases import number as number

TESTED: Final = (
    "1.0.2", "1.1.0", "1.1.1", "1.1.2", "1.1.3", "1.2.0", "1.3.0", "1.3.1", "1.3.2", "1.3.3", "1.4.0", "1.6.0",
)  # fmt: skip
"""The releases whose hooks and passes have been checked, oldest first. `docs/releases.md` says how to add one."""
OPTION: Final = "quadrants"
_PACKAGE: Final = Package("Quadrants", "1.6.0", marker="lang/__init__.py", extension="_lib/core/quadrants_python")

folder_for = partial(releases.folder_for, _PACKAGE)
cached = partial(releases.cached, _PACKAGE)
finals = partial(releases.finals, _PACKAGE)


def caveat(version: str) -> str:
    return releases.caveat(_PACKAGE, version, TESTED[-1])
