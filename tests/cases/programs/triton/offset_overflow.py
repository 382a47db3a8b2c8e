"""Pick evenly spaced samples. The product in the offset overflows int32 before it is divided."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def resample(x_ptr, out_ptr, length, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = i * length // count  # the mistake
    tl.store(out_ptr + i, tl.load(x_ptr + source, mask=(source >= 0) & (source < length), other=-1))


x = torch.arange(1_100_000, dtype=torch.int32, device=device)
out = torch.zeros(4096, dtype=torch.int32, device=device)
resample[(4,)](x, out, len(x), 4096, BLOCK=1024)
print("python", [i * len(x) // 4096 for i in (1000, 3000, 4000)])
print(out[[1000, 3000, 4000]].tolist())
