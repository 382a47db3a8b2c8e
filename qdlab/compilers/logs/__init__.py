"""The logs that MLIR and LLVM print around their passes, as a source of steps. No compiler runs."""

from typing import Final

LOGGED: Final = "(from a log)"
"""Stands for the version, which a log does not give."""
