"""Run a whole pipeline, and get the module after each of its passes. This runs in the process that holds LLVM.

A pipeline runs a function pass once for each function, so printing the module after every execution costs the square
of its size. A large module is therefore run twice: to learn which executions change anything, and to print only those.
"""

import math
import os
import re
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Final, NamedTuple, NoReturn

from qdlab.compilers.llvm import passes
from qdlab.languages.llvm import dumps, server
from qdlab.languages.llvm.process import Refused

OURS: Final = 22
"""The release that llvmlite has, and the first that can print a choice of executions, or run a range of them."""
_SMALL: Final = 2_000
"""Lines times functions."""
_MOST_PRINTED: Final = 3_000_000
"""Lines. Past it, several executions share a step."""
_EVENT: Final = re.compile(rf"^ Running pass (\d+) (.*?) on (.*)|{dumps.HEADING}", re.MULTILINE)
_TIMER: Final = re.compile(r"([\d.]+) \( *[\d.]+%\) +(?:\d+ +)?(\S+) #(\d+)$", re.MULTILINE)
_NOT_RUN: Final = re.compile(r"^(?:OptDisable|BISECT): NOT running pass (?:\(\d+\) )?(\S+) on (.*)", re.MULTILINE)


class Opt(NamedTuple):
    path: str | None
    """None for llvmlite."""
    major: int = OURS
    flags: tuple[str, ...] = ()


@dataclass
class Execution:
    """One pass on one module, function or loop."""

    number: int
    name: str
    function: str
    changes: bool = True
    """False if LLVM saw no change in that unit."""
    text: str | None = None
    """The module after it, if that was printed."""
    seconds: float | None = None


class Stepped(NamedTuple):
    executions: list[Execution]
    text: str | None
    """None if LLVM crashed."""
    is_exact: bool
    """Whether a change anywhere in the module was seen. If not, one to its metadata alone may have been missed."""
    crashed_in: str
    last_words: str
    not_run: list[tuple[str, str]]
    """The pass and the function of each execution that a flag held back."""


class _Ran(NamedTuple):
    text: str | None
    said: str


def _ended(status: int, text: bytes, said: bytes) -> _Ran:
    words = said.decode(errors="replace")
    if status > 0 and not _EVENT.search(words):
        raise Refused(words.strip() or f"it exited with status {status}")
    how = f"\nERROR: {signal.Signals(-status).name}" if status < 0 and "ERROR" not in words[-4000:] else ""
    return _Ran(None if status else text.decode(errors="replace"), words + how)


def _run_opt(opt: Opt, text: str | bytes, flags: Sequence[str]) -> _Ran:
    """Raises Refused."""
    assert opt.path
    data = text.encode() if isinstance(text, str) else text
    with tempfile.TemporaryFile() as said:
        try:
            command = [opt.path, "-S", *opt.flags, *flags]
            done = subprocess.run(command, input=data, stdout=subprocess.PIPE, stderr=said, check=False)
        except OSError as error:
            raise Refused(str(error.strerror)) from None
        said.seek(0)
        return _ended(done.returncode, done.stdout, said.read())


def _optimise(text: str, level: int, flags: Sequence[str], result: Path) -> NoReturn:
    status = 1
    try:
        for flag in flags:
            server.bindings().set_option("opt", flag)
        module = server.opened(text, "<stdin>")
        builder = server.pass_builder(module, level)
        builder.start_pass_timing()
        builder.getModulePassManager().run(module, builder)
        os.write(2, builder.finish_pass_timing().encode())
        result.write_text(server.printed(module), "utf-8")
        status = 0
    finally:
        os._exit(status)


def _run_llvmlite(text: str, level: int, flags: Sequence[str]) -> _Ran:
    """LLVM's flags hold for a whole process, so it takes a fork."""
    with tempfile.TemporaryDirectory() as folder:
        said, result = Path(folder, "said"), Path(folder, "result")
        result.touch()
        if (child := os.fork()) == 0:
            os.dup2(os.open(said, os.O_WRONLY | os.O_CREAT), 2)
            _optimise(text, level, flags, result)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return _ended(status, result.read_bytes(), said.read_bytes())


def _run(opt: Opt, text: str, pipeline: str, flags: Sequence[str]) -> _Ran:
    if opt.path is None:
        return _run_llvmlite(text, passes.LEVELS[pipeline], flags)
    return _run_opt(opt, text, [f"-passes={pipeline}", "-disable-verify", *flags])


def _executions(said: str) -> Iterator[Execution]:
    """In the order in which they end. If one never ends, it comes last, and has the number 0."""
    events = list(_EVENT.finditer(said))
    running: list[Execution] = []
    counts, function = Counter[str](), ""
    timers = {(name, int(count)): float(seconds) for seconds, name, count in _TIMER.findall(said)}
    for event, following in zip_longest(events, events[1:]):
        if event[1]:
            counts[event[2]] += 1
            running.append(Execution(int(event[1]), dumps.flag_of(event[2]), ", ".join(dumps.functions_of(event[3]))))
            running[-1].seconds = timers.get((event[2], counts[event[2]]))
            continue
        heading = dumps.heading(event[0])
        if heading is None or not heading.name or heading.when != "after":
            continue
        while running and running[-1].name != heading.name:
            running.pop()
        each = running.pop() if running else Execution(heading.number, heading.name, "")
        function = each.function or ", ".join(heading.functions) or (function if heading.is_loop else "")
        each.function, each.changes = function, heading.fate != "unchanged"
        text = dumps.ir_at_start(said[event.end() : following.start() if following else len(said)])
        each.text = text if text.startswith(dumps.MODULE_START) else None
        yield each
    if unended := [each for each in running if each.name]:
        yield Execution(0, unended[-1].name, "", changes=False)


def _chosen(executions: Sequence[Execution], lines: int, focus: Sequence[int]) -> list[int]:
    changing = [each.number for each in executions if each.changes]
    stride = math.ceil(len(changing) * lines / _MOST_PRINTED) or 1
    return sorted({*changing[stride - 1 :: stride], *changing[-1:], *focus})


def _printed(opt: Opt, text: str, pipeline: str, flags: Sequence[str], numbers: Sequence[int]) -> dict[int, str]:
    """Into files, because LLVM makes a system call for each word that it prints to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        printing = [f"-print-after-pass-number={','.join(map(str, numbers))}", "-print-module-scope"]
        _run(opt, text, pipeline, [*flags, *printing, f"-ir-dump-directory={folder}"])
        files = {
            int(file.name.partition("-")[0]): file.read_text("utf-8", "replace") for file in Path(folder).iterdir()
        }
    return {
        number: dump[dump.index(dumps.MODULE_START) :] for number, dump in files.items() if dumps.MODULE_START in dump
    }


def step_through(opt: Opt, text: str, pipeline: str, flags: Sequence[str], focus: Sequence[int]) -> Stepped:
    """The executions in `focus` are printed whatever they seem to do. Raises Refused."""
    lines, is_recent = text.count("\n"), opt.major >= OURS
    is_exact = not is_recent or lines * text.count("\ndefine ") <= _SMALL
    timing = ["-print-pass-numbers", "-time-passes-per-run"] if is_recent else []
    scope = "-print-module-scope" if is_exact else "-print-loop-func-scope"
    ran = _run(opt, text, pipeline, [*flags, *timing, "-print-changed", scope])
    executions = list(_executions(ran.said))
    by_number = {each.number: each for each in executions if each.text is None}
    if is_recent and (wanted := [number for number in _chosen(executions, lines, focus) if number in by_number]):
        for number, printed in _printed(opt, text, pipeline, flags, wanted).items():
            by_number[number].text = printed
    is_unended = ran.text is None and is_recent and executions and not executions[-1].number
    crashed_in = executions.pop().name if is_unended else ""
    complaints = [line for line in ran.said[-20_000:].splitlines() if re.search("ERROR|Assertion|UNREACHABLE", line)]
    not_run = [(name, ", ".join(dumps.functions_of(unit))) for name, unit in _NOT_RUN.findall(ran.said)]
    return Stepped(
        executions=[each for each in executions if each.number or not is_recent],
        text=ran.text,
        is_exact=is_exact,
        crashed_in=crashed_in,
        last_words="".join(complaints[:1]),
        not_run=not_run,
    )


def opened(opt: Opt, text: str | bytes) -> str:
    """The module as that `opt` reads it, which is what its passes will be given. Raises Refused."""
    ran = _run_opt(opt, text, [])
    if ran.text is None:
        raise Refused(ran.said)
    return server.with_layout(ran.text)
