"""Layer norm over rows whose length is not a power of two."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def layer_norm(x_ptr, gain_ptr, bias_ptr, out_ptr, cols, eps, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    inside = c < cols
    at = tl.program_id(0) * cols + c
    x = tl.load(x_ptr + at, mask=inside, other=0.0)
    centred = tl.where(inside, x - tl.sum(x) / cols, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / cols + eps)
    tl.store(
        out_ptr + at, normal * tl.load(gain_ptr + c, mask=inside) + tl.load(bias_ptr + c, mask=inside), mask=inside
    )


x = torch.sin(torch.arange(6 * 200, device=device).float()).view(6, 200)
gain = torch.linspace(0.5, 1.5, 200, device=device)
bias = torch.linspace(-1, 1, 200, device=device)
out = torch.empty_like(x)
layer_norm[(6,)](x, gain, bias, out, 200, 1e-5, BLOCK=256)
want = torch.nn.functional.layer_norm(x, (200,), gain, bias)
print(torch.allclose(out, want, atol=1e-4), f"{out[5, 199].item():.3f}")
