"""One kernel for each group of operations. Each launch asserts NumPy's results."""

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

rng = np.random.default_rng(0)


def launch(kernel, grid, inputs, expected, *more, tolerance=0.0, num_warps=1):
    out = np.zeros_like(expected)
    kernel[grid](*inputs, out, *more, num_warps=num_warps)
    assert np.allclose(out.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance), kernel


@triton.jit
def shapes(x, picks, out):
    i = tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :]
    tile = tl.load(x + i)
    even, odd = tl.split(tl.reshape(tl.trans(tile), (4, 4, 2)))
    swapped = tl.reshape(tl.join(odd, even), (4, 8))
    tl.store(out + i, swapped + 100 * tl.gather(tile, tl.load(picks + i), 1))
    tl.store(out + 32 + tl.arange(0, 8), tl.histogram(tl.reshape(tl.load(picks + i), (32,)), 8))


x, picks = np.arange(32, dtype=np.int32).reshape(4, 8), rng.integers(0, 8, (4, 8), np.int32)
moved = x.T.reshape(4, 4, 2)[..., ::-1].reshape(4, 8) + 100 * np.take_along_axis(x, picks, 1)
launch(shapes, (1,), (x, picks), np.r_[moved.ravel(), np.bincount(picks.ravel(), minlength=8)].astype(np.int32))


@triton.jit
def affine(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def reductions(x, out):
    i = tl.arange(0, 8)
    tile = tl.load(x + i[:, None] * 8 + i[None, :])
    tl.store(out + i, tl.sum(tile, 0) + 1000 * tl.argmax(tile, 1))
    _, steps = tl.associative_scan((tl.load(x + i), tl.load(x + 8 + i)), 0, affine, reverse=True)
    tl.store(out + 8 + i, steps)


x, steps = rng.integers(0, 4, (8, 8), np.int32), [0]
for a, b in zip(x[0, ::-1], x[1, ::-1], strict=True):
    steps.append(steps[-1] * a + b)
launch(reductions, (1,), (x,), np.r_[x.sum(0) + 1000 * x.argmax(1), steps[:0:-1]].astype(np.int32))


@triton.jit
def carried(x, out, turns):
    i = tl.arange(0, 4)
    a, b = tl.load(x + i), tl.zeros([4], tl.int32)
    for _ in range(turns):
        a, b = a + b, a
    while tl.max(b) > 3:
        b = b // 2
    tl.store(out + tl.program_id(1) * 4 + i, a * tl.num_programs(1) + b + tl.program_id(1))


x = np.arange(4, dtype=np.int32)
launch(carried, (1, 2), (x,), np.stack([16 * x + 5 * x // 4 + at for at in range(2)]), 5)


@triton.jit
def atomics(x, out):
    i = tl.arange(0, 8)
    tl.atomic_add(out + i % 2, tl.load(x + i), mask=i < 7)
    tl.atomic_max(out + 2 + i * 0, tl.load(x + i))
    while tl.atomic_cas(out + 3, 0, 1, "relaxed") == 1:
        pass
    tl.store(out + 4, tl.load(out + 4) + 5)
    tl.debug_barrier()
    tl.atomic_xchg(out + 3, 0)


launch(atomics, (3,), (np.arange(8, dtype=np.int32),), np.array([36, 27, 7, 0, 15], np.int32))


@triton.jit
def narrow_floats(x, out):
    i = tl.arange(0, 16)
    value = tl.load(x + i)
    byte = value.to(tl.float8e5, fp_downcast_rounding="rtz").to(tl.float32)
    tl.store(out + i, byte + value.to(tl.bfloat16).to(tl.float32) + tl.clamp(value, -1, 1))


x = rng.normal(0, 4, 16).astype(np.float32)
byte = (x.view(np.uint32) & 0xFFE00000).view(np.float32)
launch(narrow_floats, (1,), (x,), byte + x.astype(ml_dtypes.bfloat16).astype(np.float32) + x.clip(-1, 1))


@triton.jit
def supplied(x, out):
    i = tl.arange(0, 8)
    value = tl.load(x + i)
    flipped = tl.inline_asm_elementwise("not.b32 $0, $1;", "=r,r", [value], tl.int8, is_pure=True, pack=4)
    tl.store(out + i, flipped + libdevice.popc(value.to(tl.int32)) + libdevice.hadd(value.to(tl.int32), 4))


x = np.arange(8, dtype=np.int8)
launch(supplied, (1,), (x,), (~x + np.bitwise_count(x) + (x + 4) // 2).astype(np.int32))


@triton.jit
def pipelined(a, b, out, depth):
    i = tl.arange(0, 16)
    total = tl.zeros([16, 16], tl.float32)
    for k in range(0, depth, 16):
        k = tl.multiple_of(k, 16)
        total += tl.dot(
            tl.load(a + i[:, None] * depth + k + i[None, :]), tl.load(b + (k + i[:, None]) * 16 + i[None, :])
        )
    tl.store(out + i[:, None] * 16 + i[None, :], total)


a, b = rng.normal(size=(16, 64)).astype(np.float32), rng.normal(size=(64, 16)).astype(np.float32)
launch(pipelined, (1,), (a, b), a @ b, 64, tolerance=0.05, num_warps=4)


@triton.jit
def described(source, out, block: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [3, 4], [4, 1], block)
    row = tl.program_id(0) * 2
    target.store([row, 0], source.load([row + 1, 0]) + 1)


@triton.jit
def windows(x, out):
    source = tl.make_tensor_descriptor(x, [3, 4], [4, 1], [2, 8])
    described(source, out, (2, 8))  # its name in the IR needs quotes


x = np.arange(12, dtype=np.float32).reshape(3, 4)
launch(windows, (2,), (x,), np.r_[x[1:], np.zeros((1, 4), np.float32)] + 1)


@triton.jit
def welford(mean1, spread1, count1, mean2, spread2, count2):
    gap, count = mean2 - mean1, count1 + count2
    return mean1 + gap * count2 / count, spread1 + spread2 + gap * gap * count1 * count2 / count, count


@triton.jit
def replicas_round_apart(x, out):
    row = tl.arange(0, 8)
    tile = tl.load(x + row[:, None] * 64 + tl.arange(0, 64)[None, :])
    mean, spread, _ = tl.reduce((tile, tile * 0, tile * 0 + 1), 1, welford)
    tl.store(out + row, mean + spread)


x = rng.normal(size=(8, 64)).astype(np.float32)
launch(replicas_round_apart, (1,), (x,), x.mean(1) + 64 * x.var(1), tolerance=1e-4, num_warps=4)
print("done")
