"""Compile a kernel again with one option changed, and launch it on a recorded launch's inputs.

This confirms a workaround with the real compiler, and runs none of the user's host code a second time.
"""

import os
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdlab.compilers.quadrants.messages import Launched, Replay
from qdlab.compilers.quadrants.worker.device import Region
from qdlab.compilers.quadrants.worker.field_memory import FieldMemory
from qdlab.compilers.quadrants.worker.library import impl
from qdlab.compilers.quadrants.worker.recorder import Arguments, Reach, Recorder


@dataclass
class Replayable:
    native_kernel: Any
    loops: list[tuple[int, int]]
    fields: FieldMemory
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


def replay(request: Replay, kernel: Replayable, recorder: Recorder) -> Launched | None:
    """Frees every compiled kernel, so the program must be done with this runtime."""
    if kernel.fields.has_blocks:  # what the runtime has allocated cannot be put back as it was
        return None
    launch = request.launch
    program = impl.get_runtime().prog
    # A kernel remembers its cache key, whatever the options. With `offline_cache` off, this only empties the cache.
    program.dump_cache_data_to_disk()
    with configured(**{request.option: request.value}) as config:
        compiled = program.compile_kernel(config, program.get_device_caps(), kernel.native_kernel).compiled_kernel_data
    copies = [np.empty(segment.contents.size, np.uint8) for segment in launch.segments if segment.node is None]
    reach = Reach([Region(copy.ctypes.data, copy.size) for copy in copies], kernel.fields)
    context = kernel.native_kernel.make_launch_context()
    for path, value in launch.scalars.items():
        getattr(context, kernel.arguments.setters[path])(path, value)
    addresses = {key: reach.arrays[array.segment].address + array.offset for key, array in launch.arrays.items()}
    for (index, is_gradient), array in launch.arrays.items():
        if not is_gradient:
            gradient = addresses.get((index, True), 0)
            context.set_arg_external_array_with_shape(index, addresses[index, False], array.size, array.shape, gradient)
    for condition, parent in kernel.loops:
        if hasattr(context, "add_graph_do_while_level"):
            context.add_graph_do_while_level(condition, parent)
        else:
            context.graph_do_while_arg_id = condition
    live = [bytes(data) for data in kernel.fields.contents()]
    try:
        for data, segment in zip(reach.contents(), launch.segments, strict=True):
            os.preadv(recorder.memory, [data], segment.contents.offset)
        launched = recorder.launch(lambda: program.launch_kernel(compiled, context), reach)
    finally:
        for data, contents in zip(kernel.fields.contents(), live, strict=True):
            data[:] = contents
    launched.returns = [getattr(context, getter)(path) for path, getter in sorted(kernel.arguments.getters.items())]
    return launched
