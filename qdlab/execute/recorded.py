"""The launches of a module's kernel as its trace keeps them, ready to be run again."""

import math
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from qdlab.errors import QdlabError
from qdlab.execute.protocol import Executor
from qdlab.ir.model import Listing
from qdlab.options import Options
from qdlab.run.cpu import layout
from qdlab.run.values import Inputs, same_view
from qdlab.trace import Kernel, Launch

T = TypeVar("T")
MOST_ASIDE: Final = 256 << 20
_aside: Final = weakref.WeakKeyDictionary[Listing, Launch]()
_AGAIN: Final = "Explore the program again"


class Setup(Struct, omit_defaults=True):
    """`Kernel.setup`. The shapes and the bytes of shared memory are as the user gave them."""

    entry: str
    steps: list[int]
    """Those that can be executed. Every compiler's setup has this key."""
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    shared: int | None = None
    is_made_up: bool = False
    is_doubtful: bool = False


class _Views(Struct, omit_defaults=True):
    """`Launch.setup`: what copying the arguments loses. The keys are their places."""

    aliases: dict[int, int] = {}
    strides: dict[int, tuple[int, ...]] = {}
    """In elements."""


def telling(kernel: Kernel) -> list[int]:
    """The launches that its verdict rests on, which a trace keeps before any other."""
    return [each.launch for each in (kernel.mismatch, kernel.divergence) if each]


class KeptLaunches(NamedTuple):
    """`ModuleExecutor.prepare` takes it in place of arguments."""

    numbers: list[int]
    sets: list[Inputs]
    setup: Setup


class Reopened(NamedTuple):
    """An executor that is ready to run one recorded launch."""

    executor: Executor
    launch: int
    """Its number for that launch."""
    names: Mapping[str, str]
    """Its name for each of the launch's values, where that is another."""


class _Runnable(Struct):
    steps: list[int]


def encoded(setup: object) -> str:
    return msgspec.json.encode(setup).decode()


def decoded(text: str, kind: type[T], kernel: Kernel) -> T:
    if not text:
        raise QdlabError(f"The trace does not say how to run `{kernel.label}`. {_AGAIN}.")
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise QdlabError(f"The trace is damaged: it cannot say how to run `{kernel.label}` ({error}).") from None


def has_arrays(launch: Launch) -> bool:
    return bool(launch.setup) and not any(value.before and value.before.every for value in launch.values)


def whole_launches(kernel: Kernel) -> list[Launch]:
    """Those that can be run again. There is at least one."""
    found = list(filter(has_arrays, kernel.launches))
    aside = [_aside[part] for step in kernel.steps[:1] for part in step.parts[:1] if part in _aside]
    if launches := sorted({each.number: each for each in [*aside, *found]}.values(), key=lambda each: each.number):
        return launches
    why = "they were left out, or were too large to keep"
    raise QdlabError(f"The trace holds no arrays to run `{kernel.label}` on: {why}. {_AGAIN}.")


def keep_aside(kernel: Kernel, launch: Launch) -> None:
    """One that is too large for the trace stays in this process with the steps, until others displace it."""
    _aside[kernel.steps[0].parts[0]] = launch
    while sum(len(array.blob.data) for each in _aside.values() for array in each.memory) > MOST_ASIDE:
        del _aside[next(iter(_aside))]


def views_of(inputs: Inputs) -> str:
    views = _Views()
    for at, each in enumerate(inputs):
        if each.ndim and (first := next(n for n, other in enumerate(inputs) if same_view(each, other))) < at:
            views.aliases[at] = first
        elif not each.flags.c_contiguous:
            views.strides[at] = tuple(stride // each.itemsize for stride in each.strides)
    return encoded(views)


def _strided(values: NDArray[Any], strides: tuple[int, ...]) -> NDArray[Any]:
    reaches = [(size - 1) * stride * values.itemsize for size, stride in zip(values.shape, strides, strict=True)]
    size = sum(map(abs, reaches)) + values.itemsize
    if size > layout.MEMORY_LIMIT or not math.prod(values.shape):
        return values
    start = -sum(min(reach, 0) for reach in reaches)
    in_bytes = [stride * values.itemsize for stride in strides]
    view = np.ndarray(values.shape, values.dtype, np.zeros(size, np.uint8).data, start, in_bytes)
    view[...] = values
    return view


def inputs_of(launch: Launch, kernel: Kernel) -> Inputs:
    views = decoded(launch.setup, _Views, kernel)
    inputs: Inputs = [value.before.numpy() for value in launch.values if value.before]
    try:
        for at, strides in views.strides.items():
            inputs[at] = _strided(inputs[at], strides)
        for at, first in views.aliases.items():
            inputs[at] = inputs[first]
    except (IndexError, ValueError):
        raise QdlabError(f"The trace is damaged: the arguments of launch {launch.number} do not fit.") from None
    return inputs


def setup_of(kernel: Kernel) -> Setup:
    return decoded(kernel.setup, Setup, kernel)


def runnable_steps(kernel: Kernel) -> list[int]:
    return [number for number in decoded(kernel.setup, _Runnable, kernel).steps if 0 <= number < len(kernel.steps)]


def of(kernel: Kernel) -> KeptLaunches:
    setup, launches = setup_of(kernel), whole_launches(kernel)
    return KeptLaunches([each.number for each in launches], [inputs_of(each, kernel) for each in launches], setup)


def options_for(kernel: Kernel, options: Options) -> Options:
    """Under which a driver runs the same function on the same launches."""
    recorded = of(kernel)
    setup = recorded.setup
    own = {**options.own, "shared": setup.shared}
    return replace(options, own=own, entry=setup.entry, args=recorded, grid=setup.grid, block=setup.block, out=None)
