"""Give each step its time, from Quadrants' own profiler, which does not count the printing of dumps.

The profiler adds up all the runs of a pass under one caller. That sum is divided among the pass's steps by the size of
their IR, so the steps of a pass add up to what was measured.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from qdlab.trace import Step

Calls = tuple[str, ...]
"""A function, after its callers."""
_ENTRY: Final = re.compile(
    r"^( *)(?:\x1b\[[\d;]*m)* *[\d.]+ +\w*[smh] +(?:[\d.]+% +)?([a-zA-Z]\w*).*\[(\d+) x +([\d.]+) +(\w+)\]",
    re.MULTILINE,
)
_UNITS: Final = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_ROOTS: Final = (
    "compile_to_offloads",
    "offload_to_executable",
    "emit_to_module",
    "optimize_module",
    "compile_module_to_ptx",
)
_OF_CODE_GENERATION: Final = {
    "codegen": "emit_to_module",
    "optimize_module": "optimize_module",
    "nvptx": "compile_module_to_ptx",
}
_PLAIN_SIMPLIFY: Final = ("constant_fold", "die", "simplify")


def read(profile: str) -> dict[Calls, float]:
    """The seconds of each function, in the order of their first calls. The profile is a tree, drawn by indentation."""
    seconds: dict[Calls, float] = {}
    callers: list[tuple[int, str]] = []
    for indent, name, count, mean, unit in _ENTRY.findall(profile.replace("\x1b[0m", "")):
        while callers and callers[-1][0] >= len(indent):
            callers.pop()
        callers.append((len(indent), name))
        seconds[tuple(each for _, each in callers)] = int(count) * float(mean) * _UNITS[unit]
    return seconds


def apportion(steps: Sequence[Step], profile: Mapping[Calls, float]) -> None:
    """A step whose first pass the profiler does not see is left as it is."""
    seconds = {calls[at:]: each for calls, each in profile.items() for at in range(len(calls)) if calls[at] in _ROOTS}
    shares = [(step, list(_calls(step)), max(_size(step), 1)) for step in steps]
    sizes = Counter[Calls]()
    for _, made_by, size in shares:
        for calls in made_by:
            sizes[calls] += size
    for step, made_by, size in shares:
        if not made_by:
            step.seconds = 0.0
        elif made_by[0] in seconds:
            step.seconds = sum(seconds.get(calls, 0.0) * size / sizes[calls] for calls in made_by)


def _calls(step: Step) -> Iterator[Calls]:
    names = step.name.split("+")
    caller = "compile_to_offloads" if step.task is None else "offload_to_executable"
    for name in names:
        if name in _OF_CODE_GENERATION:
            yield (_OF_CODE_GENERATION[name],)
        elif step.iteration or (name in _PLAIN_SIMPLIFY and "simplify" in names):
            if name != "cfg_optimization" or step.iteration == 1:  # it has a dump in the others, and does not run
                yield caller, "full_simplify", name
        else:
            yield caller, name


def _size(step: Step) -> int:
    is_one_task = step.task is not None and step.task + 1 < len(step.parts)
    return len(step.parts[(step.task or 0) + 1]) if is_one_task else sum(map(len, step.parts))
