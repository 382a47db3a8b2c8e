"""The MLIR programs with known answers."""

import shutil
import subprocess

import known
import numpy as np
import pytest

import qdlab
from qdlab.run.cuda import assembler

FOLDER = known.CASES / "mlir"
CASES = {case["name"]: case for case in known.listed("mlir")}


def having(key):
    return [name for name, case in CASES.items() if key in case]


@pytest.mark.parametrize("name", CASES)
def test_verdict_and_pass(name):
    case = CASES[name]
    trace = qdlab.explore(FOLDER / f"{name}.mlir", passes=case["passes"])
    assert (trace.verdict, trace.guilty and trace.guilty.name) == (case["verdict"], case.get("pass"))
    assert trace.stdout.splitlines()[-1] == case.get("actual", case["expected"])


@pytest.mark.parametrize("name", having("good_passes"))
def test_agrees_without_the_guilty_pass(name):
    trace = qdlab.explore(FOLDER / f"{name}.mlir", passes=CASES[name]["good_passes"])
    assert (trace.verdict, trace.stdout.splitlines()[-1]) == ("agrees", CASES[name]["expected"])


@pytest.mark.parametrize("name", having("guilty_with_mlir_opt_22"))
def test_with_mlir_opt_22(name):
    program = shutil.which("mlir-opt-22") or pytest.skip("needs mlir-opt-22, from Debian's mlir-22-tools")
    trace = qdlab.explore(FOLDER / f"{name}.mlir", passes=CASES[name]["passes"], mlir_opt=program)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", CASES[name]["guilty_with_mlir_opt_22"])


def test_saxpy_from_numpy_to_ptxas(tmp_path):
    ptxas = assembler.find("ptxas") or pytest.skip("needs ptxas, from the extra `ptx`")
    x, y = np.random.default_rng(0).normal(size=(2, 301)).astype(np.float32)
    trace = qdlab.explore(FOLDER / "saxpy.mlir", args=[2.0, x, y.copy()])
    assert trace.verdict == "agrees"
    steps = trace.kernel().steps
    for step in (step for step in steps if step.stage != "lowering"):
        qdlab.explore(step.text, args=[2.0, x, changed := y.copy()], passes="", no_check=True)
        np.testing.assert_array_equal(changed, 2 * x + y)
    (tmp_path / "k.ptx").write_text(steps[-1].text)
    subprocess.run([ptxas, "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)
