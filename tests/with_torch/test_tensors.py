"""This runs apart from the rest, since Quadrants imports torch wherever it finds it, which slows every start."""

import pytest
from programs import assert_every_step_agrees, explore


def test_torch_tensors():
    pytest.importorskip("torch")
    trace = explore("""
        import torch
        @qd.kernel
        def square(a: qd.types.ndarray(qd.f32, 2)):
            for i, j in a:
                a[i, j] *= a[i, j]
        square(torch.arange(6.0).reshape(2, 3))
    """)
    assert_every_step_agrees(trace, ["square"])


def test_the_python_back_end_runs_and_says_that_nothing_was_compiled():
    pytest.importorskip("torch")
    body = """
        qd.init(qd.python)
        @qd.kernel
        def count(a: qd.types.ndarray(qd.i32, 1)):
            for i in range(3):
                a[i] = i
        a = qd.ndarray(qd.i32, (3,))
        count(a)
        print(int(a[2]))
    """
    trace = explore(body)
    assert (trace.verdict, trace.stdout) == ("undecided", "2\n")
    assert "`qd.python`" in trace.message
    assert_every_step_agrees(explore(body, arch="cpu"), ["count"])
