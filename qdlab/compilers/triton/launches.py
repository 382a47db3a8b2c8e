"""Which of a kernel's recorded launches the verdict looks at, and which go into the trace."""

import time
from collections.abc import Sequence
from typing import Any, Final

import ml_dtypes
import numpy as np

from qdlab.compilers.triton.messages import Count
from qdlab.errors import OutOfTime
from qdlab.execute.protocol import Checks, Executor
from qdlab.options import Options
from qdlab.run.recorded import Recorded, View
from qdlab.trace import Array, Kernel, Launch, Omission, Value

_ALLOWANCE: Final = 60.0
"""Seconds for the later launches of all the kernels, unless all are asked for."""
_MOST_KEPT: Final = 8
_MOST_PRINTED: Final = 20_000
_NUMBERS: Final[dict[str, Any]] = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp64": np.float64,
    "i1": np.bool_,
    "u1": np.bool_,
}


def sift(kernel: Kernel, executor: Executor, checks: Checks, count: Count, options: Options) -> list[Omission]:
    """Leave the verdict only the launches that show something. Gives what was not checked."""
    info = executor.info
    if not info.launches:
        return []
    (first, *later), traits = info.launches, set[str]()
    chosen, unchecked, reason = [first], count.launches - count.repeats - len(info.launches), count.obstacle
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
    info.launches, info.passed = chosen, count.launches - unchecked - len(chosen)
    said = f"Of its {count.launches:,} launches, {unchecked:,} were not checked, because {reason}."
    return [Omission("launches", said)] if unchecked else []


def _shown(values: Any) -> Array:
    """A trace holds only NumPy's own types."""
    return Array.of(values.astype(np.float32) if hasattr(ml_dtypes, values.dtype.name) else values)


def _values(record: Recorded) -> list[Value]:
    values: dict[str, Value] = {}
    for name, spelled, value in record.arguments:
        if isinstance(value, View):
            before = _shown(value.of(record.before))
            after = _shown(value.of(record.after)) if record.after else before
            values[name] = Value(name, before, None if after.blob.data == before.blob.data else after)
        else:
            dtype = _NUMBERS.get(spelled) or f"{'i' if spelled.startswith('i') else 'u'}{len(value)}"
            values[name] = Value(name, _shown(np.frombuffer(value, dtype).reshape(())), None)
    return list(values.values())


def _size(record: Recorded) -> int:
    return 2 * sum(each.value.of(record.before).nbytes for each in record.arguments if isinstance(each.value, View))


def keep(kernel: Kernel, records: Sequence[Recorded], room: int) -> int:
    """Put the first launches, the last, and one that went wrong into the trace. Gives the bytes that they take."""
    wrong = [each for each in records if kernel.mismatch and each.number == kernel.mismatch.launch]
    wanted = {each.number: each for each in [*wrong, records[0], records[-1], *records[: _MOST_KEPT - 1]]}
    used = 0
    for record in wanted.values():
        if used + _size(record) > room:
            break
        used += _size(record)
        kernel.launches.append(Launch(record.number, record.seconds, _values(record), record.printed[:_MOST_PRINTED]))
    kernel.launches.sort(key=lambda launch: launch.number)
    return used
