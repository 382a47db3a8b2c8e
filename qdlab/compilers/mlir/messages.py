"""What the engine's process answers."""

from typing import NamedTuple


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


class Refused(Exception):
    """The parser, or a pass, reported an error."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics


class Crashed(Exception):
    """The compiler died. The arguments are how, and its last words."""
