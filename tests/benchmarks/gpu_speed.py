"""Saxpy from `%%qdmlir` against CuPy's own kernels, on a GPU: `python tests/gpu/run.py --benchmark`.

It uses the recorded PTX and plan, so it needs only NumPy, llvmlite and CuPy.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

from qdlab.run.cuda import device
from qdlab.run.cuda.calling import DeviceCallable
from qdlab.run.cuda.cupy_device import CupyDevice

sys.path.insert(0, str(Path(__file__).parents[1]))
from gpu import recordings

ELEMENTS = 1 << 26
ROUNDS = 9
RAW = """extern "C" __global__ void saxpy(float a, const float* x, float* y, long long n) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""


def medians(measure, *contenders):
    """They take turns, so that a drifting clock favours neither. The first round is the warm-up."""
    rounds = [[measure(each) for each in contenders] for _ in range(1 + ROUNDS)][1:]
    return map(statistics.median, zip(*rounds, strict=True))


def main():
    if device.here() is None:
        sys.exit("The benchmark needs an NVIDIA GPU.")
    import cupy

    recording = recordings.read("saxpy")
    card = CupyDevice(recording.ptx)
    saxpy = DeviceCallable("saxpy", recording.plan, recording.ptx, card)
    elementwise = cupy.ElementwiseKernel("float32 a, float32 x", "float32 y", "y += a * x", "saxpy")
    raw, a = cupy.RawKernel(RAW, "saxpy"), np.float32(2)
    x, y = cupy.ones(ELEMENTS, "float32"), cupy.zeros(ELEMENTS, "float32")
    saxpy(a, x, y)
    assert bool((y == 2).all())

    def bandwidth(call):
        return 20 * 12 * ELEMENTS / card.timed(lambda: [call(a, x, y) for _ in range(20)]) / 1e9

    def microseconds(call):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(500):  # few enough for the driver's queue, so that no launch waits for the GPU
            call()
        return (time.perf_counter() - start) / 500 * 1e6

    ours, theirs = medians(bandwidth, saxpy, elementwise)
    print(device.here().name)
    print(f"Bandwidth: {ours:.0f} GB/s against {theirs:.0f}, a ratio of {ours / theirs:.2f}")
    u, v, n = x[:128], y[:128], np.int64(128)
    ours, theirs = medians(microseconds, lambda: saxpy(a, u, v), lambda: raw((1,), (128,), (a, u, v, n)))
    print(f"A call: {ours:.2f} µs against {theirs:.2f}, a ratio of {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
