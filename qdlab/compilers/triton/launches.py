"""Which of a kernel's recorded launches the verdict looks at."""

import time
from typing import Final

from qdlab.compilers.triton.messages import Count
from qdlab.errors import OutOfTime
from qdlab.execute.protocol import Checks, Executor
from qdlab.options import Options
from qdlab.trace import Kernel, Omission

_ALLOWANCE: Final = 60.0
"""Seconds for the later launches of all the kernels, unless all are asked for."""


def sift(kernel: Kernel, executor: Executor, checks: Checks, count: Count, options: Options) -> list[Omission]:
    """Leave the verdict only the launches that show something. Gives what was not checked."""
    info = executor.info
    if not info.launches:
        return []
    (first, *later), traits = info.launches, set[str]()
    chosen, reason = [first], count.obstacle
    unchecked = max(count.launches - count.repeats - len(info.launches), int(reason is not None))
    end = time.monotonic() + (options.timeout if options.launches == "all" else _ALLOWANCE / info.kernels)
    for at, launch in enumerate(later):
        try:
            if time.monotonic() > end:
                raise OutOfTime
            found = checks.triage(kernel, executor, launch)
        except OutOfTime:
            unchecked, reason = unchecked + len(later) - at, "that would take long; `--launches all` checks them"
            break
        if found.is_suspect:
            chosen += later[at:]
            break
        if not found.traits <= traits:
            chosen.append(launch)
        traits |= found.traits
    info.launches, info.passed = chosen, max(count.launches - unchecked - len(chosen), 0)
    said = f"Of its {count.launches:,} launches, {unchecked:,} were not checked, because {reason}."
    return [Omission("launches", said)] if unchecked else []
