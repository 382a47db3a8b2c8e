"""Look up a table by a signed remainder, which in Triton has the sign of the dividend."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def lookup(table_ptr, out_ptr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out_ptr + i, tl.load(table_ptr + 16 + (i - N // 2) % 16))


table = torch.arange(32, dtype=torch.int32, device=device)
out = torch.zeros(512, dtype=torch.int32, device=device)
lookup[(1,)](table, out, N=512)
print("torch", (16 + torch.fmod(torch.arange(512) - 256, 16))[:5].tolist())
print(out[:5].tolist())
