"""`qdlab compare`, `bisect`, `reduce`, `report` and `doctor`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, Final

from qdlab import doctor, tools
from qdlab.compilers import files
from qdlab.compilers.options import NAMES
from qdlab.errors import QdlabError
from qdlab.flags import Parser
from qdlab.options import Options
from qdlab.text import printable

_NOTHING_FOUND: Final = 3
_INTERRUPTED: Final = 130
_DESCRIPTIONS: Final = {
    "compare": "Run two programs, or one under two settings: give an option such as --quadrants or --passes twice.",
    "bisect": "Find the first release of Quadrants or Triton that is wrong, and the first that is right again.",
    "reduce": "Shrink a program while the same pass is blamed, and print it.",
    "report": "Reduce, bisect, and write a bug report into a new folder.",
    "doctor": "Say what this installation has, and check one small kernel.",
}


def _pairs(words: list[str], *, of_one_file: bool) -> dict[str, tuple[str | None, str]]:
    """The options that are given twice. If none is, those that are given stand against their defaults."""
    given: dict[str, list[str]] = {name: [] for name in tools.COMPARABLE}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and (name := flag[2:].replace("-", "_")) in given:
            given[name].append(value if equals else following)
    if any(len(values) > 2 for values in given.values()):
        raise QdlabError("compare takes two values of an option, and no more.")
    twice = {name: (values[0], values[1]) for name, values in given.items() if len(values) == 2}
    if twice or not of_one_file:
        return {**twice}
    once = {name: values[0] for name, values in given.items() if values}
    # The user's build runs both sides of any other difference.
    varied = [name for name in once if name not in ("opt", "mlir_opt")] or once
    return {name: (None, once[name]) for name in (["skip"] if "skip" in once else varied)}


def _examine(words: list[str]) -> int:
    parser = argparse.ArgumentParser("qdlab doctor", description=_DESCRIPTIONS["doctor"])
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    as_json, findings = parser.parse_args(words).json, doctor.examine()
    print(json.dumps(findings) if as_json else doctor.text(findings))
    return 0 if findings["ok"] else 1


def run(command: str, words: list[str], argv: tuple[str, ...]) -> int:
    if command == "doctor":
        return _examine(words)
    parser = Parser(f"qdlab {command}", description=_DESCRIPTIONS[command])
    parser.add_argument("file", metavar="FILE")
    if command == "compare":
        parser.add_argument("other", nargs="?", metavar="OTHER", help="a second program, to compare with the first")
    if command == "report":
        parser.add_argument("--to", metavar="FOLDER", help="where to write it (default: FILE-report)")
    options, parsed = parser.read(words)
    if options.print is not None or options.no_check or options.edit:
        raise QdlabError(f"--print, --edit and --no-check are not for {command}.")
    given: dict[str, Any] = {name: options.get(name) for name in NAMES if options.get(name) != Options().get(name)}
    if options.skip:
        given["skip"] = ",".join(options.skip)
    program = files.program_in(parsed.file, argv)
    if command == "compare":
        other = parsed.other and files.program_in(parsed.other, argv)
        given |= _pairs(words, of_one_file=not other)
        result = tools.compare(program, other, **given)
        found = True
    elif command == "bisect":
        result = tools.bisect(program, **given)
        found = result.first_bad is not None and not result.flaky
    elif command == "reduce":
        result = tools.reduce(program, **given)
        found = result.source is not None
    else:
        result = tools.report(program, parsed.to or f"{Path(parsed.file).stem}-report", **given)
        found = result.folder is not None
    if options.json:
        print(json.dumps(result.summary()))
    elif source := getattr(result, "source", None):  # so that it can be redirected into a file
        print(printable(source) if sys.stdout.isatty() else source, end="")
        print(printable(result.message), file=sys.stderr)
    else:
        print(printable(repr(result)))
    return _INTERRUPTED if result.interrupted else 0 if found else _NOTHING_FOUND
