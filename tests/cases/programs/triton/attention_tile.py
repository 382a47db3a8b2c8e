"""One block of queries against all keys in fp16, with a running softmax."""

import torch
import triton
import triton.language as tl

device = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, keys, scale, BLOCK: tl.constexpr, D: tl.constexpr):
    tile = tl.arange(0, BLOCK)[:, None] * D + tl.arange(0, D)[None, :]
    mine = tl.program_id(0) * BLOCK * D + tile
    q = tl.load(q_ptr + mine)
    peak = tl.full([BLOCK], float("-inf"), tl.float32)
    weight = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, keys, BLOCK):
        score = tl.dot(q, tl.trans(tl.load(k_ptr + start * D + tile))) * scale
        new_peak = tl.maximum(peak, tl.max(score, axis=1))
        p = tl.exp(score - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        weight = weight * shrink + tl.sum(p, axis=1)
        acc = tl.dot(p.to(tl.float16), tl.load(v_ptr + start * D + tile), acc * shrink[:, None])
        peak = new_peak
    tl.store(out_ptr + mine, (acc / weight[:, None]).to(tl.float16))


def wave(rows, speed):
    return torch.sin(torch.arange(rows * 32, device=device) * speed).view(rows, 32).half()


q, k, v = wave(64, 0.37), wave(128, 0.38), wave(128, 0.39)
out = torch.empty_like(q)
attend[(2,)](q, k, v, out, 128, 32**-0.5, BLOCK=32, D=32)
want = torch.softmax(q.float() @ k.float().T * 32**-0.5, 1) @ v.float()
print("torch", want.abs().max().item())
print(torch.allclose(out.float(), want, atol=2e-3))
