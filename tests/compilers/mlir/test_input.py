"""Files as people save them, wrong calls, and compilers that fail."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import qdlab
from qdlab import cli, compilers
from qdlab.compilers.mlir import compiler
from qdlab.languages.mlir import process

SEVEN = "func.func @main() -> i32 {\n  %a = arith.constant 7 : i32\n  return %a : i32\n}\n"
X = np.ones(4, np.float32)


@pytest.mark.parametrize(
    "content",
    [
        SEVEN.replace("\n", "\r\n").encode(),
        SEVEN.encode("utf-8-sig"),
        SEVEN.encode("utf-16"),
        b"// caf\xe9\n" + SEVEN.encode(),
        b"// RUN: mlir-opt %s | FileCheck %s\n// -----\n" + SEVEN.encode(),
    ],
)
def test_ways_to_save_a_file(tmp_path, content):
    (tmp_path / "seven.mlir").write_bytes(content)
    trace = qdlab.explore(tmp_path / "seven.mlir", passes="cse")
    assert (trace.verdict, trace.stdout) == ("agrees", "7\n")


def test_separated_modules_are_judged_apart_at_their_own_lines():
    trace = qdlab.explore(f"{SEVEN}// -----\n{SEVEN.replace('7', '8')}", passes="cse")
    assert [(kernel.label, kernel.verdict) for kernel in trace.kernels] == [("main", "agrees"), ("main #2", "agrees")]
    assert trace.stdout == "7\n8\n"
    assert [op.where.line for op in trace.kernels[1].steps[0].ops if op.form.kind == "return"] == [8]


def test_locations_from_elsewhere_give_way_to_the_users_lines():
    trace = qdlab.explore(SEVEN.replace("7 : i32", '7 : i32 loc("model.py":90:1)'), passes="")
    assert [op.where.line for op in trace.kernel().steps[0].ops if op.form.kind == "arith.constant"] == [2]


@pytest.mark.parametrize(
    ("old", "new", "line", "column"), [("constant 7", "constant ?", 2, 22), ("-> i32", "-> i64", 3, 3)]
)
def test_an_error_is_shown_with_a_caret(old, new, line, column):
    text = SEVEN.replace(old, new)
    trace = qdlab.explore(text)
    assert (trace.verdict, trace.failure.where.line) == ("rejected", line)
    quoted, caret = (each.partition(" | ")[2] for each in trace.failure.details.splitlines()[:2])
    assert (quoted, caret.index("^") + 1) == (text.splitlines()[line - 1], column)


def test_choosing_the_entry():
    two = SEVEN.replace("main", "a") + SEVEN.replace("main", "b").replace("7", "8")
    assert "choose one of a, b with --entry" in qdlab.explore(two).message
    assert qdlab.explore(two, entry="b").stdout == "8\n"
    assert qdlab.explore(two.replace("@a", "private @a")).stdout == "8\n"
    assert qdlab.explore(two + SEVEN.replace("7", "9")).stdout == "9\n"
    with pytest.raises(qdlab.QdlabError, match="no function called c"):
        qdlab.explore(two, entry="c")


@pytest.mark.parametrize(
    ("passes", "steps"),
    [
        ("builtin.module(cse, func.func(affine-loop-tile{tile-sizes=2,4}, cse))", ["cse", "affine-loop-tile", "cse"]),
        ("affine-scalrep,affine-loop-unroll,symbol-dce", ["affine-scalrep", "affine-loop-unroll", "symbol-dce"]),
        ("--cse --affine-loop-tile=tile-size=4", ["cse", "affine-loop-tile"]),
    ],
)
def test_each_pass_is_a_step(passes, steps):
    assert [step.name for step in qdlab.explore(SEVEN, passes=passes).kernel().steps[1:]] == steps


def test_a_named_pipeline_is_taken_apart():
    steps = qdlab.explore(SEVEN, passes="buffer-deallocation-pipeline").kernel().steps
    assert "ownership-based-buffer-deallocation" in [step.name for step in steps]


def test_a_bare_pass_is_nested_where_it_belongs():
    step = qdlab.explore(SEVEN, passes="cse,affine-scalrep").kernel().steps[-1]
    assert "builtin.module(cse,func.func(affine-scalrep))" in step.command


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"passes": "canonicalise"}, "the nearest are canonicalize"),
        ({"passes": "cse{depth=2}"}, "no such option depth"),
        ({"passes": "func.func(cse"}, "not closed"),
        ({"mlir_opt": "no-such-opt"}, "not a program"),
        ({"quadrants": "1.3.0"}, "--quadrants is for Quadrants"),
        ({"args": [1.0, X]}, "gives 2, but @axpy"),
        ({"args": [X, X, X]}, "has rank 1, but %a is f32"),
        ({"args": [1.0, X, X.astype(float)]}, "dtype float64 and not float32, but %y"),
        ({"args": [1.0, X.reshape(2, 2), X]}, "has rank 2, but %x"),
        ({"args": [1.0, X[1:], X[:-1]]}, "overlap"),
        ({"args": "1,X,missing"}, "`missing` cannot be read"),
    ],
)
def test_a_wrong_call_is_refused(programs, options, said):
    with pytest.raises(qdlab.QdlabError, match=re.escape(said)):
        qdlab.explore(programs / "axpy.mlir", **options)


def test_shapes_and_integers_are_checked(programs):
    with pytest.raises(qdlab.QdlabError, match=r"has shape \(3, 4\), but %x"):
        qdlab.explore(programs / "block_sums.mlir", args=[np.ones((3, 4), np.int32), np.ones(3, np.int32)])
    with pytest.raises(qdlab.QdlabError, match="not an integer, but %n"):
        qdlab.explore(programs / "count_tiles.mlir", args=[2.5])


def test_a_strided_buffer_is_changed_in_place(programs):
    whole = np.zeros(8, np.float32)
    qdlab.explore(programs / "axpy.mlir", args={"a": 3, "x": X, "y": whole[::2]}, passes="cse")
    assert whole.tolist() == [3, 0] * 4


def test_made_up_inputs_repeat_and_do_not_fill_their_tiles(programs):
    first, second = (qdlab.explore(programs / "axpy.mlir", passes="cse") for _ in range(2))
    sizes = [launch.values[2].before.shape[0] for launch in first.kernel().launches]
    assert first.stdout == second.stdout
    assert len(set(sizes)) >= 3 and all(size % 2 for size in sizes) and max(sizes) > 128


def test_the_listed_passes_are_those_of_the_bindings():
    with process.borrow(time.monotonic() + 60) as child:
        for name in compiler.ask(child, "names"):
            try:
                compiler.ask(child, "expand", f"any({name})")
            except Exception as refusal:
                assert "does not refer" not in str(refusal), name


@pytest.mark.parametrize(
    ("action", "verdict", "said"),
    [
        ("os.abort()", "rejected", "killed by SIGABRT while running `bad`"),
        ("sys.exit('<stdin>:2:3: error: no luck')", "rejected", "`bad` fails: no luck (line 2)"),
        ("time.sleep(600)", "undecided", "while running `bad`"),
    ],
)
def test_a_failing_pass_is_named_and_the_steps_before_it_stay(own_opt, action, verdict, said):
    program = own_opt(bad=action)
    trace = qdlab.explore(SEVEN, passes="good,bad,late", mlir_opt=program, timeout=4)
    assert trace.verdict == verdict and said in trace.message
    assert [step.name for step in trace.kernel().steps] == ["parse", "good"]
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(program.parent) in str(each.info["cmdline"])]


def test_the_engine_comes_back_after_a_crash(own_opt):
    trace = qdlab.explore(SEVEN, passes="bad", mlir_opt=own_opt(bad="os.kill(os.getppid(), 11)"))
    assert trace.verdict == "rejected" and "SIGSEGV while running `bad`" in trace.message
    assert qdlab.explore(SEVEN).verdict == "agrees"


def test_a_dialect_of_ones_own_has_steps_and_a_verdict_where_it_runs(own_opt):
    text = "module {\n  func.func @main() -> i32 {\n    %a = toy.seven : i32\n    return %a : i32\n  }\n}\n"
    trace = qdlab.explore(text, passes="lower", mlir_opt=own_opt(lower=("toy.seven", "arith.constant 7")))
    assert trace.kernel().steps[1].changes and trace.stdout == "7\n"
    assert trace.verdict == "undecided" and "toy" in trace.message
    wrong = own_opt(lower=("toy.seven", "arith.constant 7"), bad=("7", "8"), good=("@main()", "@main( )"))
    trace = qdlab.explore(text, passes="lower,good", mlir_opt=wrong)
    assert trace.verdict == "agrees" and "`lower` were not judged" in trace.message
    assert qdlab.explore(text, passes="lower,bad", mlir_opt=wrong).guilty.name == "bad"


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(process, "is_installed", lambda: False)
    with pytest.raises(qdlab.QdlabError, match=re.escape("pip install 'qdlab[mlir]'")):
        qdlab.explore(SEVEN)


def test_nothing_outlives_a_killed_parent(own_opt, tmp_path):
    (tmp_path / "seven.mlir").write_text(SEVEN)
    program = own_opt(bad=f"open({str(tmp_path / 'started')!r}, 'w').close(); time.sleep(600)")
    command = [sys.executable, "-m", "qdlab", "seven.mlir", "--passes", "bad", "--mlir-opt", program]
    with subprocess.Popen(command, cwd=tmp_path) as parent:
        while not (tmp_path / "started").exists() and parent.poll() is None:
            time.sleep(0.05)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    deadline = time.monotonic() + 20
    while (alive := [each for each in children if _runs(each)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert children and not alive


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_command_line(programs, tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    assert cli.main([os.fspath(programs / "axpy.mlir"), "--args", f"-2,{tmp_path / 'x.npy'},[1,2,3,4]", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["stdout"] == "y = [-1.0 0.0 1.0 2.0]\n"
    assert cli.main([os.fspath(programs / "axpy.mlir"), "--print", "ptx"]) == 0
    assert ".entry axpy_kernel" in capsys.readouterr().out
    assert cli.main([os.fspath(programs / "count_tiles.mlir"), "--passes", "scf-for-loop-peeling{peel-front}"]) == 1


def test_telling_mlir_from_python(programs):
    assert {compilers.suffix_for(path.read_text()) for path in programs.glob("*.mlir")} == {".mlir"}
    assert compilers.suffix_for("#map = affine_map<(d0) -> (d0)>\nmodule {\n}") == ".mlir"
    assert {compilers.suffix_for(path.read_text()) for path in Path(qdlab.__file__).parent.rglob("*.py")} == {".py"}
