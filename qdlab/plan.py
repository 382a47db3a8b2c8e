"""How a module's host code launches its kernels, as data. `qdlab.kernel` follows it with no compiler at hand."""

from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    dtype: str
    """Empty for an array of any."""
    is_array: bool
    shape: tuple[int | None, ...] | None = None
    """None is any rank, or any size."""
    strides: tuple[int | None, ...] | None = None
    """In elements. None is C order, or any stride."""


class Instruction(NamedTuple):
    """Defines one value. Values are numbered from 0, first the parameters and then the instructions."""

    verb: str
    text: str
    """The result's dtype; for `launch`, the kernel's name."""
    operands: tuple[int, ...] = ()
    """The numbers of values."""
    literal: str = ""


class Plan(NamedTuple):
    parameters: tuple[Parameter, ...] = ()
    code: tuple[Instruction, ...] = ()
    obstacle: str = ""
    """Why the function cannot be called this way."""
