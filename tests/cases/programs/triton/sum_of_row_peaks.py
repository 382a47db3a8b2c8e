"""Add up the largest value of each chunk of a row."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def peaks(x_ptr, out_ptr, chunks, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.arange(0, ROWS)
    tile = row[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    total = tl.zeros([ROWS], tl.float32)
    for c in range(chunks):
        total += tl.max(tl.load(x_ptr + c * ROWS * WIDTH + tile), axis=1)
    tl.store(out_ptr + row, total)


x = (torch.arange(3 * 8 * 128, device=device) * 37 % 1009).float().view(3, 8, 128)
out = torch.zeros(8, device=device)
peaks[(1,)](x, out, 3, ROWS=8, WIDTH=128)
print("torch", x.amax(2).sum(0)[:3].tolist())
print(out[:3].tolist())
