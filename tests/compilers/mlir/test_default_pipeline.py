"""From the source to PTX: every executed step against NumPy, and the PTX against ptxas."""

import shlex
import subprocess

import numpy as np
import pytest

import qdlab
from qdlab.run.cuda import assembler

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def smoothed(u, out):
    out = out.copy()
    out[1:-1, 1:-1] = np.exp(0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))
    return out


PROGRAMS = {
    "axpy": ([2.5, floats(400)[::-3], floats(134)], "y", lambda a, x, y: a * x + y),
    "matmul": ([floats(17, 9), floats(9, 21)], "result", np.matmul),
    "row_sums": ([floats(130, 7), floats(130)], "sums", lambda x, sums: sums + x.sum(1)),
    "total": ([floats(131)], "result", lambda x: np.exp(x).sum()),
    "stencil": ([floats(19, 35), floats(19, 35)], "out", smoothed),
    "block_sums": ([RNG.integers(-99, 99, (3, 64), np.int32), np.zeros(3, np.int32)], "sums", lambda x, _: x.sum(1)),
}


def explore(programs, name, **options):
    arguments = [np.copy(each) if name != "axpy" or at != 1 else each for at, each in enumerate(PROGRAMS[name][0])]
    return qdlab.explore(programs / f"{name}.mlir", args=arguments, **options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_executed_step_matches_numpy(programs, name):
    arguments, result, reference = PROGRAMS[name]
    trace = explore(programs, name)
    assert trace.verdict == "agrees"
    executed = [step for step in trace.kernel().steps if step.executed]
    assert len(executed) >= 3
    for step in executed:
        if "func.func" in step.text:  # the others' memrefs are no longer arguments that NumPy could fill
            copies = [np.copy(each) for each in arguments]
            alone = qdlab.explore(step.text, args=copies, passes="", no_check=True)
            (values,) = qdlab.results(alone).values()
            np.testing.assert_allclose(values, reference(*arguments), rtol=1e-4, atol=1e-5, err_msg=step.name)
    np.testing.assert_allclose(qdlab.results(trace)[result], reference(*arguments), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_ptxas_accepts_the_end(programs, name, tmp_path):
    ptxas = assembler.find("ptxas") or pytest.skip("needs ptxas, from the extra `ptx`")
    last = explore(programs, name, no_check=True).kernel().steps[-1]
    assert last.language == "ptx"
    assert (".entry" in last.text) == (name != "total")
    (tmp_path / "k.ptx").write_text(last.text)
    subprocess.run([ptxas, "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)


def test_execution_ends_at_the_ptx(programs):
    trace = qdlab.explore(programs / "matmul.mlir", arch="cpu")
    steps = trace.kernel().steps
    assert list(dict.fromkeys(step.stage for step in steps)) == ["frontend", "simplify", "offload", "lowering"]
    assert [step.name for step in steps if step.executed][-3:] == ["convert-gpu-to-nvvm", "mlir-to-llvmir", "nvptx"]
    assert all(step.check == "same" for step in steps)
    assert trace.message.endswith(" inputs.")
    assert trace.ran_on == "cpu (emulating the GPU grid)"
    assert steps[-1].text.count(".entry") == 2


def test_nothing_parallel_skips_offloading():
    trace = qdlab.explore("func.func @twice(%a: i32) -> i32 {\n  %b = arith.addi %a, %a : i32\n  return %b : i32\n}")
    assert trace.verdict == "agrees" and trace.ran_on == "cpu"
    assert "offload" not in {step.stage for step in trace.kernel().steps}
    assert any("Nothing in the module is parallel" in note for note in trace.notes)


def test_ir_keeps_its_source_line_down_to_llvm(programs):
    steps = explore(programs, "stencil", no_check=True).kernel().steps
    for step in steps[:-1]:
        uses = [op for op, line in zip(step.ops, step.lines, strict=True) if "math.exp" in line or "call " in line]
        assert {op.where.line for op in uses if "exp" in op.form.text} == {22}, step.name


def test_a_steps_command_reproduces_it(programs, mlir_opt_22):
    trace = qdlab.explore(programs / "row_sums.mlir", mlir_opt=mlir_opt_22, no_check=True)
    step = next(step for step in trace.kernel().steps if step.name == "gpu-kernel-outlining")
    printed = subprocess.run(shlex.split(step.command), cwd=programs, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == step.text.strip()


def test_a_saved_trace_is_the_same_and_holds_no_path(programs, tmp_path):
    trace = qdlab.explore(programs / "block_sums.mlir", save=tmp_path / "t.qdtrace")
    loaded = qdlab.load(tmp_path / "t.qdtrace").kernel().steps
    assert [(step.text, step.command) for step in loaded] == [(s.text, s.command) for s in trace.kernel().steps]
    assert not any(str(programs) in step.text + step.command for step in loaded)
