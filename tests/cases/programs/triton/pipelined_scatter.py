"""Write each step's number to a slot read from a table, in a loop with two stages."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def scatter(slot_ptr, out_ptr, steps, enabled):
    one = tl.arange(0, 1)
    for step in tl.range(steps, num_stages=2):
        slot = tl.load(slot_ptr + step + one)
        if enabled > 0:
            tl.store(out_ptr + slot, 10 + step)


slots = torch.tensor([3, 0, 4, 1, 5, 2], dtype=torch.int32, device=device)
out = torch.zeros(6, dtype=torch.int32, device=device)
scatter[(1,)](slots, out, 6, 2)
print("torch", (10 + slots.argsort()).tolist())
print(out.tolist())
