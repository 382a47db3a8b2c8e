"""Launch a kernel again on a recorded launch's inputs: with one option changed, or to time it.

This confirms a workaround with the real compiler, and runs none of the user's host code a second time.
"""

import statistics
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from qdlab.compilers.quadrants.messages import Launched, Launching, Replay
from qdlab.compilers.quadrants.worker import device
from qdlab.compilers.quadrants.worker.field_memory import FieldMemory
from qdlab.compilers.quadrants.worker.library import configured, given, impl
from qdlab.compilers.quadrants.worker.recorder import Arguments, Reach, Recorder

_TIMED_LAUNCHES: Final = 5
_LONGEST_TIMING: Final = 0.5


@dataclass
class Replayable:
    native_kernel: Any
    loops: list[tuple[int, int]]
    fields: FieldMemory
    arguments: Arguments
    compiled: Any = None


def replay(request: Replay, kernel: Replayable, recorder: Recorder) -> Launched | None:
    """Frees every compiled kernel, so a program that goes on needs `Caches.forget_code`."""
    if kernel.fields.has_blocks:  # what the runtime has allocated cannot be put back as it was
        return None
    program = impl.get_runtime().prog
    # A kernel remembers its cache key, whatever the options. This empties the cache in memory.
    program.dump_cache_data_to_disk()
    # The option holds through the launch: on CUDA, that is when the PTX is made, and `fast_math` is read again.
    with configured(**given(request.option), offline_cache=False, print_ir=False) as config:
        compiled = program.compile_kernel(config, program.get_device_caps(), kernel.native_kernel).compiled_kernel_data
        with _as_before(request.launch, kernel, recorder) as (context, reach):
            launched = recorder.launch(lambda: program.launch_kernel(compiled, context), reach, recorder.store.put)
    launched.returns = [getattr(context, getter)(path) for path, getter in sorted(kernel.arguments.getters.items())]
    return launched


def time_on_gpu(launch: Launching, kernel: Replayable, recorder: Recorder) -> float | None:
    """The median of a few launches on the same inputs, after one that warms up. Call it before any `replay`."""
    if kernel.fields.has_blocks:
        return None
    program = impl.get_runtime().prog
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) <= _TIMED_LAUNCHES and sum(seconds) < _LONGEST_TIMING):
        with _as_before(launch, kernel, recorder) as (context, _):
            seconds.append(device.seconds_of(partial(program.launch_kernel, kernel.compiled, context)))
    return statistics.median(seconds[1:])


@contextmanager
def _as_before(launch: Launching, kernel: Replayable, recorder: Recorder) -> Generator[tuple[Any, Reach]]:
    """A context for the launch, over copies of its arrays. The fields have their recorded contents meanwhile."""
    with ExitStack() as stack:
        sizes = [segment.contents.size for segment in launch.segments if segment.node is None]
        copies = [stack.enter_context(device.allocated(size)) for size in sizes]
        context = kernel.native_kernel.make_launch_context()
        for path, value in launch.scalars.items():
            getattr(context, kernel.arguments.setters[path])(path, value)
        addresses = {key: copies[array.segment].address + array.offset for key, array in launch.arrays.items()}
        for (index, is_gradient), array in launch.arrays.items():
            if (index,) in launch.scalars:  # a sparse matrix builder, which is passed as its address
                getattr(context, kernel.arguments.setters[index,])((index,), addresses[index, False])
            elif not is_gradient:
                place = addresses[index, False], array.size, array.shape, addresses.get((index, True), 0)
                context.set_arg_external_array_with_shape(index, *place)
        for condition, parent in kernel.loops:
            if hasattr(context, "add_graph_do_while_level"):
                context.add_graph_do_while_level(condition, parent)
            else:
                context.graph_do_while_arg_id = condition
        for region in kernel.fields.regions:
            stack.callback(device.put, region.address, bytes(device.bytes_at(*region)))
        for region, segment in zip([*copies, *kernel.fields.regions], launch.segments, strict=True):
            device.put(region.address, recorder.store[segment.contents])
        yield context, Reach(copies, kernel.fields)
