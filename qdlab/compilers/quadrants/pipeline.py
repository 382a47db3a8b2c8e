"""Put a kernel's dumps in their true order, and name each by the passes that made it."""

import itertools
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NamedTuple

from qdlab.compilers.quadrants.messages import LOG
from qdlab.compilers.quadrants.passes import (
    HEADINGS,
    STACK_SIZES,
    TASK_START,
    Heading,
    Passes,
    Phase,
    may_end_task,
    misplaced,
    place_of,
)
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.trace import Stage

_SUB_PASS: Final = re.compile(r"\.simplify_I_call(\d+)_iter(\d+)_(\d+)_(\w+)\.ir$")
_HEADING: Final = re.compile(
    rb"^(?:\x1b\[[\d;]*m)*\[I [^\]\n]*\] \[ir_printer\.cpp[^\]\n]*\] \[(.*)\] (.*):\s*?$", re.M
)


@dataclass(frozen=True)
class Snapshot:
    text: str
    stage: Stage
    phase: str
    name: str
    """The passes since the snapshot before. Empty if the compiler showed the same IR twice."""
    source: str = "dump"
    """`frontend` or `print` (from the log, with new ids and positions), `dump`, `renumbered` or `llvm`."""
    iteration: int | None = None
    task: int | None = None


class _SubPassDump(NamedTuple):
    call: int
    iteration: int
    number: int
    label: str
    path: Path


_Snapshots = Generator[Snapshot | None, None, bool]


class Dumps:
    """Follows the folder that one compilation writes to, while it is being written."""

    def __init__(self, compiling: Compiling) -> None:
        self._folder = Path(compiling.folder)
        self._passes = Passes(compiling)
        self._is_complete = False
        self._name = ""
        self._log = b""
        self._log_offset = 0
        self.finished = False
        """Set by the owner when the compiler has returned or died."""
        self.running = "lower_ast"
        """The pass after the last snapshot: the one that was running, if the compiler died."""
        self.warnings: list[str] = []
        self.departure: str | None = None
        """How the compiler's output differs from the known passes. If it does, the steps' names may be wrong."""

    def snapshots(self) -> Iterator[Snapshot | None]:
        """Yields None whenever it has to wait for the compiler."""
        if (yield from self._front_end()) and (yield from self._whole_kernel()):
            self._is_complete = yield from self._tasks()

    def _depart(self, how: str | None) -> None:
        self.departure = self.departure or how

    def review(self, profile: Iterable[Sequence[str]] | None) -> None:
        """Call when the snapshots have ended, if the compiler returned. All of its output must have found its place."""
        if not self._is_complete:
            self._depart(f"its dumps stop before `{self.running}`")
        if self._sub_pass_dumps():
            self._depart("it calls `full_simplify` more often")
        if profile:
            self._depart(self._passes.against_profile(profile))

    def optimised(self) -> str:
        """On the CPU, the whole kernel's LLVM IR after LLVM's passes, if that was asked for."""
        files = sorted(self._folder.rglob("*_cpu_llvm_ir_optimized_*.ll"))
        return _decode(files[-1].read_bytes()) if files else ""

    def _front_end(self) -> _Snapshots:
        while not (self.finished or self._find("_quadrants1.ll")):
            yield None
        for name in self._passes.printed_first:
            if printed := self._next_print(whole=True):
                yield Snapshot(printed[1], "frontend", "frontend", name, "frontend")
            elif self._find("_quadrants1.ll"):
                self._depart("`print_ir` does not show the front end's IR")
        if not (yield from self._milestone("quadrants1", "frontend", "frontend", self._passes.lowering)):
            return False
        return (yield from self._milestone("before_simplify_I", "frontend", "frontend", self._passes.typing))

    def _whole_kernel(self) -> _Snapshots:
        if not (yield from self._phases("after_simplify_I", "simplify", [Phase("simplify_I", [])], [])):
            return False
        if not (yield from self._phases("after_offload", "simplify", self._passes.before_offload, ["offload"])):
            return False
        return (yield from self._phases("after_simplify_III", "offload", [self._passes.after_offload], []))

    def _phases(self, end: str, stage: Stage, phases: list[Phase], then: list[str]) -> _Snapshots:
        """Simplify phases, and then more passes, up to the dump called `end`."""
        while not (self.finished or self._find(f"_{end}.ll")):
            yield None
        undumped: list[str] = []
        is_over = self._find(f"_{end}.ll") is not None
        for phase in phases:
            if not self._passes.is_on("advanced_optimization"):
                undumped += [*phase.before, *self._passes.plain_simplify]
            elif not (yield from self._simplify(stage, phase, is_over=is_over)):
                if not is_over:
                    return False
                self._depart(f"the dumps of `{phase.name}` are not whole")
        stage, name = ("offload", "offload") if then else (stage, phases[-1].name)
        return (yield from self._milestone(end, stage, name, undumped + then))

    def _milestone(self, dump: str, stage: Stage, phase: str, passes: list[str]) -> _Snapshots:
        name = "+".join(dict.fromkeys(passes))
        self.running = name or self.running
        while (text := self._whole(self._find(f"_{dump}.ll"))) is None:
            if self.finished:
                return False
            yield None
        yield Snapshot(text, stage, phase, name, "renumbered" if "offload" in passes else "dump")
        return True

    def _sub_pass_dumps(self) -> list[_SubPassDump]:
        return sorted(
            _SubPassDump(int(found[1]), int(found[2]), int(found[3]), found[4], self._folder / file)
            for file in os.listdir(self._folder)
            if (found := _SUB_PASS.search(file)) and file[: found.start()] == self._name
        )

    def _simplify(self, stage: Stage, phase: Phase, task: int | None = None, *, is_over: bool = True) -> _Snapshots:
        """The dumps of the earliest `full_simplify` call that is left. False if they stop short of its end."""
        dumps = self._sub_pass_dumps()
        dumps = [dump for dump in dumps if dump.call == dumps[0].call]
        sub_passes = self._passes.sub_passes
        expected = itertools.chain([(0, "start")], itertools.cycle(sub_passes.items()))
        number, name = next(expected)
        self.running = "+".join(phase.before) or sub_passes[1]
        iteration_began = ""
        for dump in dumps:
            if (text := self._whole(dump.path)) is None:
                break
            dump.path.unlink()
            if (dump.number, dump.label) != (number, name.rpartition("+")[2]):
                self._depart(misplaced(dump.label, name))
                name = dump.label
            passes = name if dump.number else "+".join(phase.before)
            yield Snapshot(text, stage, phase.name, passes, iteration=dump.iteration or None, task=task)
            number, name = next(expected)
            self.running = name
            if number == 1:
                # The loop ends with the first iteration that reports no change, and a few changes are not reported.
                if dump is dumps[-1] and (text == iteration_began or (is_over and dump.number)):
                    return True
                iteration_began = text
        return False

    def _tasks(self) -> _Snapshots:
        task, place = -1, 0
        while True:
            finished = self.finished
            printed = self._next_print(whole=finished)
            if printed is None and not finished:
                yield None
                continue
            if printed is None or printed[0] == TASK_START:
                lowered = task < 0 or (yield from self._llvm(task))
                if printed is None:
                    if not lowered:
                        yield from self._unfinished(place, task)
                    return task < 0 or may_end_task(place)
                task += 1
            title, text = printed
            if task < 0 and title == STACK_SIZES:
                heading = Heading(title, "determine_ad_stack_size")
            elif (found := place_of(title, place)) is not None:
                place, heading = found, HEADINGS[found]
            else:
                self._depart(f'its log has "{title}" after "{HEADINGS[place].text}"')
                heading = Heading(title, re.sub(r"\W+", "_", title.lower()))
            name = heading.passes
            if heading.phase and not self._passes.is_on("advanced_optimization"):
                name = "+".join(self._passes.plain_simplify)
            elif heading.phase and not (yield from self._simplify("lowering", Phase(heading.phase, []), task)):
                self._depart(f"the dumps of `{heading.phase}` are not whole")
            if task < 0:
                yield Snapshot(text, "offload", "simplify_III", name, "print")
            else:
                phase = "scalarize" if "scalarize" in name else heading.phase or "offload_to_executable"
                yield Snapshot(text, "lowering", phase, name, "print", task=task)

    def _unfinished(self, place: int, task: int) -> _Snapshots:
        """The compiler stopped inside a task: give what it dumped, and work out which pass came next."""
        following = self._passes.after(place)
        if following and following.phase:
            return (yield from self._simplify("lowering", Phase(following.phase, []), task))
        self.running = following.passes if following else "codegen"
        if "scalarize" in self.running:  # it is printed only if it changes something
            self.running = "scalarize+type_check+codegen"
        return False

    def _llvm(self, task: int) -> _Snapshots:
        for file in os.listdir(self._folder):
            if re.fullmatch(rf"{re.escape(self._name)}_kernel_{task}_.*_llvm\.ll", file):
                yield Snapshot(
                    _decode((self._folder / file).read_bytes()), "lowering", "llvm", "codegen", "llvm", task=task
                )
                self.running = "LLVM's own passes"
                return True
        return False

    def _find(self, suffix: str) -> Path | None:
        return next((self._folder / file for file in os.listdir(self._folder) if file.endswith(suffix)), None)

    @staticmethod
    def _whole(path: Path | None) -> str | None:
        data = path.read_bytes() if path else b""
        return _decode(data) if data.endswith(b"\n}\n") else None

    def _next_print(self, *, whole: bool) -> tuple[str, str] | None:
        """The next heading and IR in the log. Unless that is `whole`, only a later heading shows that one is over."""
        while True:
            heading = _heading(self._log, 0)
            following = heading and _heading(self._log, heading.end())
            if not following and self._read_log():
                continue
            if not heading or not (following or whole):
                return None
            end = following.start() if following else len(self._log)
            body, _, after = self._log[heading.end() : end].rpartition(b"\n}\n")
            self.warnings += _warnings(self._log[: heading.start()] + after)
            self._name = self._name or _decode(heading[1])
            self._log = self._log[end:]
            if body and _decode(heading[1]) == self._name:  # a `real_func` is printed under its own name
                return _decode(heading[2]), _decode(body[body.find(b"kernel {") :]) + "\n}\n"

    def _read_log(self) -> bool:
        with open(self._folder / LOG, "rb") as log:
            log.seek(self._log_offset)
            more = log.read(max(1 << 16, len(self._log)))
        self._log += more
        self._log_offset += len(more)
        return bool(more)


def _heading(log: bytes, start: int) -> re.Match[bytes] | None:
    """The log of a large kernel has hundreds of megabytes, and a plain search gets through them far sooner."""
    while (mark := log.find(b"[ir_printer.cpp", start)) >= 0:
        if found := _HEADING.match(log, log.rfind(b"\n", 0, mark) + 1):
            return found
        start = mark + 1
    return None


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")


def _warnings(between_prints: bytes) -> list[str]:
    return re.findall(r"\[[WE] [^\]\n]*\] \[[^\]\n]*\] (.*)", re.sub(r"\x1b\[[\d;]*m", "", _decode(between_prints)))
