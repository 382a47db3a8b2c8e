"""The options of an exploration. The magic, the command line and `qdlab.explore` all spell them this way."""

import argparse
import difflib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from qdlab.errors import QdlabError

ARCHES = ("auto", "cuda", "cpu")
SMS = (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)
"""The compute capabilities that both LLVM 22 and CUDA 13's assembler know."""
FOLD_LEVELS = ("none", "literals", "casts", "all")
_ONLY_FOR: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("quadrants", "init"), ("Quadrants",)),
    **dict.fromkeys(("mlir_opt", "target"), ("MLIR",)),
    **dict.fromkeys(("passes", "entry", "args", "out"), ("MLIR", "LLVM")),
    **dict.fromkeys(("fold_globals", "grid", "block", "ptx"), ("LLVM",)),
}


@dataclass(frozen=True)
class Options:
    quadrants: str | os.PathLike[str] | None = None
    init: str | None = None
    passes: str | None = None
    target: str | None = None
    mlir_opt: str | os.PathLike[str] | None = None
    entry: str | None = None
    args: str | Sequence[object] | Mapping[str, object] | None = None
    out: str | None = None
    fold_globals: str | None = None
    grid: int | str | Sequence[int] | None = None
    block: int | str | Sequence[int] | None = None
    ptx: str | os.PathLike[str] | None = None
    kernel: str | None = None
    arch: str = "auto"
    sm: int | None = None
    """May be given as `90`, `"90"` or `"sm_90"`, and is kept as a number."""
    no_check: bool = False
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
        for name in ("save", "html", "mlir_opt", "ptx"):  # no shell does this for a magic, or after `=`
            if isinstance(getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, os.path.expanduser(getattr(self, name)))
        if self.sm is not None:
            object.__setattr__(self, "sm", _capability(self.sm))
        texts: dict[str, object] = {"passes": self.passes, "entry": self.entry, "out": self.out, "kernel": self.kernel}
        if self.target not in (None, "gpu", "dataflow"):
            raise QdlabError(f"--target must be gpu or dataflow, not {self.target!r}.")
        if self.fold_globals not in (None, *FOLD_LEVELS):
            raise QdlabError(f"--fold-globals must be none, literals, casts or all, not {self.fold_globals!r}.")
        self.shape("grid")
        if math.prod(self.shape("block")) > 1024:
            raise QdlabError(f"--block must come to at most 1024 threads, not {self.block!r}.")
        for name, text in (texts | {"init": self.init}).items():
            if not isinstance(text, str | None):
                raise QdlabError(f"--{name} must be a string, not {text!r}.")
        amounts: dict[str, object] = {"timeout": self.timeout, "budget": self.budget}
        for name, amount in amounts.items():
            if not isinstance(amount, int | float) or not 0 < amount < math.inf:
                raise QdlabError(f"--{name} must be a positive number, not {amount!r}.")
        if self.print is not None and not (self.print in ("last", "ptx") or str(self.print).isdecimal()):
            raise QdlabError(f"--print takes a step number, last or ptx, not {self.print!r}.")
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

    def require_fit(self, compiler: str) -> None:
        """An option for another compiler is refused, since ignoring it would answer another question."""
        for name, owners in _ONLY_FOR.items():
            if compiler not in owners and getattr(self, name) is not None:
                owner = " and ".join(owners)
                raise QdlabError(f"--{name.replace('_', '-')} is for {owner} programs, and this is {compiler}.")

    @classmethod
    def named(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise _unknown(name, known)
        return cls(**given)


def _capability(given: object) -> int:
    number = str(given).removeprefix("sm_")
    if number not in map(str, SMS):
        raise QdlabError(f"--sm must be one of {', '.join(map(str, SMS))}, as in 90 or sm_90, not {given!r}.")
    return int(number)


def _unknown(name: str, known: Iterable[str]) -> QdlabError:
    known = list(known)
    near = difflib.get_close_matches(name, known, n=1)
    advice = f"did you mean {near[0]}?" if near else f"the options are {', '.join(known)}."
    return QdlabError(f"There is no option {name}; {advice}")


class Parser(argparse.ArgumentParser):
    """Reads the options from words, and refuses a wrong one in a single sentence."""

    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **settings)
        add = self.add_argument
        add("--quadrants", metavar="VERSION|PATH", help="use that release, fetched once into a cache, or a local build")
        add("--init", metavar="'a=1, b=2'", help="qd.init options that replace the program's own")
        add("--target", metavar="gpu|dataflow", help="MLIR: what the default pipeline lowers to")
        add("--passes", metavar="'a,b,c'", help="MLIR, LLVM: this pipeline in place of the default")
        add("--mlir-opt", metavar="PATH", help="MLIR: run the passes with your own mlir-opt-style program")
        add("--entry", metavar="NAME", help="MLIR, LLVM: the function to run (default: main, else the public one)")
        add("--args", metavar="a,x,y", help="MLIR, LLVM: its arguments: variables, numbers, lists or .npy files")
        add("--out", metavar="r,s", help="MLIR, LLVM: the notebook variables that receive its results")
        add("--fold-globals", metavar="|".join(FOLD_LEVELS), help="LLVM: which host globals reach device code (all)")
        add("--grid", metavar="X,Y,Z", help="LLVM: the blocks to launch, if the entry is a kernel")
        add("--block", metavar="X,Y,Z", help="LLVM: the threads in each of them")
        add("--ptx", metavar="FILE", help="LLVM: check the globals against the PTX that another compiler made")
        add("--kernel", metavar="NAME", help="only this kernel (default: every kernel that the program launches)")
        add("--arch", metavar="auto|cuda|cpu", help="where to run (default: what the program asks for, if present)")
        add("--sm", metavar="90", help="the compute capability to make PTX for (default: that of the GPU here, or 80)")
        add("--no-check", action="store_true", help="explore without validating")
        add("--timeout", type=float, metavar="SECONDS", help="stop the program, and then the check, after this (600)")
        add("--budget", type=float, metavar="MB", help="memory for recorded launches (256)")
        add("--print", metavar="STEP", help="print one step's IR and nothing else: a number, last or ptx")
        add("--json", action="store_true", help="print one JSON object and nothing else")
        add("--save", metavar="F.qdtrace", help="write the trace")
        add("--html", metavar="F.html", help="write one self-contained page")
        add("--no-arrays", action="store_true", help="leave the recorded arrays out of the trace and the page")

    def error(self, message: str) -> NoReturn:
        raise QdlabError(f"{message[0].upper()}{message[1:]}.")

    def read(self, words: Sequence[str]) -> tuple[Options, argparse.Namespace]:
        joined = list(words)
        for at in reversed(range(len(joined) - 1)):
            if joined[at] in ("--args", "--passes"):  # their values may start with a dash
                joined[at : at + 2] = ["=".join(joined[at : at + 2])]
        parsed, extra = self.parse_known_args(joined)
        for word in extra:
            if word.startswith("-"):
                flags = [flag for action in self._actions for flag in action.option_strings if flag.startswith("--")]
                raise _unknown(word.partition("=")[0], flags)
        if extra:
            raise QdlabError(f"{self.prog} does not expect {extra[0]!r}; see {self.prog} --help.")
        given = {field.name: getattr(parsed, field.name) for field in fields(Options)}
        return Options(**{name: value for name, value in given.items() if value is not None}), parsed
