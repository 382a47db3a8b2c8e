"""One kernel for each mistake, and for what only looks like one."""

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice


def ints(count):
    return np.arange(count, dtype=np.int32)


@triton.jit
def two_programs(out):
    i = tl.arange(0, 4)
    tl.store(out + tl.program_id(1) * 6 + i[:, None] * 2 + tl.arange(0, 2)[None, :], tl.program_id(1) + 20)


@triton.jit
def two_lanes(out):
    i = tl.arange(0, 4)
    tl.store(out + i // 2, i + 20)


@triton.jit
def false_runs(x, places, out):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.load(x + tl.max_contiguous(tl.load(places + i), 4)))


@triton.jit
def loose_runs(x, out, size):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.load(x + tl.max_contiguous(tl.multiple_of(i % size, 64), 64)))


@triton.jit
def false_assumption(out, size):
    tl.assume(size > 100)
    tl.store(out, size)


@triton.jit
def hash_wraps(table, out):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.load(table + (i * 1103515245 + 12345 & 7)))


@triton.jit
def masked_lanes_divide(x, out, size):
    i = tl.arange(0, 8)
    tl.store(out + i, 840 // tl.load(x + i, mask=i < size), mask=i < size)


@triton.jit
def divides_by_zero(x, out):
    i = tl.arange(0, 8)
    tl.store(out + i, 840 // tl.load(x + i))


@triton.jit
def between_columns(out):
    tl.store(out + tl.arange(0, 4), 20)


@triton.jit
def no_barrier(x, out):
    i = tl.arange(0, 128)
    tl.store(x + i, i + 1000)
    tl.store(out + i, tl.load(x + 127 - i))


@triton.jit
def appends(count, out):
    i = tl.arange(0, 256)
    tl.store(out + tl.atomic_add(count + i * 0, 1), i)


@triton.jit
def special_functions(x, out):
    i = tl.arange(0, 16)
    value = tl.load(x + i)
    tl.store(out + i, libdevice.erfinv(value) + libdevice.sinpi(value) + libdevice.cyl_bessel_i1(value))


@triton.jit
def overflows_on_the_way(a, b, out):
    i = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros([16, 16], tl.float32)
    tl.store(out + i, tl.dot(tl.load(a + i), tl.load(b + i), total, input_precision="ieee"))


@triton.jit
def reversed_bounds(x):
    i = tl.arange(0, 4)
    tl.store(x + i, tl.clamp(tl.load(x + i), 1.0, -1.0))


two_programs[(1, 2)](ints(16))
two_lanes[(1,)](ints(2))
false_runs[(1,)](ints(16), ints(8) * 2, ints(8))
loose_runs[(1,)](ints(48), ints(64), 48)
false_assumption[(1,)](ints(1), 5)
hash_wraps[(1,)](ints(8), ints(8))
masked_lanes_divide[(1,)](ints(5) + 1, ints(5), 5)
divides_by_zero[(1,)](ints(8) - 3, ints(8))
between_columns[(1,)](ints(8)[::2])
no_barrier[(1,)](ints(128), ints(128))
appends[(1,)](ints(1), ints(256))
special_functions[(1,)](np.linspace(-1, 1, 16, dtype=np.float32), np.zeros(16, np.float32))
huge = np.random.default_rng(0).normal(0, 1.5e19, (2, 256)).astype(np.float32)
overflows_on_the_way[(1,)](*huge, np.zeros(256, np.float32))
reversed_bounds[(1,)](np.zeros(4, np.float32))
