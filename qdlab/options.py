"""The options of an exploration. The magic, the command line and `qdlab.explore` all spell them this way."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Final, Literal, NamedTuple, cast

from qdlab.errors import QdlabError

ARCHES = ("auto", "cuda", "cpu")
SMS = (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)
"""The compute capabilities that both LLVM 22 and CUDA 13's assembler know."""


class Flag(NamedTuple):
    """An option that only some compilers take."""

    name: str
    metavar: str
    help: str
    kind: Literal["text", "path", "any"] = "text"
    choices: tuple[str, ...] = ()

    @property
    def spelled(self) -> str:
        return "--" + self.name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    own: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """The values of the flags that one compiler declares for itself."""
    passes: str | None = None
    entry: str | None = None
    args: str | Sequence[object] | Mapping[str, object] | None = None
    out: str | None = None
    grid: int | str | Sequence[int] | None = None
    block: int | str | Sequence[int] | None = None
    kernel: str | None = None
    skip: tuple[str, ...] = ()
    """May be given as `"a,b"` or as a list."""
    edit: str | None = None
    """As `N=FILE`."""
    arch: str = "auto"
    sm: int | None = None
    """May be given as `90`, `"90"` or `"sm_90"`, and is kept as a number."""
    no_check: bool = False
    strict: bool = False
    launches: str = "auto"
    timeout: float = 600.0
    budget: float = 256.0
    print: str | int | None = None
    json: bool = False
    save: str | os.PathLike[str] | None = None
    html: str | os.PathLike[str] | None = None
    no_arrays: bool = False

    def __post_init__(self) -> None:
        if self.arch not in ARCHES:
            raise QdlabError(f"--arch must be auto, cuda or cpu, not {self.arch!r}.")
        if self.launches not in ("auto", "all"):
            raise QdlabError(f"--launches must be auto or all, not {self.launches!r}.")
        if self.strict and self.no_check:
            raise QdlabError("--strict asks for a complete check, and --no-check for none; give one of them.")
        for name in ("save", "html"):  # no shell does this for a magic, or after `=`
            if isinstance(getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, os.path.expanduser(getattr(self, name)))
        if self.sm is not None:
            object.__setattr__(self, "sm", _capability(self.sm))
        object.__setattr__(self, "skip", _names(self.skip))
        if self.edit is not None and not re.fullmatch(r"\d{1,9}=.+", str(self.edit)):
            raise QdlabError(f"--edit takes a step number and a file, as in 12=step.mlir, not {self.edit!r}.")
        self.shape("grid")
        if math.prod(self.shape("block")) > 1024:
            raise QdlabError(f"--block must come to at most 1024 threads, not {self.block!r}.")
        kernel: object = self.kernel
        if not isinstance(kernel, str | None):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise QdlabError(f"--kernel must be a string, not {kernel!r}.")
        amounts: dict[str, object] = {"timeout": self.timeout, "budget": self.budget}
        for name, amount in amounts.items():
            if not isinstance(amount, int | float) or not 0 < amount < math.inf:
                raise QdlabError(f"--{name} must be a positive number, not {amount!r}.")
        if self.print is not None and not (self.print in ("last", "ptx", "asm") or str(self.print).isdecimal()):
            raise QdlabError(f"--print takes a step number, last, ptx or asm, not {self.print!r}.")
        if self.print is not None and self.json:
            raise QdlabError("--print and --json each take all of the output; give one of them.")

    def shape(self, name: str) -> tuple[int, int, int]:
        """The x, y and z of `grid` or `block`."""
        given = getattr(self, name)
        sizes = [size.strip() for size in str(1 if given is None else given).strip("()[],").split(",")]
        if len(sizes) > 3 or not all(size.isdecimal() and 0 < int(size[:12]) < 1 << 31 for size in sizes):
            raise QdlabError(f"--{name} must be one to three positive integers, as in 4 or 4,2, not {given!r}.")
        x, y, z = map(int, [*sizes, "1", "1"][:3])
        return x, y, z

    @property
    def launch(self) -> tuple[tuple[int, int, int], tuple[int, int, int]] | None:
        """The grid and the block, if either was given."""
        return None if self.grid is None and self.block is None else (self.shape("grid"), self.shape("block"))

    @property
    def quiet(self) -> "Options":
        """For a further run, which is checked, and writes and prints nothing."""
        plain = replace(self, print=None, json=False, save=None, html=None, out=None)
        return replace(plain, no_check=False, no_arrays=False, edit=None)

    def get(self, name: str) -> Any:
        return getattr(self, name) if name in COMMON else self.own.get(name)


COMMON: Final = tuple(each.name for each in fields(Options) if each.name != "own")


def _names(given: Any) -> tuple[str, ...]:
    listed: Any = [given] if isinstance(given, str) else given or ()
    if not isinstance(listed, list | tuple) or not all(isinstance(each, str) for each in cast(Any, listed)):
        raise QdlabError(f"--skip takes the names of passes, not {given!r}.")
    return tuple(dict.fromkeys(",".join(cast(Any, listed)).replace(",", " ").split()))


def _capability(given: object) -> int:
    number = str(given).removeprefix("sm_")
    if number not in map(str, SMS):
        raise QdlabError(f"--sm must be one of {', '.join(map(str, SMS))}, as in 90 or sm_90, not {given!r}.")
    return int(number)
