"""Each kind of statement executes at every stage, and gives what the real compiler's code gives."""

import pytest
import random_kernels
from planting import become, judge_planted, last_of
from programs import assert_every_step_agrees, explore, is_oddity, need_release


def test_integer_arithmetic_in_every_type():
    trace = explore("""
        @qd.kernel
        def mix(a: qd.types.ndarray(ndim=1), out: qd.types.ndarray(ndim=2)):
            for i in range(a.shape[0] - 1):
                x, y = a[i], a[i + 1]
                out[i, 0] = x * y + x - y
                out[i, 1] = qd.raw_div(x, y)
                out[i, 2] = (x << (y & 3)) ^ (x >> (y & 7))
                out[i, 3] = qd.min(x, qd.i16(y)) | (qd.max(qd.u16(x), y) & ~x)
                out[i, 4] = (x < y) + (x >= y) * 2
        for dtype in "int32 uint32 int64 uint64 int8 uint8 int16 uint16".split():
            top = np.iinfo(dtype).max
            values = np.array([top, 3, top - 9, top // 2 + 2, 7, 5], dtype)
            values[1::3] *= np.array(-1).astype(dtype)
            mix(values, np.zeros((5, 5), dtype))
    """)
    assert_every_step_agrees(trace, ["mix", *(f"mix #{n}" for n in range(2, 9))])


@pytest.mark.parametrize("fast_math", [True, False])
def test_float_arithmetic_and_casts(fast_math):
    trace = explore(
        """
        @qd.kernel
        def mix(a: qd.types.ndarray(ndim=1), out: qd.types.ndarray(ndim=2), whole: qd.types.ndarray(qd.i64, 1)):
            for i in a:
                x = a[i]
                out[i, 0] = qd.sin(x) + qd.cos(x) * qd.tanh(x) + 3
                out[i, 1] = qd.exp(x) / qd.sqrt(qd.abs(x)) + qd.rsqrt(x * x)
                out[i, 2] = qd.floor(x) + qd.ceil(x) * 4 + qd.round(x) * 16
                out[i, 3] = qd.atan2(x, 2.0) + qd.asin(x / 4) + qd.acos(x / 4) + qd.tan(x / 4)
                out[i, 4] = x ** 3 + qd.abs(x) ** 1.5 + qd.log(qd.abs(x)) + x // 0.75 + x % 0.75
                whole[i] = qd.cast(x * 4, qd.i16) + qd.bit_cast(qd.f32(x), qd.i32) + qd.math.clz(i) + i ** 3
        for dtype in (np.float16, np.float32, np.float64):
            mix(np.array([-2.5, -0.5, 0.25, 1.5, 3.25], dtype), np.zeros((5, 5), dtype), np.zeros(5, np.int64))
        """,
        f"fast_math={fast_math}",
    )
    assert_every_step_agrees(trace, ["mix", "mix #2", "mix #3"])


def test_denormals_may_be_flushed_and_normal_numbers_may_not():
    source = """
        @qd.kernel
        def shrink(a: qd.types.ndarray(qd.f32, 1), by: qd.f32, tiny: qd.f64):
            for i in range(2):
                a[i] = a[i] * by * by
            a[2] = tiny
        a = np.array([1, 1e5, 1], np.float32)
        shrink(a, 1e-20, 1e-41)
        print(a[0], a[2])
    """
    trace = explore(source, "fast_math=False")
    assert (trace.verdict, trace.stdout) == ("agrees", "0.0 0.0\n"), trace.message
    kernel, _ = judge_planted(source, last_of("mul", 7), become("mod"), init="fast_math=False")
    assert kernel.verdict == "miscompiled"


def test_the_cuda_pipeline_is_executed_with_thread_local_and_block_local_storage():
    trace = explore(
        """
        x, y, total, top = qd.field(qd.f32), qd.field(qd.f32), qd.field(qd.f32, ()), qd.field(qd.i32, ())
        qd.root.pointer(qd.i, 4).dense(qd.i, 32).place(x, y)
        @qd.kernel
        def reduce(n: qd.i32):
            qd.loop_config(block_dim=32)
            for i in range(33, n):
                x[i] = i * 0.1
                qd.atomic_max(top[None], i % 7)
            for i in x:
                qd.atomic_add(total[None], x[i])
        @qd.kernel
        def smooth():
            qd.block_local(x)
            for i in x:
                y[i] = x[i - 1] + x[i]
        reduce(90), smooth()
        """,
        sm=80,
    )
    typed = [step for kernel in trace.kernels for step in kernel.steps if step.stage != "frontend"]
    assert {step.check for step in typed if step.language == "quadrants"} == {"same"}
    assert (trace.verdict, [kernel.findings for kernel in trace.kernels]) == ("agrees", [[], []])


LAYOUTS = """
    plain = qd.field(qd.i32, (3, 4), offset=(-1, 2))
    turned = qd.field(qd.i32, (3, 4), order="ji")
    tiled, flag = qd.field(qd.i32), qd.field(qd.u8)
    qd.root.dense(qd.ij, (2, 3)).dense(qd.j, 2).dense(qd.i, 3).place(tiled, flag)
    apart = qd.Vector.field(3, qd.f32, 5, layout=qd.Layout.SOA)
    packed = qd.Matrix.field(2, 2, qd.f32, 5)
    balls = qd.Struct.field({"at": qd.math.vec2, "mass": qd.f64}, shape=5)
    @qd.kernel
    def fill(k: qd.i32):
        for i, j in plain:
            plain[i, j] = i * 10 + j
        for i, j in qd.ndrange(3, (1, 4)):
            turned[i, j] = plain[i - 1, j + 2] + k
        for cell in qd.grouped(tiled):
            tiled[cell] = cell[0] * 100 + cell[1]
            flag[cell] = qd.u8(cell.sum())
        for i in apart:
            apart[i][(i + k) % 3] = i + 0.5
            packed[i] = qd.Matrix([[i, 1.0], [2.0, k]]) @ qd.Matrix([[1.0, i], [0.0, 3.0]])
            packed[i][i % 2, k] += 1
            packed[i][1, 0] -= 4
            balls[i].at = packed[i] @ qd.Vector([1.0, apart[i][1]])
            balls[i].mass = qd.get_addr(tiled, [i, 1]) % 4096
    fill(1)
"""


def test_dense_fields_in_any_layout():
    trace = explore(LAYOUTS + "    print(turned.to_numpy().tolist(), tiled.to_numpy().tolist(), sep='\\n')\n")
    assert_every_step_agrees(trace, ["fill"])
    recorded = {value.name: value.after.numpy().tolist() for value in trace.kernel().launches[0].values if value.after}
    assert trace.stdout == f"{recorded['turned']}\n{recorded['tiled']}\n"
    assert {"balls.at", "balls.mass", "apart", "packed", "flag", "plain"} < recorded.keys()


@pytest.mark.parametrize("release", ["1.0.2", "1.3.0"])
def test_fields_on_older_releases(release):
    assert_every_step_agrees(explore(LAYOUTS, quadrants=need_release(release)), ["fill"])


def test_arguments_and_returns():
    trace = explore("""
        import dataclasses
        Ray = qd.types.struct(origin=qd.math.vec2, hits=qd.i32)
        @dataclasses.dataclass(frozen=True)
        class Buffers:
            left: qd.types.NDArray[qd.f32, 1]
            right: qd.types.NDArray[qd.f32, 1]
        @qd.kernel
        def shoot(ray: Ray, turn: qd.types.matrix(2, 2, qd.f32), on: qd.u1, big: qd.u64) -> Ray:
            return Ray(turn @ ray.origin, ray.hits + on + qd.i32(big >> 60))
        @qd.kernel
        def copy(both: Buffers, pairs: qd.types.ndarray(qd.math.vec2, 1)) -> qd.math.vec2:
            for i in both.left:
                both.right[i] = both.left[i] + pairs[i][i % 2]
                pairs[i] *= 2
            return pairs[1]
        @qd.kernel
        def edge(a: qd.types.ndarray(qd.i32, 1, boundary="clamp")) -> qd.i32:
            return a[a[0] - 5] * 100 + a[9]
        shoot(Ray([1, 2], 3), qd.Matrix([[0.0, 1.0], [2.0, 0.0]]), True, 2**64 - 1)
        copy(Buffers(qd.ndarray(qd.f32, 3), qd.ndarray(qd.f32, 3)), np.arange(6, dtype=np.float32).reshape(3, 2))
        edge(np.arange(1, 5, dtype=np.int32))
    """)
    assert_every_step_agrees(trace, ["shoot", "copy", "edge"])
    assert [value.name for value in trace.kernel("copy").launches[0].values] == [
        "both.left", "both.right", "pairs", "return value",
    ]  # fmt: skip


def test_control_flow_temporaries_and_reductions():
    trace = explore("""
        total, least = qd.field(qd.f32, ()), qd.field(qd.i32, ())
        @qd.kernel
        def search(a: qd.types.ndarray(qd.i32, 1), limit: qd.i32) -> qd.i32:
            steps = 0
            bias = qd.Vector([limit, 2])
            for i in range(1, limit):
                if i % 3 == 0:
                    continue
                n = a[i]
                while True:
                    if n <= 1:
                        break
                    n = n // 2 if n % 2 == 0 else 3 * n + 1
                    qd.atomic_add(steps, 1)
                qd.atomic_add(total[None], 0.1 * i + bias[i % 2])
                qd.atomic_min(least[None], -a[i])
            qd.loop_config(serialize=True)
            for i in range(1, limit):
                a[i] += a[i - 1]
                if a[i] > 900:
                    break
            print("steps", steps, bias)
            return steps
        search(np.arange(2000, dtype=np.int32) % 20, 1500)
    """)
    assert_every_step_agrees(trace, ["search"])


def test_nested_graph_loops_before_and_after_offload():
    trace = explore("""
        Flag = qd.types.ndarray(qd.i32, 0)
        @qd.kernel(graph=True)
        def rounds(log: qd.types.ndarray(qd.i32, 1), outer: Flag, inner: Flag):
            for i in log:
                log[i] = i
            while qd.graph.do_while(outer):
                for _ in range(1):
                    inner[()] = 2
                while qd.graph.do_while(inner):
                    for i in log:
                        log[i] = log[i] * 2 + outer[()]
                    for _ in range(1):
                        inner[()] -= 1
                for _ in range(1):
                    outer[()] -= 1
        log, outer, inner = qd.ndarray(qd.i32, 3), qd.ndarray(qd.i32, ()), qd.ndarray(qd.i32, ())
        outer.fill(3)
        rounds(log, outer, inner)
        print(log.to_numpy())
    """)
    assert_every_step_agrees(trace, ["rounds"])
    assert trace.stdout == "[171 235 299]\n"


def test_sparse_layouts():
    trace = explore("""
        heat, items = qd.field(qd.f32), qd.field(qd.i32)
        blocks = qd.root.pointer(qd.ij, 3)
        cells = blocks.pointer(qd.i, 2).bitmasked(qd.ij, (2, 5))
        cells.place(heat)
        lists = qd.root.pointer(qd.i, 4).dynamic(qd.j, 20, chunk_size=3)
        lists.place(items)
        @qd.kernel
        def seed():
            for i in range(4):
                heat[3 * i, 4 * i + 1] = i + 1
                for k in range(2 * i):
                    qd.append(lists, i, k * k)
        @qd.kernel
        def prune() -> qd.i32:
            count = 0
            for i, j in heat:
                heat[i, j] *= 2
                qd.atomic_add(count, 1)
            for i, j in items:
                qd.atomic_add(count, items[i, j] * qd.length(lists, i))
            qd.deactivate(blocks, [0, 0])
            qd.deactivate(lists, 2)
            qd.deactivate(cells, [9, 13])
            qd.activate(cells, [9, 14])
            return count + qd.is_active(blocks, [1, 1]) * 1000 + qd.i32(heat[0, 1])
        seed()
        print(prune(), prune())
    """)
    assert_every_step_agrees(trace, ["seed", "prune"])
    after = {value.name: value.after.numpy() for value in trace.kernel("seed").launches[0].values if value.after}
    assert after["active cells of items (dynamic)"].sum(axis=1).tolist() == [0, 2, 4, 6]
    assert after["items"][3, :7].tolist() == [0, 1, 4, 9, 16, 25, 0]
    assert after["heat"][6, 9] == 3


@pytest.mark.parametrize("init", ["advanced_optimization=False", "debug=True", "default_fp=qd.f64"])
def test_other_pipelines(init):
    assert_every_step_agrees(explore(random_kernels.program_body([100]), init), ["random_100"])


@pytest.mark.parametrize("seeds", [range(4), range(4, 8)], ids=str)
def test_random_kernels(seeds):
    """Some meet real bugs. Then the real run gives what the last step does, and a workaround what the first does."""
    trace = explore(random_kernels.program_body(seeds))
    assert (trace.failure, len(trace.kernels)) == (None, len(seeds))
    for kernel in trace.kernels:
        checks = [step.check for step in kernel.steps if step.language == "quadrants"][1:]
        if kernel.verdict == "agrees":
            assert set(checks) == {"same"} and all(map(is_oddity, kernel.findings))
            assert "the real run give" in kernel.message
        else:
            assert (kernel.verdict, set(checks)) == ("miscompiled", {"same", "differs"}), kernel.message
            assert kernel.workaround
            real = next(value.after for value in kernel.launches[0].values if value.name == kernel.mismatch.name)
            assert real.blob.data == kernel.mismatch.actual_array.blob.data
    assert sum(kernel.verdict == "agrees" for kernel in trace.kernels) > len(seeds) // 2


def test_clamping_reaches_into_an_element_of_that_array_alone():
    body = """
        @qd.kernel
        def pick(m: qd.types.ndarray(boundary="clamp"), v: qd.types.ndarray(), i: qd.i32, j: qd.i32) -> qd.f32:
            m[i][j, j] += 1
            return m[i][i, 0] + v[0][j]
        m, v = qd.ndarray(qd.math.mat2, 2), qd.ndarray(qd.math.vec2, 2)
        m.from_numpy(np.arange(8, dtype=np.float32).reshape(2, 2, 2))
        pick(m, v, -1, 0), pick(m, v, 5, 1)
    """
    assert_every_step_agrees(explore(body), ["pick"])
    trace = explore(body.replace("5, 1", "5, 2"))
    assert trace.verdict == "user-error"
    assert "reads `v[0, 2]` at line 7" in trace.message
