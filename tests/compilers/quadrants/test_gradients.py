import pytest
from programs import assert_every_step_agrees, explore, need_release

from qdlab.languages.quadrants.lower import duals

CURVE = """
    x = qd.field(qd.f32, 40, needs_grad=True, needs_dual=True)
    y = qd.Vector.field(2, qd.f32, 40, needs_grad=True, needs_dual=True)
    loss = qd.field(qd.f32, (), needs_grad=True, needs_dual=True)
    @qd.kernel
    def curve():
        for i in x:
            v = x[i]
            for _ in range(2):
                v = qd.sin(v) * qd.exp(-v) + qd.sqrt(v + 2)
            y[i][0] = v
            y[i][1] = qd.atan2(v, x[i]) ** 2
        for i in x:
            qd.atomic_add(loss[None], qd.max(y[i][0], 0.3) / (2 + y[i][1]) + qd.abs(qd.log(x[i])))
    x.from_numpy(np.linspace(0.1, 2.1, 40, dtype=np.float32))
"""
REVERSE = CURVE + "    with qd.ad.Tape(loss):\n        curve()\n"
FORWARD = CURVE + "    with qd.ad.FwdMode(loss, x, seed=list(range(40))):\n        curve()\n"
STACKS = "ad_stack_experimental_enabled=True"


@pytest.mark.parametrize(
    ("body", "kernels"), [(REVERSE, ["curve", "curve.grad"]), (FORWARD, ["curve.forward"])], ids=["reverse", "forward"]
)
def test_a_right_gradient_agrees_and_one_that_is_not_the_derivative_is_blamed_on_auto_diff(body, kernels, monkeypatch):
    trace = explore(body, STACKS)
    assert_every_step_agrees(trace, kernels)
    assert "not compared" not in trace.message
    # The compiler's gradient of `sin` is right, so a derivative that is off stands in for a wrong gradient.
    monkeypatch.setitem(duals._SLOPES, "sin", lambda r, x: (x[0].of("cos") * 2,))
    trace = explore(body, STACKS)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "auto_diff")
    assert trace.worst.mismatch.name in ("x.grad", "y.dual")


def test_an_adjoint_that_auto_diff_puts_out_of_sight():
    body = """
        n = qd.field(qd.i32, ())
        v, out = qd.Vector.field(2, qd.f32, 1, needs_grad=True), qd.field(qd.f32, 3, needs_grad=True)
        @qd.kernel
        def spread():
            for i in range(1):
                for m in range(n[None] - 2):
                    base = v[i]
                    for k in range(n[None]):
                        out[k] = base[0]
        n[None] = 3
        out.grad.fill(1)
        spread.grad()
    """
    trace = explore(body, STACKS, quadrants=need_release("1.3.0"))
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "auto_diff")
    assert "`local load` at line 9" in trace.message
    assert "v.grad[0, 0]: 3.0 by the derivative, 1.0 by the gradient" in trace.message
    hidden = explore(body.replace("fill(1)", "fill(0)"), STACKS, quadrants="1.3.0")
    assert (hidden.verdict, [finding.step for finding in hidden.worst.findings]) == ("undecided", [trace.guilty.number])


def test_ndarray_gradients():
    trace = explore("""
        Array = qd.types.ndarray(qd.f32, 1, needs_grad=True)
        @qd.kernel
        def cube(x: Array, y: Array):
            for i in x:
                y[i] = x[i] ** 3
        x, y = qd.ndarray(qd.f32, 4, needs_grad=True), qd.ndarray(qd.f32, 4, needs_grad=True)
        x.fill(2)
        cube(x, y)
        y.grad.fill(1)
        cube.grad(x, y)
    """)
    assert_every_step_agrees(trace, ["cube", "cube.grad"])
    assert trace.kernel("cube.grad").steps[3].executed


def test_kinks_broken_rules_and_stopped_gradients_blame_no_pass():
    trace = explore("""
        x, y = qd.field(qd.f32, 2, needs_grad=True), qd.field(qd.f32, 2, needs_grad=True)
        @qd.kernel
        def kinked():
            for i in x:
                y[i] = qd.min(x[i], 3.0) + qd.max(x[i], 3.0) * 2 + qd.min(3.0, x[i]) * 4
        @qd.kernel
        def in_place():
            for i in x:
                x[i] = x[i] * x[i]
        @qd.kernel
        def stopped():
            for i in x:
                qd.stop_grad(x)
                y[i] = x[i] * x[i]
        for kernel in (kinked, in_place, stopped):
            x.fill(3)
            kernel()
            x.grad.fill(1), y.grad.fill(1)
            kernel.grad()
    """)
    assert {kernel.verdict for kernel in trace.kernels} == {"agrees", "undecided", "user-error"}
    assert "kink at line 8" in trace.kernel("kinked.grad").message
    assert "overwrites an element at line 12 that it has already used" in trace.kernel("in_place.grad").message
    assert "x.grad[0]: 6.0 by the derivative" in trace.kernel("in_place.grad").message
    assert "`qd.stop_grad`" in trace.kernel("stopped.grad").message


def test_the_checks_that_a_validating_tape_adds_are_no_miscompilation():
    trace = explore(
        """
        x, loss = qd.field(qd.f32, 3, needs_grad=True), qd.field(qd.f32, (), needs_grad=True)
        @qd.kernel
        def energy():
            for i in x:
                qd.atomic_add(loss[None], x[i] * x[i])
        x.fill(2)
        with qd.ad.Tape(loss, validation=True):
            energy()
        """,
        "debug=True",
    )
    assert any("differentiation_validation_check" in step.name for step in trace.kernel().steps)
    assert [kernel.verdict for kernel in trace.kernels] == ["agrees", "agrees"]


TAPED = """
    x, y, loss = (qd.field(qd.f32, (), needs_grad=True) for _ in range(3))
    plain = qd.field(qd.f32, ())
    @qd.kernel
    def first():
        {}
    @qd.kernel
    def second():
        {}
    x[None], y[None] = 3.0, 2.0
    with qd.ad.Tape(loss):
        first(), second()
"""


def test_a_value_that_a_later_kernel_overwrites_is_the_users_error():
    trace = explore(TAPED.format("loss[None] += x[None] * y[None]", "y[None] = 5.0"))
    assert trace.verdict == "user-error" and "reads `y` at line 8, and that is overwritten" in trace.message
    assert "x.grad: 2.0 by the derivative, 5.0 by the gradient kernel" in trace.message


def test_an_overwritten_value_that_the_gradient_does_not_need_is_no_error():
    trace = explore(TAPED.format("loss[None] += x[None] + plain[None]", "plain[None] = 5.0"))
    assert trace.verdict == "agrees" and trace.complete, trace.message


@pytest.mark.parametrize(
    ("second", "is_cut"), [("loss[None] += plain[None] * y[None]", True), ("loss[None] += y[None]", False)]
)
def test_a_cut_gradient_is_a_warning_only_if_the_loss_needs_it(second, is_cut):
    trace = explore(TAPED.format("plain[None] = 3 * x[None]", second))
    warnings = [finding.message for kernel in trace.kernels for finding in kernel.findings]
    assert trace.verdict == "agrees" and len(warnings) == is_cut
    assert all("at line 8: `plain` has none" in each for each in warnings)


def test_a_stack_that_the_program_makes_too_small():
    trace = explore(
        """
        x, y, n = qd.field(qd.f32, 1, needs_grad=True), qd.field(qd.f32, 1, needs_grad=True), qd.field(qd.i32, ())
        @qd.kernel
        def power():
            for i in x:
                v, w = x[i], x[i]
                for _ in range(n[None]):
                    v, w = qd.sin(w), qd.cos(v)
                y[i] = v + w
        x[0], n[None], y.grad[0] = 1, 20, 1
        power(), power.grad()
        """,
        "ad_stack_experimental_enabled=True, ad_stack_size=4",
    )
    assert trace.verdict == "user-error", trace.message
    assert "`ad_stack_size` gives the autodiff stack at line 8 room for 4" in trace.message
    assert trace.worst.workaround == "ad_stack_size=32"
