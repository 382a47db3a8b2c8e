"""Read the options from the words of a command line or a magic."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from qdlab.compilers import options as known
from qdlab.errors import QdlabError
from qdlab.options import Options


class Parser(argparse.ArgumentParser):
    """Refuses a wrong option in a single sentence."""

    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **settings)
        add = self.add_argument
        for flag in known.FLAGS.values():
            owners = ", ".join(known.owners(flag))
            add(flag.spelled, metavar=flag.metavar or "|".join(flag.choices), help=f"{owners}: {flag.help}")
        add("--kernel", metavar="NAME", help="only this kernel (default: every kernel that the program launches)")
        add("--skip", metavar="PASS", action="append", help="leave that pass out, and show both runs side by side")
        add("--edit", metavar="N=FILE", help="put that text in place of step N, and run it")
        add("--arch", metavar="auto|cuda|cpu", help="where to run (default: what the program asks for, if present)")
        add("--sm", metavar="90", help="the compute capability to make PTX for (default: that of the GPU here, or 80)")
        add("--no-check", action="store_true", help="explore without validating")
        add("--strict", action="store_true", help="an `agrees` that is not complete is `undecided`")
        add("--launches", metavar="auto|all", help="`all` checks every launch, however long that takes")
        add("--timeout", type=float, metavar="SECONDS", help="stop the program, and then the check, after this (600)")
        add("--budget", type=float, metavar="MB", help="memory for recorded launches (256)")
        add("--print", metavar="STEP", help="print one step's IR and nothing else: a number, last, ptx or asm")
        add("--json", action="store_true", help="print one JSON object and nothing else")
        add("--save", metavar="F.qdtrace", help="write the trace")
        add("--html", metavar="F.html", help="write one self-contained page")
        add("--no-arrays", action="store_true", help="leave the recorded arrays out of the trace and the page")

    def error(self, message: str) -> NoReturn:
        raise QdlabError(f"{message[0].upper()}{message[1:]}.")

    def read(self, words: Sequence[str]) -> tuple[Options, argparse.Namespace]:
        joined = list(words)
        for at in reversed(range(len(joined) - 1)):
            if joined[at] in ("--args", "--passes", "--at"):  # their values may start with a dash
                joined[at : at + 2] = ["=".join(joined[at : at + 2])]
        parsed, extra = self.parse_known_intermixed_args(joined)
        for word in extra:
            if word.startswith("-"):
                flags = [flag for action in self._actions for flag in action.option_strings if flag.startswith("--")]
                raise known.unknown(word.partition("=")[0], flags)
        if extra:
            raise QdlabError(f"{self.prog} does not expect {extra[0]!r}; see {self.prog} --help.")
        given = {name: value for name in known.NAMES if (value := getattr(parsed, name)) is not None}
        return known.changed(Options(), given), parsed
