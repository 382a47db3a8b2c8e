"""Smaller copies of a trace, for sharing."""

from msgspec.structs import replace

from qdlab.trace import Kernel, Launch, Trace


def without_arrays(trace: Trace) -> Trace:
    """The trace with no recorded argument, field or return value. A mismatch keeps the one element that it names."""
    return replace(trace, kernels=[_without_arrays(kernel) for kernel in trace.kernels])


def _without_arrays(kernel: Kernel) -> Kernel:
    mismatch = kernel.mismatch and replace(kernel.mismatch, expected_array=None, actual_array=None)
    return replace(
        kernel, launches=[Launch(each.number, each.seconds, []) for each in kernel.launches], mismatch=mismatch
    )
