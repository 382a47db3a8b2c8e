"""Read each language's text, and lower it onto the machine. Nothing here runs a pass."""

from typing import Final

NAMES: Final = {"mlir": "MLIR", "llvm": "LLVM IR", "ptx": "PTX"}
"""By `Step.language`."""
