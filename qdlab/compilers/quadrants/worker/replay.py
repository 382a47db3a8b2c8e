"""Compile a kernel again with one option changed, and launch it on a recorded launch's inputs.

This confirms a workaround with the real compiler, and runs none of the user's host code a second time.
"""

import ctypes
import os
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdlab.compilers.quadrants.messages import Launched, Replay
from qdlab.compilers.quadrants.worker.library import impl
from qdlab.compilers.quadrants.worker.recorder import Arguments, Recorder, Region


@dataclass
class Replayable:
    native_kernel: Any
    loops: list[tuple[int, int]]
    fields: list[Region]
    arguments: Arguments


@contextmanager
def configured(**options: object) -> Generator[Any]:
    config = impl.get_runtime().prog.config()
    before = {name: getattr(config, name) for name in options}
    for name, value in options.items():
        setattr(config, name, value)
    try:
        yield config
    finally:
        for name, value in before.items():
            setattr(config, name, value)


_salts = iter(range(1, 1 << 30))


def compile_afresh(native_kernel: Any) -> Any:
    """Not every option is part of the cache's key. `random_seed` is, and no pass reads it."""
    program = impl.get_runtime().prog
    with configured(random_seed=program.config().random_seed ^ next(_salts)) as config:
        return program.compile_kernel(config, program.get_device_caps(), native_kernel)


def replay(request: Replay, kernel: Replayable, recorder: Recorder) -> Launched:
    launch = request.launch
    with configured(**{request.option: request.value}):
        compiled = compile_afresh(kernel.native_kernel).compiled_kernel_data
    copies = [np.empty(segment.contents.size, np.uint8) for segment in launch.segments if segment.tree is None]
    regions: list[Region] = [(None, 0, copy.ctypes.data, copy.size) for copy in copies]
    regions += kernel.fields
    context = kernel.native_kernel.make_launch_context()
    for path, value in launch.scalars.items():
        getattr(context, kernel.arguments.setters[path])(path, value)
    addresses = {key: regions[array.segment][2] + array.offset for key, array in launch.arrays.items()}
    for (index, is_gradient), array in launch.arrays.items():
        if not is_gradient:
            gradient = addresses.get((index, True), 0)
            context.set_arg_external_array_with_shape(index, addresses[index, False], array.size, array.shape, gradient)
    for condition, parent in kernel.loops:
        if hasattr(context, "add_graph_do_while_level"):
            context.add_graph_do_while_level(condition, parent)
        else:
            context.graph_do_while_arg_id = condition
    live = [ctypes.string_at(address, size) for _, _, address, size in kernel.fields]
    try:
        for (_, _, address, size), segment in zip(regions, launch.segments, strict=True):
            os.preadv(recorder.memory, [(ctypes.c_char * size).from_address(address)], segment.contents.offset)
        launched = recorder.launch(lambda: impl.get_runtime().prog.launch_kernel(compiled, context), regions)
    finally:
        for (_, _, address, size), contents in zip(kernel.fields, live, strict=True):
            ctypes.memmove(address, contents, size)
    launched.returns = [getattr(context, getter)(path) for path, getter in sorted(kernel.arguments.getters.items())]
    return launched
