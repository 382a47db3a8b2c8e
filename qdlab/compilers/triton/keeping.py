"""What a trace keeps of a kernel's launches and options, so that its steps can be run and compiled again."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct

from qdlab.compilers.triton.messages import Recipe
from qdlab.errors import QdlabError
from qdlab.execute import recorded
from qdlab.languages.mlir.triton.launches import LaunchInputs
from qdlab.run.recorded import Recorded, View
from qdlab.trace import Array, Blob, Kernel, Launch, Trace, Value

ROOM: Final = 32 << 20
"""How much of the recorded tensors goes into a trace."""
_MOST_KEPT: Final = 8
_MOST_PRINTED: Final = 20_000
_COUNTS: Final = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_SWITCHES: Final = ("enable_fp_fusion",)
"""A trace may be a stranger's, so it holds no option that names a file or a program's flags."""


class Setup(Struct):
    """`Kernel.setup`."""

    steps: list[int]
    """Those that can be run."""


def shown_options(recipe: Recipe) -> dict[str, str]:
    chosen = {name: recipe.options.get(name) for name in (*_COUNTS, *_SWITCHES)}
    return {name: str(value) for name, value in chosen.items() if value is not None} | {"target": f"sm_{recipe.sm}"}


def recipe_of(trace: Trace, kernel: Kernel) -> Recipe:
    given, passes = kernel.options, [step for step in kernel.steps if step.stage != "frontend"]
    options: dict[str, Any] = {name: int(given[name]) for name in _COUNTS if given.get(name, "").isdecimal()}
    options |= {name: given[name] == "True" for name in _SWITCHES if name in given}
    sm = given.get("target", "").removeprefix("sm_")
    if not sm.isdecimal() or not passes:
        raise QdlabError(f"The trace does not say how `{kernel.label}` was compiled.")
    is_gluon = any(step.name.startswith("gluon-resolve") for step in passes)
    return Recipe(int(sm), options, is_gluon, passes[0].phase, trace.skipped)


def _launch(record: Recorded) -> Launch:
    launched = LaunchInputs(record)
    after = launched.results(record.after) if record.after else {}
    values: dict[str, Value] = {}
    for name, given in launched.named.items():
        before, now = Array.of(given), Array.of(after.get(name, given))
        values[name] = Value(name, before, None if now.blob.data == before.blob.data else now)
    return Launch(
        record.number,
        record.seconds,
        list(values.values()),
        stdout=record.printed[:_MOST_PRINTED],
        setup=recorded.encoded(dataclasses.replace(record, before=[], after=None, printed="")),
        memory=tuple(Array("uint8", (len(each),), Blob(each)) for each in record.before),
    )


def is_recorded(launch: Launch) -> bool:
    """Whether a program made it. Those of a file of IR or of a log are kept as any module's."""
    return '"warps":' in launch.setup


def record_of(launch: Launch, kernel: Kernel) -> Recorded:
    """With no results."""
    record = recorded.decoded(launch.setup, Recorded, kernel)
    record.number, record.before, record.after = launch.number, [each.blob.data for each in launch.memory], None
    try:
        LaunchInputs(record)
    except (IndexError, TypeError, ValueError):
        raise QdlabError(f"The trace is damaged: the arguments of launch {launch.number} do not fit.") from None
    return record


def _size(record: Recorded) -> int:
    views = (each.value for each in (*record.arguments, *record.pointees) if isinstance(each.value, View))
    return sum(map(len, record.before)) + sum(view.of(record.before).nbytes for view in views)


def keep(kernel: Kernel, records: Sequence[Recorded], steps: Sequence[int], room: int) -> int:
    """Put the first launches, the last, and one that went wrong into the trace. Gives the bytes that they take."""
    kernel.setup = recorded.encoded(Setup(list(steps)))
    telling = recorded.telling(kernel)
    wrong = [each for each in records if each.number in telling]
    wanted = {each.number: each for each in [*wrong, records[0], records[-1], *records[: _MOST_KEPT - 1]]}
    used = 0
    for record in wanted.values():
        if used + _size(record) > room:
            break
        used += _size(record)
        kernel.launches.append(_launch(record))
    kernel.launches.sort(key=lambda launch: launch.number)
    return used
