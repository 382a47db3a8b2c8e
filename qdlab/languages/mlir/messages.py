"""What passes between us and the process that holds MLIR."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from qdlab.errors import EditError, Expected
from qdlab.languages.mlir.types import Type
from qdlab.run.cpu import layout
from qdlab.run.cpu.sites import Site

BORROWED: Final = {
    "tosa": "func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-scf,tosa-to-arith,tosa-to-tensor)",
    "complex": "convert-complex-to-standard",
}
"""Dialects that get their meaning from MLIR's own conversions."""


EXPORTED: Final = layout.MOST_WORDS // 2


class Diagnostic(NamedTuple):
    message: str
    line: int = 0
    column: int = 0


class Printed(NamedTuple):
    """A module, with its locations inline."""

    text: str
    invalid: Diagnostic | None = None
    """What the verifier has against it."""
    remarks: str = ""
    seconds: float | None = None
    """What the pass that made it took."""


class Refused(Expected):
    """The parser, or a pass, reported an error."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def of_edit(self) -> EditError:
        message, line, _ = self.diagnostics[0]
        return EditError(f"{' '.join(message.split()).rstrip('.')[:300]}.", line or None)


class Mode(NamedTuple):
    """What makes two lowerings of one step differ."""

    as_written: bool
    """Whether this is the user's own program, which is held to the letter of the language."""
    jitter: bool = False
    hands_over: bool = False
    """Whether launches are left to a device outside the lowered code."""
    loose_library: bool = False
    """Whether jitter also moves the exact results of math functions, as a GPU's may."""
    flushes: bool = False
    """Whether jitter may flush denormals."""
    observes: bool = False
    journals: bool = False


class Handover(NamedTuple):
    """A launch that waits for a device. The words hold its grid, block and shared bytes, and then its arguments."""

    kernel: str
    parameters: list[Type]


class Lowered(NamedTuple):
    entry: str
    module: str
    sites: list[Site]
    parameters: list[Type]
    results: list[Type]
    unobserved: frozenset[int]
    """The memref parameters that the program lets bufferization overwrite."""
    handovers: Mapping[int, Handover]
    """By their sites."""
    exported: Mapping[str, Type] = {}
    """The globals that other modules can see change. At the end, the words from `EXPORTED` on point to them."""
