"""Quantized fields execute at every stage, bit for bit as the real compiler's code has them."""

import ast

import numpy as np
import pytest
from planting import become, drop, judge_planted, last_of
from programs import assert_every_step_agrees, explore

TYPES = """
    quant = qd.types.quant
    def packed(bits, *fields, shared=False, parent=None):
        word = qd.BitpackedFields(bits)
        word.place(*fields, shared_exponent=shared)
        (parent or qd.root.dense(qd.i, 40)).place(word)
"""


def recorded(kernel):
    return {value.name: value.after.numpy() for value in kernel.launches[-1].values if value.after}


def test_every_type_is_written_and_read_exactly():
    trace = explore(
        TYPES
        + """
    small, wide, count = (qd.field(quant.int(*t)) for t in [(5,), (41, True, qd.i64), (3, False)])
    level, share = qd.field(quant.fixed(9, scale=0.25)), qd.field(quant.fixed(7, False, 3.0, qd.f64))
    lone, size = qd.field(quant.float(5, 6)), qd.field(quant.float(8, 9, signed=False))
    pair, sizes = qd.Vector.field(2, quant.float(6, 8)), qd.Vector.field(2, quant.float(5, 5, signed=False))
    nibbles, steps = qd.field(quant.int(4)), qd.field(quant.fixed(5, scale=0.5))
    packed(64, small, wide, count, level), packed(32, share), packed(32, lone, size)
    packed(32, pair, shared=True), packed(32, sizes, shared=True)
    qd.root.dense(qd.i, 8).quant_array(qd.i, 5, 32).place(nibbles)
    qd.root.dense(qd.i, 4).quant_array(qd.i, 10, 64).place(steps)
    @qd.kernel
    def write(a: qd.types.ndarray(qd.f32, 1)):
        for i in small:
            small[i], wide[i], count[i] = i - 20, qd.i64(i - 20) << 36, i
            level[i], share[i] = (i - 20) * 0.125, i * 0.07
            lone[i], size[i] = a[i], qd.abs(a[i])
            pair[i], sizes[i] = qd.Vector([a[i], a[39 - i]]), qd.abs(qd.Vector([a[i], a[(i + 1) % 40]]))
        for i in nibbles:
            nibbles[i], steps[i] = i * 3, i * 0.25 - 6
    @qd.kernel
    def read(out: qd.types.ndarray(qd.f64, 2)):
        for i in range(40):
            for k, x in qd.static(enumerate([small, wide, count, level, share, lone, size, nibbles, steps])):
                out[i, k] = x[i]
            out[i, 9], out[i, 10], out[i, 11], out[i, 12] = pair[i][0], pair[i][1], sizes[i][0], sizes[i][1]
    out, draw = np.zeros((40, 13)), np.random.default_rng(0)
    write(np.float32([0, -0.0, 1.999, -1e-9, *draw.normal(size=36) * 4.0 ** draw.integers(-4, 4, 36)]))
    read(out)
    print(out.T.tolist())
    """
    )
    assert_every_step_agrees(trace, ["write", "read"])
    written, names = (
        recorded(trace.kernel("write")),
        ["small", "wide", "count", "level", "share", "lone", "size", "nibbles", "steps"],
    )
    shown = [*(written[name] for name in names), *written["pair"].T, *written["sizes"].T]
    assert np.array(shown, float).tolist() == ast.literal_eval(trace.stdout.strip())
    assert written["level"][17:24].tolist() == [-0.5, -0.25, -0.25, 0, 0.25, 0.25, 0.5]  # halves go away from zero
    assert written["small"][[0, 4, 36]].tolist() == [12, -16, -16]


def test_atomics_and_sparse_words():
    trace = explore(
        TYPES
        + """
    hits, mass, heat = qd.field(quant.int(6)), qd.field(quant.fixed(12, scale=0.125)), qd.field(quant.float(6, 10))
    flags = qd.field(quant.int(1, False))
    packed(64, hits, mass, heat, parent=qd.root.pointer(qd.i, 4).dense(qd.i, 2))
    qd.root.bitmasked(qd.i, 3).quant_array(qd.i, 32, 32).place(flags)
    @qd.kernel
    def scatter():
        for i in range(90):
            qd.atomic_add(hits[i % 2], 1)
            qd.atomic_sub(mass[i % 3 * 2], 0.3)
            if i % 7 == 0 and i > 40:
                flags[i] = 1
    @qd.kernel
    def gather() -> qd.i32:
        total = 0
        for i in hits:
            heat[i] += mass[i] + hits[i]
        for i in range(96):
            qd.atomic_add(total, i * qd.i32(flags[i]))
        return total
    scatter()
    print(gather(), hits[0], mass[4])
    """
    )
    assert_every_step_agrees(trace, ["scatter", "gather"])
    assert trace.stdout.split() == [str(sum(range(42, 90, 7))), str(45 - 64), "-7.5"]


def test_passes_that_round_otherwise_by_design_are_not_accused():
    trace = explore(
        TYPES
        + """
    level, pair = qd.field(quant.fixed(9, scale=1.0)), qd.Vector.field(3, quant.float(6, 8))
    packed(32, level), packed(32, pair, shared=True)
    @qd.kernel
    def change(x: qd.f32, by: qd.f32):
        for i in level:
            level[i] += by
            pair[i] = qd.Vector([x, x * 2, x + i])
    change(30_000, 5), change(1, -0.5)
    print(level[0], pair[0][0])
    """
    )
    assert trace.verdict == "agrees", trace.message
    assert trace.stdout.split() == ["5.0", "1.0"]  # as written, 4 and 0


@pytest.mark.parametrize(
    ("index", "verdict", "said"),
    [("i", "agrees", "the real run give"), ("i // 2", "user-error", "data race"), ("i + 1", "user-error", "`x[8]`")],
)
def test_iterations_may_share_a_word_but_not_an_element(index, verdict, said):
    trace = explore(f"""
        x = qd.field(qd.types.quant.int(4))
        qd.root.dense(qd.i, 1).quant_array(qd.i, 8, 32).place(x)
        @qd.kernel
        def fill():
            for i in range(8):
                x[{index}] = i
        fill()
    """)
    assert (trace.verdict, said in trace.message) == (verdict, True), trace.message


PLANTED = (
    TYPES
    + """
    low, high = qd.field(quant.int(6)), qd.field(quant.fixed(10, scale=0.5))
    packed(32, low, high)
    @qd.kernel
    def fill(k: qd.f32):
        for i in low:
            low[i] = i
            high[i] = i * 2 + k
    fill(0.5)
"""
)


@pytest.mark.parametrize(
    ("choose", "change", "name"), [(last_of("global store"), drop, "high"), (last_of("add", 16), become("sub"), "high")]
)
def test_a_wrong_step_is_caught(choose, change, name):
    kernel, planted = judge_planted(PLANTED, choose, change, init="fast_math=False")
    assert (kernel.verdict, kernel.guilty, kernel.mismatch.name) == ("miscompiled", planted, name), kernel.message


def test_a_bit_vectorized_loop_moves_whole_words():
    trace = explore("""
        old, new = (qd.field(qd.types.quant.int(1, False)) for _ in range(2))
        blocks = qd.root.pointer(qd.ij, (2, 3))
        for bits in (old, new):
            blocks.dense(qd.ij, (2, 2)).quant_array(qd.j, 32, 32).place(bits)
        @qd.kernel
        def seed():
            for i, j in qd.ndrange(2, (64, 128)):
                old[i, j] = (i + j) % 3 == 0
        @qd.kernel
        def slide():
            qd.loop_config(bit_vectorize=True)
            for i, j in old:
                new[i, j] = old[i, j + 1]
        seed(), slide()
    """)
    assert_every_step_agrees(trace, ["seed", "slide"])
    assert recorded(trace.kernel("slide"))["new"][1, 64:127].tolist() == [(j + 2) % 3 == 0 for j in range(64, 127)]
