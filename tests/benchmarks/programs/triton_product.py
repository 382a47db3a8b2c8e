"""A 512-cubed product in fp16. It prints the seconds of its launch."""

import time

import torch
import triton
import triton.language as tl


@triton.jit
def product(a_ptr, b_ptr, c_ptr, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, n, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + rows[:, None] * n + k[None, :])
        b = tl.load(b_ptr + k[:, None] * n + columns[None, :])
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows[:, None] * n + columns[None, :], total.to(tl.float16))


torch.manual_seed(0)
a, b = torch.randn(2, 512, 512).half().unbind()
c = torch.empty_like(a)
product[(0, 0)](a, b, c, 512, TILE=64, DEPTH=32)  # it compiles, and launches nothing
start = time.process_time()
product[(8, 8)](a, b, c, 512, TILE=64, DEPTH=32)
print(time.process_time() - start)
assert torch.allclose(c.float(), a.float() @ b.float(), atol=0.1)
