"""The source files that a module's debug information or locations name."""

import hashlib
from pathlib import Path
from typing import Final

from qdlab.compilers.adapter import decoded
from qdlab.languages.llvm.debug_info import File
from qdlab.trace import Trace

_CODE: Final = frozenset(".c .cc .cpp .cxx .c++ .h .hh .hpp .cu .cuh .cl .hip .rs .py .codon .zig .f90 .mlir".split())  # noqa: SIM905
"""The file goes into a trace that may be shared, so a stranger's module gets to name no other kind."""
_SYSTEM: Final = ("/usr/include/", "/usr/lib/", "/usr/local/cuda", "/rustc/", "/site-packages/", "/include/c++/")
_LARGEST: Final = 4 << 20


class SourceFinder:
    def __init__(self, trace: Trace, beside: str | None) -> None:
        """`beside` is the path of the module."""
        self._trace, self._folder = trace, Path(beside).parent if beside else Path()
        self._keys: dict[File, str | None] = {}
        self._missing: list[str] = []

    def find(self, file: File) -> str | None:
        """Its key in the trace, to which it is added."""
        if file not in self._keys:
            self._keys[file] = self._add(file)
        return self._keys[file]

    def _add(self, file: File) -> str | None:
        recorded = Path(file.folder, file.name)
        if recorded.suffix.lower() not in _CODE or any(mark in str(recorded) for mark in _SYSTEM):
            return None
        for path in (recorded, self._folder / file.name, self._folder / recorded.name, Path(recorded.name)):
            try:
                data = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST else None
            except (OSError, ValueError):
                continue
            if data is not None and file.md5 in ("", hashlib.md5(data, usedforsecurity=False).hexdigest()):
                key, text = recorded.name, decoded(data)
                while self._trace.sources.setdefault(key, text) != text:
                    key = f"other/{key}"
                return key
        self._missing.append(recorded.name)
        return None

    def remark(self) -> str | None:
        if not self._missing or any(self._keys.values()):
            return None
        return f"The IR was made from {self._missing[0]}, which is missing or has changed, so lines are the IR's."
