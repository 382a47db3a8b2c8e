"""Short Triton programs on NumPy arrays, which need no torch."""

import textwrap

import qdlab

ADD = """
@triton.jit
def add(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n)
    tl.store(out_ptr + i, x + 7, mask=i < n)
x, out = np.arange(100, dtype=np.int32), np.zeros(100, np.int32)
"""
LAUNCHED = ADD + "add[(2,)](x, out, 100, BLOCK=64)\nprint(out[99])\n"
PEAKS = """
@triton.jit
def peaks(x_ptr, out_ptr, chunks, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.arange(0, ROWS)
    tile = row[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    total = tl.zeros([ROWS], tl.float32)
    for c in range(chunks):
        total += tl.max(tl.load(x_ptr + c * ROWS * WIDTH + tile), axis=1)
    tl.store(out_ptr + row, total)
x, out = np.ones((3, 8, 128), np.float32), np.zeros(8, np.float32)
peaks[(1,)](x, out, 3, ROWS=8, WIDTH=128)
print(out[0])
"""
"""Triton 3.9.0 miscompiles it."""
GUILTY = "tritongpu-optimize-thread-locality"


def program(body):
    """The body's first line is line 4."""
    return "import numpy as np\nimport triton\nimport triton.language as tl\n" + textwrap.dedent(body).lstrip("\n")


def explore(body, **options):
    return qdlab.explore(program(body), **{"arch": "cpu", "triton": "3.9.0"} | options)
