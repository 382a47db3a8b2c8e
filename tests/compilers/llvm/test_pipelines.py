"""Real pipelines: llvmlite's `default<On>`, the user's `opt`, RUN lines and debug information."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from programs import need_program

import qdlab
from qdlab.compilers.llvm import pipeline, stepping
from qdlab.errors import QdlabError
from qdlab.languages.llvm import dumps

SAMESIGN = Path(__file__).parents[2] / "cases" / "programs" / "llvm" / "licm_keeps_samesign.ll"
SUMS = """\
static int square(int x) { return x * x; }
int sums(const int *x) {
  int total = 0;
  for (int i = 0; i < 100; i++)
    total += square(x[i] & 15);
  return total + x[1024];
}
"""
HALF = "define i32 @half(i32 %x) {\n  %y = sdiv i32 %x, 2\n  %z = add i32 %y, 0\n  ret i32 %z\n}\n"


@pytest.fixture
def opt():
    return need_program("opt-22")


def compiled(folder, source, *flags):
    (folder / "sums.c").write_text(source)
    front_end = ["-O2", "-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm"]
    subprocess.run([need_program("clang-22"), *front_end, *flags, "sums.c"], cwd=folder, check=True)
    return folder / "sums.ll"


def changed(trace):
    return [step.name for step in trace.kernel().steps if step.changes]


def test_a_default_pipeline_is_stepped_with_no_opt(tmp_path, monkeypatch):
    file = compiled(tmp_path, SUMS.replace("1024", "0"))
    monkeypatch.setenv("PATH", "")
    trace = qdlab.explore(file, passes="default<O3>")
    assert trace.verdict == "agrees", trace.message
    assert {"sroa", "inline", "loop-rotate", "indvars", "loop-vectorize"} <= set(changed(trace))
    assert not any("+" in step.name for step in trace.kernel().steps)
    assert all(step.seconds is not None for step in trace.kernel().steps[1:])
    assert "annotation-remarks" in [step.name for step in qdlab.explore(HALF, passes="default<O0>").kernel().steps]


def test_each_step_is_what_its_command_prints(tmp_path, opt):
    trace = qdlab.explore(compiled(tmp_path, SUMS), passes="default<O2>", opt=opt, no_check=True)
    for step in [step for step in trace.kernel().steps[1:] if step.changes][::6]:
        done = subprocess.run(shlex.split(step.command), cwd=tmp_path, capture_output=True, text=True, check=True)
        assert (done.stdout + done.stderr).partition("source_filename")[2] == step.text.partition("source_filename")[2]


def test_a_pass_that_llvmlite_lacks_takes_an_opt_from_the_path(opt, monkeypatch):
    trace = qdlab.explore(SAMESIGN, passes="instcombine,licm,globaldce", args=[3])
    assert any("llvmlite lacks `licm`" in note for note in trace.notes)
    assert [step.name for step in trace.kernel().steps][-2:] == ["licm", "globaldce"]
    with pytest.raises(QdlabError, match="has no pass `lcim`; the nearest is `licm`"):
        qdlab.explore(HALF, passes="lcim")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(QdlabError, match=r"llvmlite has no pass `licm`.*apt install llvm"):
        qdlab.explore(SAMESIGN, passes="licm")


def test_the_guilty_pass_of_a_large_module_gets_a_step_of_its_own(opt, tamper):
    def merged(request, answer):
        """As if the module were so large that only its last change is printed."""
        if request[0] == "step_through" and not request[-1]:
            for each in answer.executions[:-1]:
                each.text = None
        return answer

    tamper(merged)
    trace = qdlab.explore(SAMESIGN, passes="function(loop-mssa(licm),dce)", opt=opt, args=[-3])
    assert (trace.verdict, trace.guilty.name, trace.kernel().workaround) == ("miscompiled", "licm", "--skip licm")


def test_only_so_many_lines_are_printed():
    executions = [stepping.Execution(number, "a", "", changes=number % 2 == 0) for number in range(1, 2001)]
    chosen = stepping._chosen(executions, 30_000, [7])
    assert len(chosen) == 101 and {7, 2000} <= set(chosen)


def wrapped(folder, opt, script):
    program = folder / "my-opt"
    program.write_text(f'#!/bin/bash\nopt() {{ {opt} "$@"; }}\n{script}\n')
    program.chmod(0o755)
    return program


def test_a_patched_opt_is_blamed(tmp_path, opt):
    faulty = 'case "$*" in *passes=*) sed s/sdiv/udiv/ | opt "$@";; *) opt "$@";; esac'
    trace = qdlab.explore(HALF, passes="instsimplify", opt=wrapped(tmp_path, opt, faulty), args=[-8])
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "instsimplify")


def test_a_crash_keeps_the_steps_and_names_the_pass(tmp_path, opt):
    cut = 'opt "$@" 2>&1 >/dev/null | sed "/Running pass 2 /q" >&2'
    dying = f'case "$*" in *passes=*) {cut}; kill -SEGV $$;; esac; opt "$@"'
    trace = qdlab.explore(HALF, passes="instsimplify,gvn", opt=wrapped(tmp_path, opt, dying))
    assert trace.verdict == "rejected" and "crashed while running `gvn`" in trace.message
    assert changed(trace) == ["parse", "instsimplify"]


@pytest.mark.parametrize(("name", "said"), [("no-such-opt", "is not a program"), ("true", "does not answer")])
def test_a_wrong_opt_is_a_wrong_call(name, said):
    with pytest.raises(QdlabError, match=said):
        qdlab.explore(HALF, opt=name)


def test_a_run_line_is_offered_and_taken_without_its_files(opt, tmp_path):
    run = "; RUN: opt < %s -S -passes=instsimplify \\\n"
    run += f"; RUN: -mtriple=x86_64 -stats-file={tmp_path}/x 2>&1 | FileCheck %s\n"
    assert any("--passes run" in note for note in qdlab.explore(run + HALF, no_check=True).notes)
    trace = qdlab.explore(run + HALF, passes="run", opt=opt)
    assert (trace.verdict, changed(trace)) == ("agrees", ["parse", "instsimplify"])
    assert 'triple = "x86_64' in trace.kernel().steps[0].text and not list(tmp_path.iterdir())
    with pytest.raises(QdlabError, match="has none"):
        qdlab.explore(HALF, passes="run")


@pytest.mark.parametrize(
    ("given", "items", "flags"),
    [
        ("a, function(b<x;y>, c)", ("a", "function(b<x;y>,c)"), ()),
        ("opt -S in.ll -passes 'a,b' --verify-each -mcpu haswell -o out.ll", ("a", "b"), ("-mcpu=haswell",)),
        ("-O2", ("default<O2>",), ()),
        ("-licm -gvn -S", ("licm", "gvn"), ()),
    ],
)
def test_a_command_line_as_it_is_pasted(given, items, flags):
    chosen = pipeline.chosen(given, "", "")
    assert chosen == (items, flags) == pipeline.chosen(str(chosen), "", "")


def test_every_pass_of_the_default_pipelines_has_opts_name(opt):
    said = subprocess.run(
        [opt, "-passes=default<O3>,lto<O3>", "-print-pass-numbers", "-disable-output", SAMESIGN],
        capture_output=True,
        text=True,
    ).stderr
    known = set(re.findall(r"^  ([\w-]+)", subprocess.getoutput(f"{opt} --print-passes"), re.MULTILINE))
    names = {dumps.flag_of(line.split(" ", 4)[4].partition(" on ")[0]) for line in said.splitlines()}
    assert len(names) > 70 and names - {"", "coro-cond"} <= known


def test_debug_information_gives_the_lines_of_the_source(tmp_path):
    trace = qdlab.explore(file := compiled(tmp_path, SUMS, "-g"), passes="default<O2>", args=[[1] * 100])
    assert trace.sources["sums.c"] == SUMS and "line 6 of sums.c" in trace.message
    last = trace.kernel().steps[-1]
    assert {op.where for op in last.ops if op.form.kind == "mul"} == {("sums.c", 1)}
    assert "!DI" not in last.text and str(tmp_path) not in str(trace.sources)
    assert qdlab.explore(last.text, passes="", no_check=True).failure is None
    (tmp_path / "sums.c").write_text("// edited\n" + SUMS)
    stale = qdlab.explore(file, passes="", no_check=True)
    assert "sums.c" not in stale.sources and any("missing or has changed" in note for note in stale.notes)


def test_a_module_cannot_have_any_file_put_into_its_trace(tmp_path):
    file = compiled(tmp_path, SUMS, "-gdwarf-4")
    (tmp_path / "secret").write_text("secret")
    file.write_text(file.read_text().replace('filename: "sums.c"', 'filename: "secret"'))
    assert list(qdlab.explore(file, passes="", no_check=True).sources) == ["sums.ll"]
