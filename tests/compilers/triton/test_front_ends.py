"""Triton in a notebook and under pytest."""

import subprocess
import sys

import numpy as np
from triton_programs import ADD, program

import qdlab
from qdlab import api
from qdlab.compilers.adapter import Program
from qdlab.compilers.python.notebook import Notebook
from qdlab.observer import Observer
from qdlab.options import Options


def test_a_cell_uses_an_earlier_cell_s_kernel_on_the_notebook_s_array():
    base = np.zeros(8, np.int32)
    namespace = {"view": base[2:6], "given": np.arange(4, dtype=np.int32)}
    notebook = Notebook(namespace)

    def cell(source):
        return api.run(Program("<cell>", source=source, notebook=notebook), Options(arch="cpu"), Observer())

    assert "Add a launch of `add`" in cell(program(ADD)).message
    trace = cell("add[(1,)](given, view, 4, BLOCK=4)\ntotal = int(view.sum())\n")
    assert (trace.compiler, trace.verdict) == ("triton", "agrees"), trace.message
    assert (base.tolist(), namespace["total"]) == ([0, 0, 7, 8, 9, 10, 0, 0], 34)
    assert qdlab.compare(skip=(None, "tritongpu-coalesce")).summary()["sides"][1]["verdict"] == "agrees"


def test_each_test_gets_a_verdict(tmp_path):
    tests = "".join(f"def test_{n}():\n    add[(2,)](x, out, {n}, BLOCK=64)\n" for n in (100, 101))
    (tmp_path / "test_add.py").write_text(program(ADD) + tests)
    command = [sys.executable, "-m", "pytest", "--qdlab", "--qdlab-arch=cpu", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout, done.stdout
    assert "user-error" in done.stdout
