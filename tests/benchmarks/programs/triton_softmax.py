"""A softmax of 4,096 rows. It prints the seconds of its launch."""

import time

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, y_ptr, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * columns + column, column < columns
    x = tl.load(x_ptr + at, mask=inside, other=float("-inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(y_ptr + at, weights / tl.sum(weights), mask=inside)


torch.manual_seed(0)
x = torch.randn(4096, 781)
y = torch.empty_like(x)
softmax[(0,)](x, y, 781, BLOCK=1024)  # it compiles, and launches nothing
start = time.process_time()
softmax[(4096,)](x, y, 781, BLOCK=1024)
print(time.process_time() - start)
assert torch.allclose(y, x.softmax(1), atol=1e-6)
