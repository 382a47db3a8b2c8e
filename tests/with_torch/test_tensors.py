"""This runs apart from the rest, since Quadrants imports torch wherever it finds it, which slows every start."""

import numpy as np
import pytest
from programs import assert_every_step_agrees, explore

from qdlab.compilers.python.notebook import Notebook
from qdlab.compilers.python.pickling import Returns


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


def test_a_tensor_off_the_cpu_is_written_back():
    """With no GPU, a tensor that only claims to lie on one shows that its values are copied both ways."""
    torch = pytest.importorskip("torch")

    class Far(torch.Tensor):
        device = torch.device("cuda:0")

        def cpu(self):
            return self.as_subclass(torch.Tensor).clone()

    Far.__module__ = "torch"
    x = torch.zeros(3).as_subclass(Far)
    notebook = Notebook({"x": x})
    ((key, holding),) = notebook.deliver("x").holdings.items()
    assert (holding.kind, holding.place.device) == ("torch", "cuda:0")
    changed = {key: {"": (np.float32([9, 5, 9]), np.array([False, True, False]))}}
    notebook.receive("x", Returns(changed, [], {}, {}, {}), complete=True)
    assert x.tolist() == [0, 5, 0]
