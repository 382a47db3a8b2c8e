"""The smallest of 100 positive values. The masked lanes have no `other`, and reach the minimum."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def smallest(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n)  # the mistake
    tl.store(out_ptr, tl.min(x))


x = torch.arange(7, 107, dtype=torch.int32, device=device)
out = torch.zeros(1, dtype=torch.int32, device=device)
smallest[(1,)](x, out, 100, BLOCK=128)
print(out.item())
