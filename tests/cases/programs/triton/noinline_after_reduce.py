"""Centre a vector, then call a function that is not inlined and publishes another vector's sum."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit(noinline=True)
def publish_total(y_ptr, out_ptr):
    tl.store(out_ptr, tl.sum(tl.load(y_ptr + tl.arange(0, 128))))
    tl.debug_barrier()


@triton.jit
def centre(x_ptr, y_ptr, out_ptr, total_ptr):
    i = tl.arange(0, 128)
    x = tl.load(x_ptr + i)
    tl.store(out_ptr + i, x - tl.sum(x))
    publish_total(y_ptr, total_ptr)


x = torch.ones(128, dtype=torch.int32, device=device)
y = 5 * x
out = torch.zeros_like(x)
total = torch.zeros(1, dtype=torch.int32, device=device)
centre[(1,)](x, y, out, total)
print("by hand", [-127] * 4, 640)
print(out[::32].tolist(), total.item())
