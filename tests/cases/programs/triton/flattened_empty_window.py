"""Add up a window of columns in every row. The window is empty: it ends before it starts."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def window(x_ptr, out_ptr, rows, first, last, WIDTH: tl.constexpr):
    total = 0
    for r in tl.range(rows, flatten=True):
        for c in range(first, last):
            total += tl.load(x_ptr + r * WIDTH + c)
    tl.store(out_ptr, total)


x = torch.arange(24, dtype=torch.int32, device=device).view(3, 8)
out = torch.zeros(1, dtype=torch.int32, device=device)
window[(1,)](x, out, 3, 6, 2, WIDTH=8)
print("torch", x[:, 6:2].sum().item())
print(out.item())
