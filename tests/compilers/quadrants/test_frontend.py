"""The first IR against the kernel's own Python."""

import pytest
from programs import explore, need_release

BUMP = """
    x = qd.field(qd.i32, 4)
    @qd.func
    def bump() -> qd.i32:
        x[0] += 10
        return 1
"""
WRONG = {
    "filter": ("n: qd.i32", "return sum([k for k in range(4) if k > n])", "2", "3 in Python, 6"),
    "argument": ("p: qd.types.vector(2, qd.i32)", "p[0] += 5; return p[0]", "qd.Vector([1, 2])", "6 in Python, 1"),
    "and": ("n: qd.i32", "b = n > 5 and bump() > 0; return b", "2", r"x[0]: 0 in Python, 10"),
    "or": ("n: qd.i32", "b = n < 5 or bump() > 0; return b", "2", r"x[0]: 0 in Python, 10"),
    "conditional": ("n: qd.i32", "return bump() if n > 5 else 7", "2", r"x[0]: 0 in Python, 10"),
    "order": ("", "return x[0] + bump()", "", "1 in Python, 11"),
}


@pytest.mark.parametrize("name", WRONG)
def test_what_the_front_end_gets_wrong(name):
    parameters, body, arguments, seen = WRONG[name]
    kernel = f"    @qd.kernel\n    def k({parameters}) -> qd.i32:\n        {body}\n    k({arguments})"
    trace = explore(BUMP + kernel, quadrants=need_release("1.3.3"))
    assert (trace.verdict, trace.guilty.name, trace.guilty.number) == ("miscompiled", "frontend", 0), trace.message
    assert seen in trace.message


def test_a_guard_that_the_front_end_drops_is_not_the_users_error():
    trace = explore(
        """
        @qd.func
        def is_set(a: qd.types.ndarray(), i):
            found = a[i] > 0
            return found
        @qd.kernel
        def k(a: qd.types.ndarray(qd.i32, 1), i: qd.i32) -> qd.i32:
            return i < a.shape[0] and is_set(a, i)
        k(np.ones(3, np.int32), 1), k(np.ones(3, np.int32), 3)
        """,
        quadrants=need_release("1.3.3"),
    )
    assert trace.guilty.name == "frontend" and "reads `a[3]` at line 6" in trace.message


def interpreted(body, init=""):
    """The kernels whose Python was run."""
    trace = explore(body, init)
    assert trace.verdict == "agrees", trace.message
    return {kernel.name for kernel in trace.kernels if kernel.steps[0].check == "same"}


def test_ordinary_kernels_are_run_and_agree():
    assert interpreted("""
        N, WEIGHTS, SHIFT = 4, [0.25, 0.5, 0.25], qd.Vector([1.0, 2.0])
        pos, grid = qd.Vector.field(2, qd.f32, N), qd.field(qd.f32, (N, N))
        pos.from_numpy(np.linspace(0, 1, 8, dtype=np.float32).reshape(4, 2))
        @qd.func
        def turned(v, angle: qd.f32):
            v[0] += 1
            return qd.Matrix([[qd.cos(angle), -qd.sin(angle)], [qd.sin(angle), qd.cos(angle)]]) @ v
        @qd.kernel
        def vectors(angle: float) -> qd.math.vec2:
            total = qd.Vector.zero(qd.f32, 2)
            for p in pos:
                pos[p] = turned(pos[p], angle) + SHIFT * pos[p].norm()
                qd.atomic_add(total, pos[p] / N)
            return total
        @qd.kernel
        def loops(a: qd.types.ndarray(qd.i32, 1), n: int) -> tuple[qd.i32, qd.f32]:
            for I in qd.grouped(grid):
                for k, weight in qd.static(enumerate(WEIGHTS)):
                    if qd.static(k != 1):
                        grid[I] += weight * (I.x - 7) // 2 + I[1] % -3
            steps = 0
            while True:
                steps, a[0] = steps + 1, a[0] << 1
                if not 0 <= steps < n or a[0] > 40:
                    break
            for i, j in qd.ndrange((1, 3), 2):
                if j == 0:
                    continue
                a[i] = max(a[i], -7 // 2, abs(i - 9)) if i > 1 else int(grid[i, j])
            return steps, steps / 2
        @qd.data_oriented
        class Holder:
            def __init__(self):
                self.scale, self.x = 3, qd.field(qd.i64, 2)
            @qd.func
            def scaled(self, i):
                return qd.cast(i, qd.i64) * self.scale
            @qd.kernel
            def method(self, other: qd.template()):
                for i in range(self.x.shape[0]):
                    self.x[i] = self.scaled(i + 1) + other.shape[0]
        vectors(0.3), loops(np.array([3, 4, 5], np.int32), 9), Holder().method(grid)
    """) == {"vectors", "loops", "method"}


def test_number_types_and_what_quadrants_documents_accuse_nothing():
    trace = explore("""
        LIMIT = 1
        x = qd.field(qd.i32, 2)
        @qd.kernel
        def truncated(n: qd.i32) -> qd.f32:
            a = 1
            a = n * 0.3
            return a
        @qd.kernel
        def booleans(n: qd.i32) -> qd.i32:
            return (n > 0) + (n > 1)
        @qd.kernel
        def wrapped(n: qd.u8) -> qd.u8:
            return n + n
        @qd.kernel
        def copied() -> qd.i32:
            a = qd.Vector([1, 2])
            b = a
            b[0] = 9
            return a[0]
        @qd.func
        def late(value: qd.template()):
            x[0] = 5
            return value
        @qd.kernel
        def by_name() -> qd.i32:
            return late(x[0])
        @qd.kernel
        def baked(n: qd.i32) -> qd.i32:
            found = 0
            if n > 0:
                found = LIMIT
            return found
        truncated(5), booleans(5), wrapped(200), copied(), by_name(), baked(0)
        LIMIT = 2
        baked(1)
    """)
    assert trace.verdict == "agrees" and trace.complete, trace.message


def test_with_short_circuits_switched_off_both_sides_run():
    kernel = "    @qd.kernel\n    def k(n: qd.i32) -> qd.i32:\n        return n > 5 and bump() > 0\n    k(2)"
    assert explore(BUMP + kernel, "short_circuit_operators=False").complete


def test_members_that_are_passed_at_each_launch_are_no_constants():
    body = """
        @qd.data_oriented(template_primitives=False)
        class Live:
            def __init__(self):
                self.scale = 1
            @qd.kernel
            def scaled(self, n: qd.i32) -> qd.i32:
                return n * self.scale
        live = Live()
        live.scaled(3)
        live.scale = 2
        live.scaled(3)
    """
    assert explore(body, quadrants=need_release("1.3.3")).complete


def test_it_keeps_no_object_alive():
    trace = explore("""
        import gc, weakref
        @qd.data_oriented
        class Holder:
            def __init__(self):
                self.scale = 2
            @qd.kernel
            def scaled(self, n: qd.i32) -> qd.i32:
                return n * self.scale
        holder = Holder()
        holder.scaled(1)
        reference = weakref.ref(holder)
        del holder
        gc.collect()
        print(reference())
    """)
    assert (trace.stdout, trace.kernel().steps[0].check) == ("None\n", "same")
