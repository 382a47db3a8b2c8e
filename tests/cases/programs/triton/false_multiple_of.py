"""Copy the first n values, promising that n is a multiple of 16. It is 10."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def copy_prefix(x_ptr, n_ptr, out_ptr, BLOCK: tl.constexpr):
    n = tl.multiple_of(tl.load(n_ptr), 16)  # the mistake
    i = tl.arange(0, BLOCK)
    tl.store(out_ptr + i, tl.load(x_ptr + i), mask=i < n)


x = torch.ones(512, dtype=torch.int32, device=device)
out = torch.zeros_like(x)
copy_prefix[(1,)](x, torch.tensor([10], dtype=torch.int32, device=device), out, BLOCK=512)
print(out.sum().item())
