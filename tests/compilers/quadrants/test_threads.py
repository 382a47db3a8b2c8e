"""Statements that need a GPU's threads. Each kernel's steps must give what its PTX does on the virtual GPU."""

import re
import textwrap

import pytest
from programs import need_release, program

import qdlab

SHARED = "s = qd.simt.block.SharedArray((64,), qd.i32)\n"
AGREEING = {
    "shared": SHARED + "s[i % 64] = a[i]\nblock.sync()\nout[i] = s[63 - i % 64]",
    "vectors": "s = block.SharedArray((64,), qd.math.ivec2)\ns[i % 64] = [i, 1]\nblock.sync()\nout[i] = s[3].sum()",
    "atomics": SHARED + "s[i % 64] = 0\nblock.sync()\nqd.atomic_add(s[i % 4], i)\nblock.sync()\nout[i] = s[1]",
    "indices": "out[i] = block.thread_idx() * 1000 + block.global_thread_idx() + subgroup.invocation_id()",
    "counting": "out[i] = block.sync_count_nonzero(a[i] % 2) + block.sync_all_nonzero(qd.i32(i > 0))"
    " + block.sync_any_nonzero(i // 70)",
    "votes": "out[i] = warp.ballot(a[i] % 5) + warp.all_nonzero(FULL, i // 3) + warp.unique(FULL, i // 40)",
    "shuffles": "out[i] = warp.shfl_up_i32(FULL, i, 2) + warp.shfl_xor_i32(FULL, i, 5)"
    " + subgroup.shuffle_down(i, qd.u32(1))",
    "wide": "out[i] = qd.i32(subgroup.broadcast(qd.f64(i) * 1.5, qd.u32(7)))",
    "matches": "out[i] = warp.match_any(FULL, i // 3) ^ warp.match_all(FULL, i // 48)",
    "active": "if i % 32 < 5:\n    out[i] = warp.active_mask()",
    "library": "out[i] = block.inclusive_add(a[i], 64, qd.i32)",
    "captured": SHARED + "s[i % 64] = bias\nblock.sync()\nout[i] = s[0] + i",
    "swaps": "out[i] = qd.atomic_cas(a[i], i, 7) + qd.atomic_cas(a[i], bias - 1 + i % 2, 9)"
    " + qd.atomic_cas(a[i], 3 * 3, i)",
}
FAULTY = {
    SHARED
    + "s[i % 64] = a[i]\nout[i] = s[63 - i % 64]": r"data race: thread \d+ of block 0 reads element \d+ of the shared",
    SHARED + "s[i] = 1\nout[i] = s[i]": r"writes element 64 of the shared array at line \d+ \(thread 0 of block 1\)",
    SHARED + "out[i] = s[i % 64]": "never written",
    "if i % 64 < 32:\n    block.sync()\n    out[i] = 1\nelse:\n    out[i] = 2": "divergent barrier",
    "if i % 32 < 16:\n    out[i] = warp.shfl_sync_i32(qd.u32(0xFFFF), i, 20)": "from a lane that takes no part",
}


def launched(body, count=128):
    return program(f"""
from quadrants.lang.simt import block, subgroup, warp
@qd.kernel
def k(a: qd.types.ndarray(qd.i32, 1), out: qd.types.ndarray(qd.i32, 1)):
    bias = a.shape[0] // 16
    qd.loop_config(block_dim=64)
    for i in range(a.shape[0]):
{textwrap.indent(body.replace("FULL", "qd.u32(0xFFFFFFFF)"), " " * 8)}
out = np.zeros({count}, np.int32)
k(np.arange({count}, dtype=np.int32), out)
print(out[-1])
""")


@pytest.mark.parametrize("name", AGREEING)
def test_every_step_is_executed(name):
    trace = qdlab.explore(launched(AGREEING[name]), arch="cuda")
    assert trace.message == "The first step, the last step and the real run give the same results."
    assert all(step.check != "cannot-run" for step in trace.kernel().steps) and not trace.kernel().findings


@pytest.mark.parametrize("body", FAULTY, ids=FAULTY.values())
def test_a_fault_is_the_programs(body):
    trace = qdlab.explore(launched(body), arch="cuda")
    assert trace.verdict == "user-error" and re.search(FAULTY[body], trace.message), trace.message


def test_a_long_loop_has_a_block_for_each_tile_as_on_a_card():
    trace = qdlab.explore(launched(AGREEING["shared"], count=64 * 1000), arch="cuda")
    assert (trace.verdict, trace.stdout) == ("agrees", f"{64 * 999}\n")


def test_a_lock_made_of_a_swap_orders_what_it_guards():
    trace = qdlab.explore(program("""
        @qd.kernel
        def k(a: qd.types.ndarray(qd.i32, 1)):
            for i in range(8):
                while qd.atomic_cas(a[0], 0, 1) != 0:
                    pass
                a[1] = a[1] + i
                qd.atomic_exchange(a[0], 0)
        k(np.zeros(2, np.int32))
    """))  # fmt: skip
    assert trace.verdict == "agrees", trace.message


def test_block_local_storage():
    trace = qdlab.explore(program("""
        x, y = qd.field(qd.f32), qd.field(qd.f32)
        tiles = qd.root.pointer(qd.ij, 4)
        for each in (x, y):
            tiles.dense(qd.ij, 4).place(each)
        @qd.kernel
        def blur():
            qd.block_local(x)
            for i, j in x:
                y[i, j] = x[i, j] + x[i + 1, j - 1]
        x[5, 5], x[8, 4] = 1, 2
        blur()
        print(y[7, 5])
    """), arch="cuda")  # fmt: skip
    assert (trace.verdict, trace.stdout) == ("agrees", "2.0\n")
    assert any("bls prologue" in step.text and step.check == "same" for step in trace.kernel().steps)


def test_a_fault_in_the_compilers_own_runtime_is_no_fault_of_a_pass():
    """Its barrier looks only at the predicate's lowest bit."""
    release = need_release("1.3.3")
    trace = qdlab.explore(launched("out[i] = block.sync_count_nonzero(2)"), arch="cuda", quadrants=release)
    assert trace.verdict == "backend" and "out[0]: 64 executed, 0 in the real run" in trace.message
