"""A finished trace is run again: for its values, with an edit, and from a file of one of its steps."""

import os
import subprocess
import sys

import pytest
from triton_programs import LAUNCHED, explore, program

import qdlab
from qdlab.errors import EditError


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    file = tmp_path_factory.mktemp("triton") / "add.qdtrace"
    explore(LAUNCHED, save=file)
    return qdlab.load(file)


def step_called(trace, name):
    return next(step for step in trace.kernel().steps if step.name == name)


def test_a_saved_trace_has_values(trace):
    values = qdlab.values(trace, step_called(trace, "tritongpu-coalesce"), at=1)
    assert any(each.shape == (64,) and each[:3].tolist() == [71, 72, 73] for each in values.values())


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("tritongpu-coalesce", "dense<7>", "dense<8>"),
        ("convert-nvvm-to-llvm", "constant(7 : i32)", "constant(8 : i32)"),
        ("default<O3>", ", 7\n", ", 8\n"),
        ("nvptx", ", 7;", ", 8;"),
    ],
)
def test_an_edit_that_changes_the_results_is_guilty(trace, name, old, new):
    step = step_called(trace, name)
    assert old in step.text
    edited = qdlab.edit(trace, step, step.text.replace(old, new))
    assert (edited.verdict, edited.guilty.name, edited.guilty.number) == ("miscompiled", "edit", step.number)
    assert qdlab.results(edited)["out_ptr"][99] == 107
    names = [[each.name for each in made.kernel().steps[step.number + 1 :]] for made in (edited, trace)]
    assert names[0] == [each for each in names[1] if each != "ptxas"]


def test_an_edit_that_changes_nothing_agrees_and_a_mistake_has_its_line(trace):
    step = step_called(trace, "triton-combine")
    edited = qdlab.edit(trace, step, step.text)
    assert (edited.verdict, edited.kernel().steps[step.number].text) == ("agrees", step.text)
    assert {op.where.line for op in edited.kernel().steps[-1].ops if op.where} >= {7, 8}
    with pytest.raises(EditError) as raised:
        qdlab.edit(trace, step, step.text.replace("tt.load", "tt.lode"))
    assert "tt.load" in step.lines[raised.value.line - 1]


@pytest.mark.parametrize(("name", "suffix"), [("triton-loop-unroll", ".ttir"), ("tritongpu-prefetch", ".ttgir")])
def test_a_file_of_ir_runs_on_given_arguments(trace, name, suffix, tmp_path):
    (file := tmp_path / f"add{suffix}").write_text(step_called(trace, name).text, newline="\r\n")
    opened = qdlab.explore(file, args=[[1, 2, 3, 4], [0, 0, 0, 0], 3], grid=1)
    assert (opened.verdict, opened.stdout) == ("agrees", "out_ptr = [8 9 10 0]\n"), opened.message
    load = next(op for op in opened.kernel().steps[0].ops if op.form.kind == "tt.load")
    assert "tt.load" in file.read_text().splitlines()[load.where.line - 1]


def test_a_file_that_triton_cannot_read_is_rejected_at_its_line(tmp_path):
    (file := tmp_path / "bad.ttir").write_text("tt.func public @k() {\n  tt.retrun\n}\n")
    opened = qdlab.explore(file)
    assert (opened.verdict, opened.failure.where.line) == ("rejected", 2)


def test_a_log_of_triton_s_passes_gets_a_verdict(tmp_path):
    compiling = """
        types = {"x_ptr": "*i32", "out_ptr": "*i32", "n": "i32", "BLOCK": "constexpr"}
        source = triton.compiler.ASTSource(add, types, {"BLOCK": 64})
        triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 80, 32))
    """
    (script := tmp_path / "add.py").write_text(program(LAUNCHED.partition("add[")[0]) + program(compiling))
    settings = {"MLIR_ENABLE_DUMP": "1", "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    with open(log := tmp_path / "passes.log", "w") as stream:
        subprocess.run([sys.executable, script], env=os.environ | settings, stderr=stream, check=True)
    opened = qdlab.explore(log)
    assert (opened.verdict, opened.kernel().name, opened.main) == ("agrees", "add", "add.py"), opened.message
    assert step_called(opened, "convert-triton-gpu-to-llvm").stage == "lowering"
    with pytest.raises(qdlab.QdlabError, match="no kernel called 'sub'"):
        qdlab.explore(log, entry="sub")
