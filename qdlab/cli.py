"""The `qdlab` command."""

import argparse
import dataclasses
import importlib.metadata
import os
import re
import sys
from collections.abc import Sequence
from typing import Final

from qdlab import compilers
from qdlab.errors import QdlabError
from qdlab.flags import Parser
from qdlab.options import Options
from qdlab.text import printable

_EXIT_STATUS: Final = {"agrees": 0, "unchecked": 0, "undecided": 3}
_COMMANDS: Final = ("compare", "bisect", "reduce", "report", "doctor")
_WRONG_CALL: Final = 2
_INTERRUPTED: Final = 130


def main(words: Sequence[str] | None = None) -> int:
    try:
        words = list(sys.argv[1:] if words is None else words)
        split = words.index("--") if "--" in words else len(words)
        if words and words[0] in _COMMANDS:
            from qdlab import commands

            return commands.run(words[0], words[1:split], tuple(words[split + 1 :]))
        return _run(words[:split], tuple(words[split + 1 :]))
    except QdlabError as error:
        print(f"qdlab: {error}", file=sys.stderr)
        return _WRONG_CALL
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _parser() -> Parser:
    parser = Parser(
        "qdlab",
        usage="qdlab FILE [options] [-- ARGS]\n       qdlab -m MODULE [options] [-- ARGS]\n"
        "       qdlab compare|bisect|reduce|report FILE [options] [-- ARGS]\n       qdlab doctor",
        description="Step a kernel through a real compiler, and name the pass that broke it.",
        epilog="Exit status: 0 agrees or unchecked, 1 a fault or a failed test, 2 a wrong call, 3 undecided.",
    )
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a program (.py), MLIR, LLVM IR, PTX, a log of passes or a trace (.qdtrace); - is standard input",
    )
    parser.add_argument("-m", dest="module", metavar="MODULE", help="run a module, as python -m does")
    parser.add_argument("--diff", metavar="STEP", help="show a step's diff and source lines; A:B compares two steps")
    parser.add_argument("--values", metavar="STEP", help="show what each line held: a number, last or guilty")
    parser.add_argument("--at", metavar="I,J", help="for --values: the loop indices or the thread, outermost first")
    parser.add_argument("--launch", type=int, metavar="N", help="for --values: the launch")
    parser.add_argument("--version", action="version", version=f"qdlab {importlib.metadata.version('qdlab')}")
    return parser


def _takes_the_output(options: Options, parsed: argparse.Namespace) -> bool:
    """Whether an option asks for something in place of the steps and the verdict."""
    asked = [options.json or None, options.print, parsed.diff, parsed.values]
    if len(asked) - asked.count(None) > 1:
        raise QdlabError("--json, --print, --diff and --values each take all of the output; give one of them.")
    if parsed.values is None and (parsed.at is not None or parsed.launch is not None):
        raise QdlabError("--at and --launch are for --values.")
    if parsed.values is not None and not re.fullmatch(r"\d{1,9}|last|guilty", parsed.values):
        raise QdlabError(f"--values takes a step number, last or guilty, not {parsed.values!r}.")
    if parsed.at is not None and not re.fullmatch(r" *-?\d{1,18}( *, *-?\d{1,18})* *", parsed.at):
        raise QdlabError(f"--at takes indices, as in 37 or 1,37, not {parsed.at!r}.")
    return any(each is not None for each in asked)


def _run(words: list[str], argv: tuple[str, ...]) -> int:
    options, parsed = _parser().read(words)
    if (parsed.file is None) == (parsed.module is None):
        raise QdlabError("Give one FILE or -m MODULE; see qdlab --help.")
    quiet = _takes_the_output(options, parsed)
    if options.out is not None:
        raise QdlabError("--out names notebook variables; here the results are printed, and --save keeps them.")
    compiler = compilers.BY_SUFFIX.get(os.path.splitext(parsed.file or "")[1].lower() or ".py")
    if compiler and options.get("quadrants") is None and sys.platform != "win32":
        compiler.warm()  # it loads while we import the rest
        if not options.no_check:
            importlib.import_module("qdlab.run.cpu.machine").warm()

    from qdlab import api
    from qdlab.compilers import files
    from qdlab.compilers.adapter import Program
    from qdlab.views import plain, terminal

    with terminal.Live(echo=not quiet) as live:
        module = parsed.module
        program = files.program_in(parsed.file, argv) if module is None else Program(module, module=module, argv=argv)
        program, both = dataclasses.replace(program, reads_stdin=True), None
        if api.wants_both(program, options) and not quiet:
            both = api.run_beside(program, options, live)
        trace = both.traces[1] if both else api.run_or_load(program, options, live)
    if parsed.diff is not None:
        terminal.show_diff(trace, parsed.diff)
    elif parsed.values is not None:
        importlib.import_module("qdlab.values_command").show(trace, parsed)
    elif (requested := plain.requested_text(trace, options)) is not None:
        sys.stdout.write(requested)
    else:
        terminal.show(trace, output=not live.echoed)
        if both:
            print(f"\n{printable(repr(both))}")
    sys.stdout.flush()
    if trace.failure and trace.failure.kind == "interrupt":
        return _INTERRUPTED
    return 1 if trace.tests_failed else _EXIT_STATUS.get(trace.verdict, 1)
