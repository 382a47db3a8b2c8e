"""Weight every column of a table and add up over the first axis."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def weigh(a_ptr, b_ptr, out_ptr, N: tl.constexpr):
    i = tl.arange(0, N)
    tile = i[:, None] * N + i[None, :]
    a = tl.load(a_ptr + tile)
    b = tl.load(b_ptr + tile)
    tl.store(out_ptr + tile, tl.sum(a[:, :, None] * b[None, :, :], axis=0))


a = (torch.arange(256, device=device) % 5).float().view(16, 16)
b = (torch.arange(256, device=device) % 7).float().view(16, 16)
out = torch.zeros(16, 16, device=device)
weigh[(1,)](a, b, out, N=16)
print("torch", (a[:, :, None] * b[None]).sum(0)[0, :4].tolist())
print(out[0, :4].tolist())
