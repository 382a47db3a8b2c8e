"""Skipping a pass, editing a step, comparing and reducing, for MLIR and LLVM."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import need_program

import qdlab
from qdlab import cli, tools
from qdlab.errors import QdlabError

pytest.importorskip("torch_mlir")

PROGRAMS = Path(__file__).parents[1] / "cases" / "programs"
SAMESIGN, SAXPY = PROGRAMS / "llvm" / "licm_keeps_samesign.ll", PROGRAMS / "mlir" / "saxpy.mlir"
PEAK = PROGRAMS / "llvm" / "maxnum_skips_tail.ll"
FUSION = {
    "source_or_path": PROGRAMS / "mlir" / "pivot_row_update.mlir",
    "passes": "cse,affine-loop-fusion,lower-affine",
}
RISING = [[float(n) for n in range(27)]]
KERNEL = """
define ptx_kernel void @k(ptr %out) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %at = getelementptr i32, ptr %out, i32 %i
  %v = add i32 %i, 70
  store i32 %v, ptr %at
  ret void
}
"""


def names(trace):
    return [step.name for step in trace.kernel().steps]


def edited(trace, step, old, new, tmp_path, **options):
    text = trace.kernel().steps[step].text
    assert old in text
    (tmp_path / "edit").write_text(text.replace(old, new))
    qdlab.save(trace, tmp_path / "saved.qdtrace")
    return qdlab.explore(tmp_path / "saved.qdtrace", edit=f"{step}={tmp_path / 'edit'}", **options)


def test_the_guilty_pass_is_skipped_unasked():
    assert qdlab.explore(**FUSION).kernel().workaround == "--skip affine-loop-fusion"
    trace = qdlab.explore(**FUSION, skip="affine-loop-fusion")
    assert (trace.verdict, trace.skipped) == ("agrees", ("affine-loop-fusion",))
    assert names(trace) == ["parse", "cse", "lower-affine"]


def test_a_pass_is_skipped_within_a_default_pipeline():
    trace = qdlab.explore(PEAK, passes="default<O2>", args=RISING)
    assert (trace.stdout, trace.kernel().workaround) == ("23.0\n", "--skip loop-vectorize")
    both = tools.skip(trace, "loop-vectorize")
    assert [(side.label, side.verdict) for side in both.sides] == [
        ("all passes", "miscompiled"),
        ("no loop-vectorize", "agrees"),
    ]


def test_the_command_shows_both_runs_and_json_only_one(capfd):
    words = [str(FUSION["source_or_path"]), "--passes", FUSION["passes"], "--skip", "affine-loop-fusion"]
    assert cli.main(words) == 0
    assert "The results differ between all passes and no affine-loop-fusion" in capfd.readouterr().out
    assert cli.main([*words, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["verdict"] == "agrees"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"source_or_path": SAXPY, "skip": "cze"}, "has no pass `cze`; the nearest is `cse`"),
        ({"source_or_path": SAXPY, "skip": "nvptx"}, "`nvptx` cannot be left out"),
        ({"source_or_path": PEAK, "skip": "gvm", "passes": "default<O2>"}, "the nearest is `gvn`"),
        ({"source_or_path": PEAK, "skip": "always-inline", "passes": "default<O0>"}, "LLVM requires it"),
        ({"source_or_path": PEAK, "skip": 3}, "takes the names of passes"),
    ],
)
def test_a_pass_that_cannot_be_skipped(options, said):
    with pytest.raises(QdlabError, match=said):
        qdlab.explore(**options, no_check=True)


def test_an_edit_of_mlir_goes_on_to_ptx_and_keeps_its_lines(tmp_path):
    trace = qdlab.explore(SAXPY)
    harmless = edited(trace, 2, "module {", "\n\n\nmodule {", tmp_path)
    assert (harmless.verdict, harmless.kernel().edited) == ("agrees", 2)
    assert names(harmless) == [*names(trace)[:2], "edit", *names(trace)[3:]]
    for ours, theirs in zip(harmless.kernel().steps, trace.kernel().steps, strict=True):
        assert ours.text == theirs.text
        assert {op.where for op in ours.ops if "mul" in op.form.kind} == {
            op.where for op in theirs.ops if "mul" in op.form.kind
        }
    wrong = edited(trace, 2, "arith.addf", "arith.subf", tmp_path)
    assert (wrong.verdict, wrong.guilty.name) == ("miscompiled", "edit") and "sub" in wrong.kernel().steps[-1].text
    assert edited(trace, names(trace).index("mlir-to-llvmir"), "fadd", "fsub", tmp_path).guilty.name == "edit"
    assert names(first := edited(trace, 0, "arith.addf", "arith.subf", tmp_path))[:2] == ["parse", "edit"]
    assert first.guilty.name == "edit"


def test_the_rest_of_a_default_pipeline_runs_on_an_edit(tmp_path):
    trace = qdlab.explore(PEAK, passes="default<O2>", args=RISING)
    at = trace.guilty.number
    again = edited(trace, at - 3, "ret", "ret", tmp_path)
    assert names(again)[at - 2 : at + 1] == names(trace)[at - 2 : at + 1] and again.guilty.name == "loop-vectorize"
    steps = trace.kernel().steps
    undone = edited(trace, at, steps[at].text, steps[at - 1].text, tmp_path)
    assert (undone.verdict, undone.stdout) == ("agrees", "26.0\n") and "slp-vectorizer" in names(undone)[at:]
    assert names(qdlab.edit(undone, at, undone.kernel().steps[at].text)) == names(undone)


@pytest.mark.parametrize("name", ["sroa", "offload"])
def test_an_edit_of_a_kernel_reaches_its_ptx(name, tmp_path):
    trace = qdlab.explore(KERNEL, block=4, passes="sroa,instcombine")
    wrong = edited(trace, names(trace).index(name), ", 70", ", 71", tmp_path)
    assert wrong.guilty.name == "edit" and ", 71" in wrong.kernel().steps[-1].text


@pytest.mark.parametrize(("source", "old"), [(SAXPY, "arith.addf"), (KERNEL, "store")])
def test_a_mistake_in_an_edit_is_shown_at_its_line(source, old, tmp_path):
    trace = qdlab.explore(source, passes="sccp")
    line = next(at for at, text in enumerate(trace.kernel().steps[1].lines, 1) if old in text)
    with pytest.raises(QdlabError, match=f"Line {line} of the edit"):
        edited(trace, 1, old, f"{old}x", tmp_path)


def test_a_saved_trace_does_not_start_the_program_that_it_names(tmp_path):
    opt = need_program("opt-22")
    trace = qdlab.explore(SAMESIGN, passes="licm,loop-deletion", opt=opt, args=[-3])
    with pytest.raises(QdlabError, match="name it with --opt"):
        edited(trace, trace.guilty.number, "samesign", "", tmp_path)
    mended = edited(trace, trace.guilty.number, "samesign", "", tmp_path, opt=opt)
    assert (mended.verdict, names(mended)[-1]) == ("agrees", "loop-deletion")


def test_a_step_of_a_log_is_edited(tmp_path):
    command = [need_program("opt-22"), SAMESIGN, "-disable-output", "-passes=licm", "-print-changed"]
    trace = qdlab.explore(subprocess.run(command, capture_output=True, text=True).stderr, args=[-3])
    assert edited(trace, trace.guilty.number, "samesign", "", tmp_path).verdict == "agrees"


def test_two_files_are_compared_whatever_they_call_things(tmp_path, capfd):
    function = "define void @{0}(ptr %{0}, i8 %x) {{\n  %y = {1}\n  store i8 %y, ptr %{0}\n  ret void\n}}\n"
    for name, body in {"a": "mul i8 %x, 2", "b": "shl i8 %x, 1", "c": "shl i8 %x, 2"}.items():
        (tmp_path / f"{name}.ll").write_text(function.format(name, body))
    assert "The results are the same" in qdlab.compare(tmp_path / "a.ll", tmp_path / "b.ll").message
    assert cli.main(["compare", str(tmp_path / "a.ll"), "--json", str(tmp_path / "c.ll")]) == 0
    assert "The results differ between a.ll and c.ll" in json.loads(capfd.readouterr().out)["message"]


def test_llvm_ir_is_reduced_and_reported(tmp_path):
    opt = need_program("opt-22")
    busy = "  %n1 = add i32 %n, 1\n  %noise = call i32 @noise(i32 %n)\n  %more.noise = xor i32 %noise, %i\n"
    text = SAMESIGN.read_text().replace("  %n1 = add i32 %n, 1\n", busy)
    text += "define internal i32 @noise(i32) {\n  %2 = mul i32 %0, 3\n  ret i32 %2\n}\n"
    report = qdlab.report(text, tmp_path / "report", passes="function(sroa,loop-mssa(licm),dce)", opt=opt, args=[-3])
    reduced = (tmp_path / "report" / "reduced.ll").read_text()
    assert (
        reduced.startswith("; RUN: opt %s -S -passes=licm\n")
        and "noise" not in reduced
        and "```llvm" in report.markdown
    )
    assert [each.item() for each in np.load(tmp_path / "report" / "arguments.npz").values()] == [-3]
    assert " = -3\n" in report.markdown and "own `--opt`" in report.markdown
    assert qdlab.explore(reduced, passes="run", opt=opt, args=[-3]).guilty.name == "licm"


def test_further_runs_leave_the_arrays_alone():
    x, y = np.float32([1, 2]), np.float32([10, 20])
    assert "results are the same" in qdlab.compare(SAXPY, passes=("cse", "sccp"), args=[2.0, x, y]).message
    assert y.tolist() == [10, 20]
