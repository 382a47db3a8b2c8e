"""Barriers, warps, atomics, copies and tensor cores."""

import re

import ml_dtypes
import numpy as np
import pytest
from ptx_kernels import FIRST_LINE, both_ways, checked, kernel

MIRROR = "xor.b32 %r1, %own, 252; ld.shared.b32 %r0, [%r1];"
FETCH = "cp.async.ca.shared.global [%own], [%data], 4; cp.async.commit_group;"
RESULTS = {
    "barrier": (f"st.shared.b32 [%own], %i; bar.sync 0; {MIRROR}", lambda i: 63 - i),
    "counting barrier": ("setp.lt.u32 %p0, %i, 40; bar.red.popc.u32 %r0, 0, !%p0;", lambda _: 24),
    "barrier at two places": (
        "setp.lt.u32 %p0, %i, 32; st.shared.b32 [%own], %i; @%p0 barrier.sync 1; @!%p0 barrier.sync 1;" + MIRROR,
        lambda i: 63 - i,
    ),
    "a barrier for each warp": (
        "shr.u32 %r2, %i, 5; st.shared.b32 [%own], %i; bar.sync %r2, 32;"
        "xor.b32 %r1, %own, 4; ld.shared.b32 %r0, [%r1];",
        lambda i: i ^ 1,
    ),
    "producer and consumer": (
        "setp.lt.u32 %p0, %i, 32; @!%p0 st.shared.b32 [%own], %i; @!%p0 bar.arrive 3, 64; @%p0 bar.sync 3, 64;"
        "@%p0 ld.shared.b32 %r0, [%own+128];",
        lambda i: i + 32 if i < 32 else 0,
    ),
    "a spin on a later thread": (
        """setp.eq.u32 %p0, %i, 0; setp.eq.u32 %p1, %i, 63; @%p0 st.shared.b32 [tile], 0; bar.sync 0;
        @%p1 st.release.cta.shared.b32 [tile], 9;
        again: ld.acquire.cta.shared.b32 %r0, [tile]; setp.eq.u32 %p2, %r0, 0; @%p2 bra again;""",
        lambda _: 9,
    ),
    "a warp in step on volatile memory": (
        "st.volatile.shared.b32 [%own], %i; xor.b32 %r1, %own, 4; ld.volatile.shared.b32 %r0, [%r1];",
        lambda i: i ^ 1,
    ),
    "shuffle": (
        "shfl.sync.up.b32 %r1|%p0, %i, 2, 0, -1; selp.b32 %r0, %r1, -1, %p0;",
        lambda i: i - 2 if i % 32 > 1 else -1,
    ),
    "ballot": ("setp.lt.u32 %p0, %i, 35; vote.sync.ballot.b32 %r0, %p0, -1;", lambda i: -1 if i < 32 else 7),
    "match": ("shr.u32 %r1, %i, 2; match.any.sync.b32 %r0, %r1, -1; popc.b32 %r0, %r0;", lambda _: 4),
    "match all": ("min.u32 %r1, %i, 32; match.all.sync.b32 %r0|%p0, %r1, -1;", lambda i: -(i >= 32)),
    "redux": ("redux.sync.add.s32 %r0, %i, -1;", lambda i: 496 if i < 32 else 1520),
    "signed redux": ("sub.s32 %r1, 5, %i; redux.sync.min.s32 %r0, %r1, -1;", lambda i: -26 if i < 32 else -58),
    "active lanes": ("setp.lt.u32 %p0, %i, 3; @%p0 activemask.b32 %r0;", lambda i: 7 * (i < 3)),
    "lane masks": ("mov.u32 %r0, %lanemask_lt; popc.b32 %r0, %r0;", lambda i: i % 32),
    "wrapping increment": (
        "st.shared.b32 [%own], 0; bar.sync 0; red.shared.inc.u32 [tile], 9; bar.sync 0; ld.shared.b32 %r0, [tile];",
        lambda _: 4,
    ),
    "compare and swap": (
        "atom.global.cas.b32 %r1, [%data], 5, 99; ld.global.b32 %r0, [%data];",
        lambda i: 99 if i == 5 else i,
    ),
    "copy": (f"{FETCH} cp.async.wait_group 0; bar.sync 0; {MIRROR}", lambda i: 63 - i),
    "copy of nothing": (
        "cp.async.ca.shared.global [%own], [%data], 4, 0; cp.async.wait_all; ld.shared.b32 %r0, [%own];",
        lambda _: 0,
    ),
    "tile transposed": (
        "and.b32 %r1, %i, 31; mad.lo.u32 %r1, %r1, 0x20002, 0x10000; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;",
        lambda i: (first := 16 * (i % 4) + i % 32 // 4) | (first + 8) << 16,
    ),
}
FAULTS = {
    f"st.shared.b32 [%own], %i; {MIRROR}": (
        r"data race: thread \d+ of block 0 reads element \d+ of `tile` {at}, and thread"
    ),
    "st.shared.b32 [%own+4], %i;": (
        r"writes out of bounds {at} \(thread 63 of block 0\): element 64 of `tile`, which has 64"
    ),
    "ld.shared.b32 %r0, [%own];": r"reads memory {at} \(thread 0 of block 0\) that was never written",
    "ld.global.v2.b32 {%r0, %r1}, [%data];": (
        r"offset 4 of `data` {at} \(thread 1 of block 0\), which is not aligned to 8"
    ),
    "setp.lt.u32 %p0, %i, 32; @%p0 bar.sync 0;\n@!%p0 bar.sync 0;": (
        r"divergent barrier: some threads wait {at}, and thread 32"
    ),
    "bar.sync 1, 32;\nsetp.lt.u32 %p0, %i, 32; @%p0 bar.sync 2, 64; @!%p0 bar.sync 3, 64;": (
        "deadlocks: thread 0 of block 0 waits"
    ),
    f"{FETCH} ld.shared.b32 %r0, [%own];": (
        r"{at} \(thread 0 of block 0\) before the `cp.async` that fills it is waited"
    ),
    f"{FETCH} cp.async.wait_group 1; ld.shared.b32 %r0, [%own];": "before the `cp.async`",
    f"{FETCH} bar.sync 0; cp.async.wait_all; {MIRROR}": "data race",
    f"st.shared.b32 [%own], -5; bar.sync 0; {MIRROR} {FETCH}": "data race",
    "setp.lt.u32 %p0, %i, 9; @%p0 mov.b32 %r5, 1; mov.b32 %r0, %r5;": (
        r"reads `%r5` {at} \(thread 9 of block 0\) before"
    ),
    "div.u32 %r0, 7, %i;": "divides by zero {at}",
    "shfl.sync.idx.b32 %r0, %i, 0, 31, 0xffff;": "whose mask leaves it out",
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_results(name):
    body, model = RESULTS[name]
    assert both_ways(kernel(body)) == list(map(model, range(64)))


@pytest.mark.parametrize("body", FAULTS)
def test_a_fault_is_found_with_its_thread_and_line(body):
    trace, _ = checked(kernel(body))
    assert trace.verdict == "user-error", trace.message
    assert re.search(FAULTS[body].replace("{at}", f"at line {FIRST_LINE}"), trace.message), trace.message


def test_dynamic_shared_memory_has_the_size_that_is_given():
    body = "mov.u32 %r1, pool; mad.lo.u32 %r1, %i, 4, %r1; st.shared.b32 [%r1], %i; mov.u32 %r0, %dynamic_smem_size;"
    text = kernel(body, ".extern .shared .align 16 .b8 pool[];")
    assert both_ways(text, shared=256) == [256] * 64
    assert "element 32 of `pool`, which has 32" in checked(text, shared=128)[0].message
    assert "--shared gives its real size" in checked(text)[0].notes[0]


PRODUCTS = [
    ("m16n8k16", "f32.f16.f16.f32", np.float16),
    ("m16n8k8", "f32.bf16.bf16.f32", ml_dtypes.bfloat16),
    ("m16n8k8", "f32.tf32.tf32.f32", np.float32),
    ("m16n8k32", "s32.s8.s8.s32", np.int8),
    ("m8n8k16", "s32.s8.s8.s32", np.int8),
    ("m16n8k32", "f32.e4m3.e4m3.f32", ml_dtypes.float8_e4m3fn),
]


@pytest.mark.parametrize(("shape", "types", "dtype"), PRODUCTS)
def test_a_product_on_tensor_cores(shape, types, dtype):
    """The matrices lie as tiles of 8 rows of 16 bytes, which `ldmatrix` turns into fragments."""
    m, k, wide = int(shape[1:].partition("n")[0]), int(shape.partition("k")[2]), 16 // np.dtype(dtype).itemsize
    a, b = (np.random.default_rng(rows).integers(-4, 5, (rows, k)) for rows in (m, 8))
    tiles = [
        whole[row : row + 8, at : at + wide]
        for whole in (a, b)
        for at in range(0, k, wide)
        for row in range(0, len(whole), 8)
    ]
    data = np.stack(tiles).astype(dtype).view(np.int32).ravel()
    left, right, sums = len(tiles) - k // wide, k // wide, m // 4

    def vector(first, count):
        return "{" + ", ".join(f"%r{first + at}" for at in range(count)) + "}"

    copies = "".join(
        f"ld.global.b32 %r1, [%data+{128 * at}]; st.shared.b32 [%r2+{128 * at}], %r1;" for at in range(len(tiles))
    )
    for chosen in range(sums):
        body = f"""mov.u32 %r3, big; mad.lo.u32 %r2, %i, 4, %r3; {copies} bar.warp.sync -1;
        mad.lo.u32 %r2, %i, 16, %r3; ldmatrix.sync.aligned.m8n8.x{left}.shared.b16 {vector(4, left)}, [%r2];
        ldmatrix.sync.aligned.m8n8.x{right}.shared.b16 {vector(8, right)}, [%r2+{128 * left}];
        mov.b32 %r1, {"100" if types[0] == "s" else "0f42C80000"};
        mma.sync.aligned.{shape}.row.col.{types} {vector(12, sums)}, {vector(4, left)}, {vector(8, right)},
            {{{", ".join(["%r1"] * sums)}}};
        {"mov.b32" if types[0] == "s" else "cvt.rzi.s32.f32"} %r0, %r{12 + chosen};"""
        out = both_ways(kernel(body, ".shared .align 16 .b8 big[1024];"), data, block=32)
        assert out == [(a @ b.T + 100)[i // 4 + 8 * (chosen // 2), 2 * (i % 4) + chosen % 2] for i in range(32)]
