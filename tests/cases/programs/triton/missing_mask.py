"""Add up 100 values with a block of 128 and no mask. The last 28 lanes read past the end."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def total(x_ptr, out_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))  # the mistake
    tl.store(out_ptr, tl.sum(x))


x = torch.ones(100, dtype=torch.int32, device=device)
out = torch.zeros(1, dtype=torch.int32, device=device)
total[(1,)](x, out, BLOCK=128)
print(out.item())
