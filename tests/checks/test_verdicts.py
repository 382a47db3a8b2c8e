"""What is the user's error, what is nobody's, and what qdlab cannot say. Each program holds several kernels."""

import pytest
from programs import explore, need_release, program

import qdlab


@pytest.fixture(scope="module")
def errors():
    return explore("""
        Ints = qd.types.ndarray(qd.i32, 1)
        grid = qd.field(qd.i32, (4, 3), offset=(10, 0))
        pairs = qd.Vector.field(2, qd.i32, 4)
        @qd.kernel
        def past_the_row(j: qd.i32) -> qd.i32:
            return grid[11, j]
        @qd.kernel
        def past_the_vector(j: qd.i32) -> qd.i32:
            v = qd.Vector([1, 2, j])
            return v[j]
        @qd.kernel
        def past_the_component(j: qd.i32) -> qd.i32:
            return pairs[0][j]
        @qd.kernel
        def lost_update(a: Ints):
            for i in range(5, 9):
                a[0] = a[0] + i
        @qd.kernel
        def neighbour(a: Ints):
            for i in range(3):
                a[i] = a[i + 1]
        @qd.kernel
        def shared_variable() -> qd.i32:
            last = 0
            for i in range(4):
                last = i
            return last
        @qd.kernel
        def noisy_neighbour(a: Ints):
            for i in range(3):
                a[i] = a[i + 1] + qd.random(qd.i32)
        @qd.kernel
        def wide_shift(by: qd.i32) -> qd.i32:
            return 1 << by
        @qd.kernel
        def divide(by: qd.i32) -> qd.i32:
            return 7 // by
        past_the_row(2), past_the_row(3), past_the_vector(3), past_the_component(2), shared_variable(), wide_shift(40)
        for kernel in (lost_update, neighbour, noisy_neighbour):
            kernel(np.arange(4, dtype=np.int32))
        divide(0)
    """)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("past_the_row", "2, the kernel reads `grid[11, 3]` at line 9, outside its shape (4, 3) with offset (10, 0)."),
        ("past_the_vector", "reads element 3 of a variable at line 13, outside its shape (3,)"),
        ("past_the_component", "reads `pairs[0, 2]` at line 16, outside its shape (4, 2)"),
        (
            "lost_update",
            "writes `a[0]` at line 20, and iteration 6 writes another value to it at line 20",
        ),
        ("neighbour", "iteration 0 of the parallel loop reads `a[1]` at line 24, and iteration 1 writes it at line 24"),
        ("shared_variable", "writes a variable at line 29, and iteration 1 writes another value to it at line 29"),
        ("noisy_neighbour", "has a data race"),
        ("wide_shift", "shifts by an amount outside the width of the type at line 37"),
        ("divide", "divides an integer by zero at line 40"),
    ],
)
def test_user_errors(errors, kernel, words):
    found = errors.kernel(kernel)
    assert (found.verdict, found.guilty) == ("user-error", None), found.message
    assert words in found.message


@pytest.fixture(scope="module")
def innocent():
    return explore("""
        Ints, Floats = qd.types.ndarray(qd.i32, 1), qd.types.ndarray(qd.f32, 1)
        count, total = qd.field(qd.i32, ()), qd.field(qd.f32, ())
        @qd.kernel
        def append(a: Ints):
            for i in a:
                if i % 3 == 0:
                    a[qd.atomic_add(count[None], 1)] = i
        @qd.kernel
        def prefix_sum(a: Ints):
            qd.loop_config(serialize=True)
            for i in range(1, a.shape[0]):
                a[i] += a[i - 1]
        @qd.kernel
        def one_value(a: Ints):
            for i in range(5000):
                if a[0] != 1:
                    a[0] = 1
        @qd.kernel
        def unused_shift(a: Ints):
            for i in range(40):
                a[i] = qd.select(i < 32, 1 << i, 0)
        @qd.kernel
        def draws(a: Floats):
            for i in a:
                unused = qd.random()
                a[i] = qd.random() + qd.random()
        @qd.kernel
        def long_sum(a: Floats):
            for i in range(3000000):
                qd.atomic_add(total[None], 0.1 + a[i % 100])
        @qd.kernel
        def cancelling_sum(a: Floats) -> qd.f32:
            s = 0.0
            for i in a:
                qd.atomic_add(s, (i - 2499.5) / 7)
            return s
        @qd.kernel
        def same_array_twice(a: Floats, b: Floats):
            for i in a:
                a[i] = b[i] + 1
        @qd.kernel
        def residual(a: Floats, out: Floats):
            for i in range(1, 4999):
                out[i] = 4 * a[i] - a[i - 1] - a[i + 1] - a[i] * 0.5 - a[i] * 1.5
        @qd.func
        def called(v: qd.i64) -> qd.i64:
            return v + 1
        @qd.kernel
        def calls() -> qd.i64:
            return called(qd.clock_counter())
        for kernel in (append, prefix_sum, one_value, unused_shift):
            kernel(np.ones(5000, np.int32) * 2)
        floats = np.zeros(5000, np.float32)
        long_sum(floats), cancelling_sum(floats), draws(floats), same_array_twice(floats, floats), calls()
        residual(np.linspace(1, 2, 5000, dtype=np.float32), floats)
    """)


@pytest.mark.parametrize(
    "kernel", ["prefix_sum", "one_value", "unused_shift", "long_sum", "cancelling_sum", "same_array_twice", "residual"]
)
def test_no_error_and_the_real_run_is_compared(innocent, kernel):
    assert innocent.kernel(kernel).message == "The first step, the last step and the real run give the same results."


@pytest.mark.parametrize(
    ("kernel", "why"), [("append", "order of atomic operations at line 10"), ("draws", "random numbers")]
)
def test_no_error_and_the_real_run_is_left_out(innocent, kernel, why):
    found = innocent.kernel(kernel)
    assert (found.verdict, found.findings) == ("agrees", [])
    assert "The real run was left out" in found.message
    assert why in found.message


def test_what_cannot_be_run_is_named_and_hides_no_other_verdict(innocent):
    assert innocent.verdict == "undecided"
    assert "`internal call" in innocent.message
    assert "at line 53" in innocent.message
    assert [kernel.name for kernel in innocent.kernels if kernel.verdict != "agrees"] == ["calls"]


def test_launches_past_the_budget_are_said_to_be_unchecked():
    trace = explore(
        """
        @qd.kernel
        def grow(a: qd.types.ndarray(qd.i32, 1)):
            for i in a:
                a[i] += i
        a = np.zeros(1 << 16, np.int32)
        for _ in range(9):
            grow(a)
        grow(np.zeros(1 << 21, np.int32).view(np.int32)), qd.init(qd.cpu), grow(np.zeros(1 << 21, np.int32))
        """,
        budget=1.5,
    )
    assert [kernel.verdict for kernel in trace.kernels] == ["agrees", "undecided"]
    assert "9 of 10 launches were checked: 1 did not fit --budget" in trace.kernel().message
    assert "--budget" in trace.message


def test_a_real_miscompilation_names_the_pass_the_change_and_a_confirmed_workaround():
    trace = explore(
        """
        losses, worst = qd.field(qd.f32, 3), qd.field(qd.f32, ())
        @qd.kernel
        def highest():
            for i in range(3):
                qd.atomic_max(worst[None], losses[i])
        losses.fill(-np.inf), worst.fill(-np.inf)
        highest()
        """,
        "fast_math=False",
        quadrants=need_release("1.3.0"),
    )
    kernel = trace.worst
    assert (trace.verdict, trace.guilty.name, kernel.workaround) == (
        "miscompiled",
        "make_thread_local",
        "make_thread_local=False",
    )
    assert trace.message.endswith("worst: -inf before, -3.4028235e+38 after.")
    assert kernel.steps[trace.guilty.parent].check == "same"
    assert trace.guilty.check == "differs"


def test_what_fast_math_changes_is_imprecise_and_a_code_generator_fault_is_the_back_ends():
    trace = explore(
        """
        @qd.kernel
        def absorb(v: qd.f32) -> qd.f32:
            return (v + 1e8) - 1e8
        @qd.kernel
        def wrap(v: qd.u32, by: qd.u32) -> qd.u32:
            return qd.raw_mod(v, by)
        absorb(3.0), wrap(3000000007, 1000)
        """,
        quadrants=need_release("1.3.0"),
    )
    absorb, wrap = trace.kernels
    assert (absorb.verdict, absorb.workaround) == ("imprecise", "fast_math=False")
    assert absorb.steps[absorb.guilty].name.endswith("binary_op_simplify")
    assert (trace.verdict, trace.guilty, wrap.mismatch.expected) == ("backend", None, "7")


STALE = """
    Cell = qd.types.ndarray(qd.i32, 0)
    @qd.kernel(graph=True)
    def widen(width: Cell, left: Cell, marks: qd.types.ndarray(qd.i32, 1)):
        for i in range(width[()]):
            marks[i] += 1
        while qd.graph.do_while(left):
            for i in range(width[()]):
                marks[i] += 10
            for _ in range(1):
                width[()] += GROWTH
                left[()] -= 1
    width, left = qd.ndarray(qd.i32, ()), qd.ndarray(qd.i32, ())
    width.fill(1), left.fill(2)
    widen(width, left, qd.ndarray(qd.i32, 4))
"""
STALE_DEED = (
    "replaced the load of `width` at line 10 with the one at line 7, outside the graph loop that writes `width`."
)


def test_a_stale_load_is_explained_and_warned_of_even_when_the_inputs_hide_it():
    trace = explore(STALE.replace("GROWTH", "1"), quadrants=need_release("1.3.0"))
    assert trace.message == (
        f"`simplify` (simplify_II, iteration 1) {STALE_DEED} The values part in iteration (1, 1), where the store at "
        "line 11 writes 10 to marks[1] only before, since the `global load` at line 10 has 2 before and 1 after. "
        "marks[1]: 10 before, 0 after."
    )
    trace = explore(STALE.replace("GROWTH", "marks[3]"), quadrants="1.3.0")
    assert trace.verdict == "agrees"
    assert [finding.message.endswith(STALE_DEED) for finding in trace.kernel().findings] == [True]


def test_the_loop_that_svd_serializes_is_no_race_and_shifts_no_other():
    trace = qdlab.explore(
        program("""
            stretch, sums = qd.Matrix.field(3, 3, qd.f32, ()), qd.field(qd.f32, 4)
            @qd.kernel
            def decompose():
                sums[0] = qd.svd(stretch[None])[1][0, 0]
                qd.loop_config(serialize=True)
                for i in range(1, 4):
                    sums[i] = sums[i - 1] * 2
            stretch[None] = [[2, 1, 0], [0, 3, 1], [1, 0, 5]]
            decompose()
        """)
    )
    assert (trace.verdict, trace.kernel().findings) == ("agrees", [])


def test_the_change_that_is_named_for_a_sparse_field_is_one_to_its_pointers():
    trace = explore(
        """
        cells, total = qd.field(qd.i32), qd.field(qd.i32, ())
        qd.root.pointer(qd.i, 4).place(cells)
        @qd.kernel
        def never(n: qd.i32):
            for i in range(4):
                for _ in range(n):
                    qd.atomic_add(total[None], i * 3 + n)
                    cells[i] += 1
        @qd.kernel
        def reread(n: qd.i32):
            for i in range(4):
                if cells[i] < n:
                    cells[i] += 5
                qd.atomic_add(total[None], 3 - cells[i])
        reread(1)
        qd.deactivate_all_snodes()
        never(0)
        """,
        quadrants=need_release("1.3.0"),
    )
    assert "moved the pointer to `cells` at line 11 out of the loop" in trace.kernel("never").message
    assert "made the load of `cells` at line 17 use the pointer" in trace.kernel("reread").message
