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
