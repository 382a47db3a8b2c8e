"""Clear the first 100 values of a buffer with no mask. The store stays in the storage but leaves the view."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def clear(x_ptr, BLOCK: tl.constexpr):
    tl.store(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0)  # the mistake


buffer = torch.ones(200, dtype=torch.int32, device=device)
clear[(triton.cdiv(100, 64),)](buffer[:100], BLOCK=64)
print(buffer.sum().item())
