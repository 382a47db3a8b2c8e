"""Calls of a `qd.real_func`, and of the runtime to fill a sparse matrix builder."""

import pytest
from planting import become, drop, judge_planted, last_of
from programs import assert_every_step_agrees, explore


def test_real_functions_recurse_and_take_every_kind_of_argument():
    trace = explore("""
        counts, unseen = qd.field(qd.i32, 8), qd.Vector.field(2, qd.f32, 3)
        Pair = qd.types.struct(whole=qd.i32, parts=qd.math.vec2)
        @qd.real_func
        def paths(n: qd.i32) -> qd.i32:
            if n < 2:
                return 1
            return paths(n - 1) + paths(n - 2)
        @qd.real_func
        def scan(a: qd.types.NDArray[qd.f32, 1], _: Pair, last: qd.ref(qd.f32), pair: Pair) -> (qd.math.vec2, Pair):
            for i in range(1, a.shape[0]):
                a[i] += a[i - 1] * last + pair.parts[1]
            last = a[a.shape[0] - 1]
            unseen[pair.whole] = pair.parts
            return pair.parts * 2, Pair(paths(5), pair.parts + 1)
        @qd.kernel
        def both(other: qd.types.NDArray[qd.i32, 2], a: qd.types.NDArray[qd.f32, 1]) -> qd.f32:
            for i in counts:
                counts[i] = paths(i)
            last = 2.0
            twice, pair = scan(a, Pair(0, [0, 0]), last, Pair(1, [2, 3]))
            return last * 1000 + twice[1] * 100 + pair.whole * 10 + pair.parts[0]
        @qd.kernel
        def again() -> qd.i32:
            return paths(counts[4])
        print(both(np.zeros((1, 1), np.int32), np.ones(3, np.float32)), again())
    """)
    assert_every_step_agrees(trace, ["both", "again"])
    assert trace.stdout == "16683.0 8\n"
    assert "`paths` were not checked" in trace.kernel("again").message
    assert any(value.name == "unseen" or value.name[0] == "S" for value in trace.kernel("both").launches[0].values)


CALLER = """
    @qd.real_func
    def put(a: qd.types.NDArray[qd.i32, 1], at: qd.i32, value: qd.i32):
        a[at] = value
    @qd.kernel
    def fill(a: qd.types.NDArray[qd.i32, 1], k: qd.i32):
        for i in range(4):
            put(a, {}, i * 3 + k)
    fill(np.zeros(5, np.int32), 2)
"""


@pytest.mark.parametrize(("index", "said"), [("i + k", "out of bounds at line 10"), ("k", "data race")])
def test_a_fault_in_a_real_function_is_put_at_its_call(index, said):
    trace = explore(CALLER.format(index))
    assert (trace.verdict, said in trace.message) == ("user-error", True), trace.message


@pytest.mark.parametrize(("kind", "change"), [("call", drop), ("add", become("sub"))])
def test_a_wrong_step_around_a_call_is_caught(kind, change):
    kernel, planted = judge_planted(CALLER.format("i"), last_of(kind, 10), change)
    assert (kernel.verdict, kernel.guilty, kernel.mismatch.name) == ("miscompiled", planted, "a"), kernel.message


BUILDER = """
    @qd.kernel
    def chain(matrix: qd.types.sparse_matrix_builder(), n: qd.i32):
        for i in range(n):
            matrix[i, i] += 2.5
            matrix[n - 1 - i, 0] -= i
    builder = qd.linalg.SparseMatrixBuilder(2000, 2000, max_num_triplets={1}, dtype=qd.{0})
    chain(builder, 3), chain(builder, {2})
"""


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_triplets_are_compared_in_any_order(dtype):
    trace = explore(BUILDER.format(dtype, 4006, 2000), f"default_fp=qd.{dtype}")
    assert_every_step_agrees(trace, ["chain"])
    after = {value.name: value.after.numpy() for value in trace.kernel().launches[0].values if value.after}
    assert after["matrix.count"] == 6
    assert after["matrix.indices"][:6].tolist() == [[0, 0], [0, 0], [1, 0], [1, 1], [2, 0], [2, 2]]
    assert after["matrix.values"][:6].tolist() == [-2, 2.5, -1, 2.5, 0, 2.5]


def test_one_triplet_too_many():
    trace = explore(BUILDER.format("f32", 7, 1))
    assert (trace.verdict, "`max_num_triplets` at line 8" in trace.message) == ("user-error", True), trace.message


def test_a_lost_triplet_is_caught():
    kernel, planted = judge_planted(BUILDER.format("f32", 20, 2), last_of("internal call"), drop)
    assert (kernel.verdict, kernel.guilty) == ("miscompiled", planted), kernel.message
