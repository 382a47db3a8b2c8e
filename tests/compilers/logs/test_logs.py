"""Logs that real compilers print here, and what people do to them."""

import subprocess
from pathlib import Path

import pytest
from programs import need_program

import qdlab
from qdlab.errors import QdlabError

PROGRAMS = Path(__file__).parents[2] / "cases" / "programs"
SAMESIGN = PROGRAMS / "llvm" / "licm_keeps_samesign.ll"
OVERWRITE = PROGRAMS / "mlir" / "short_vector_overwrite.mlir"
SCALREP = "--pass-pipeline=builtin.module(func.func(cse,canonicalize,affine-scalrep),lower-affine,symbol-dce)"
WHOLE = "--mlir-print-ir-module-scope --mlir-disable-threading"
PEAK = """
float peak(const float *v) {
  float best = 0;
  for (long i = 0; i < 27; i++) best = __builtin_fmaxf(best, v[i]);
  return best;
}
"""
TABLES = """
int puts(const char *);
static int weight(int k) { switch (k & 3) { case 0: return 7; case 1: return 3; case 2: return 9; } return 4; }
static __attribute__((noinline)) int first(const int *p, int unused) { return *p & 255; }
int total(const int *x) {
  int sum = first(x + 1, 3), zeros[40];
  for (int i = 0; i < 40; i++) zeros[i] = 0;
  for (int i = 0; i < 33; i++) zeros[x[i] & 31] += weight(x[i]);
  return sum + zeros[3];
}
"""


@pytest.fixture
def log(tmp_path):
    pytest.importorskip("torch_mlir")

    def make(program, *words, source=None):
        """What the command prints on both of its streams."""
        if source:
            (tmp_path / "in.c").write_text(source)
        command = [need_program(program), *(word for each in words for word in str(each).split())]
        done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        (tmp_path / "run.log").write_bytes(done.stdout)
        return tmp_path / "run.log"

    return make


def blame(trace):
    return trace.verdict, trace.guilty and trace.guilty.name


@pytest.mark.parametrize(
    "flags",
    [
        "--mlir-print-ir-after-all",
        "--mlir-print-ir-before-all",
        "--mlir-print-ir-before-all --mlir-print-ir-after-all",
        "--mlir-print-ir-after-all --mlir-print-op-generic",
        f"--mlir-print-ir-after-all {WHOLE}",
        f"--mlir-print-ir-before-all {WHOLE} --mlir-print-debuginfo",
    ],
)
def test_mlirs_fault_is_blamed_from_its_log(log, flags):
    trace = qdlab.explore(log("mlir-opt-22", OVERWRITE, SCALREP, flags))
    assert blame(trace) == ("miscompiled", "affine-scalrep"), trace.message
    assert (OVERWRITE.name in trace.sources) == ("debuginfo" in flags)


@pytest.mark.parametrize("when", ["after", "before"])
def test_a_folder_of_dumps(log, tmp_path, when):
    log("mlir-opt-22", OVERWRITE, SCALREP, f"--mlir-print-ir-{when}-all --mlir-print-ir-tree-dir=tree")
    assert blame(qdlab.explore(tmp_path / "tree")) == ("miscompiled", "affine-scalrep")


@pytest.mark.parametrize(
    "flags",
    ["-print-after-all", "-print-changed", "-print-changed=quiet", "-print-after-all -print-module-scope"],
)
def test_opts_fault_is_blamed_from_its_log(log, flags):
    trace = qdlab.explore(log("opt-22", SAMESIGN, "-S -passes=licm", flags), args=[-3])
    assert blame(trace) == ("miscompiled", "licm"), trace.message


@pytest.mark.parametrize("flag", ["-print-after-all", "-print-before-all", "-print-changed"])
def test_clangs_fault_is_blamed_from_its_log(log, flag):
    file = log("clang-22", "-Os -march=haswell -c in.c -mllvm", flag, source=PEAK)
    trace = qdlab.explore(file, args=[[float(n) for n in range(27)]])
    assert blame(trace) == ("miscompiled", "loop-vectorize"), trace.message


@pytest.mark.parametrize(
    ("clang", "flag"),
    [("clang", "-print-after-all"), ("clang-22", "-print-after-all"), ("clang-22", "-print-before-all")],
)
def test_no_step_of_a_sound_compilation_differs(log, clang, flag):
    """Its passes add a table and a declaration, and change a signature, in dumps that show one function."""
    trace = qdlab.explore(log(clang, "-O3 -c in.c -mllvm", flag, source=TABLES), entry="total")
    kernel = trace.kernel()
    assert (trace.verdict, trace.complete, kernel.findings) == ("agrees", False, []), trace.message
    assert sum(step.check == "same" for step in kernel.steps if step.changes) > 30


def test_a_broken_promise_is_not_blamed_on_a_pass(log):
    punning = """
    static __attribute__((noinline)) int both(int *i, float *f) { *i = 1; *f = 0; return *i; }
    int pun(int *p) { return both(p, (float *)p); }
    """
    trace = qdlab.explore(log("clang-22", "-O2 -S -emit-llvm in.c -mllvm -print-changed", source=punning), args=[[5]])
    assert trace.verdict in ("undecided", "user-error"), trace.message


def test_the_last_pass_of_a_log_of_befores_is_not_called_right(log):
    passes = "--pass-pipeline=builtin.module(cse,canonicalize,func.func(affine-scalrep))"
    trace = qdlab.explore(log("mlir-opt-22", OVERWRITE, passes, "--mlir-print-ir-before-all"))
    assert (trace.verdict, trace.complete) == ("agrees", False) and "`affine-scalrep` did" in trace.message


def test_passes_that_are_not_in_the_log_blame_none_that_is(log):
    passes = "--pass-pipeline=builtin.module(cse,func.func(affine-scalrep),cse)"
    for flags in ("--mlir-print-ir-after=cse", "--mlir-print-ir-after=cse --mlir-print-ir-before=cse"):
        trace = qdlab.explore(log("mlir-opt-22", OVERWRITE, passes, flags))
        assert trace.verdict == "undecided" and "passes that the log does not show" in trace.message


def test_two_compilations_are_two_kernels(log, tmp_path):
    function = "func.func @f(%x: i32) -> i32 {{\n %y = arith.{} %x, %x : i32\n return %y : i32\n}}\n"
    (tmp_path / "two.mlir").write_text("// -----\n".join(map(function.format, ("addi", "muli"))))
    trace = qdlab.explore(
        log("mlir-opt-22", "two.mlir --split-input-file --cse --canonicalize --mlir-print-ir-after-all")
    )
    assert [(kernel.label, kernel.verdict) for kernel in trace.kernels] == [("f", "agrees"), ("f #2", "agrees")]


def test_a_function_within_a_gpu_module_is_replaced_in_place(log, tmp_path):
    (tmp_path / "gpu.mlir").write_text("""
        gpu.module @kernels {
          gpu.func @k(%x: memref<f32>) kernel {
            %dead = memref.load %x[] : memref<f32>
            gpu.return
          }
        }""")
    passes = "--pass-pipeline=builtin.module(symbol-privatize,gpu.module(gpu.func(cse)))"
    trace = qdlab.explore(log("mlir-opt-22", "gpu.mlir", passes, "--mlir-print-ir-after-all"), no_check=True)
    first, last = trace.kernel().steps
    assert last.lines == [line for line in first.lines if "memref.load" not in line] != first.lines


def test_a_dialect_that_nobody_knows_has_steps_and_diffs():
    dump = "// -----// IR Dump After Weave (loom-weave{}) //----- //\nloom.thread @t {{\n{}  loom.done\n}}\n\n"
    trace = qdlab.explore(dump.format("", "  %0 = loom.spin\n") + "some remark\n" + dump.format("-more", ""))
    _, step = trace.kernel().steps
    assert (trace.verdict, step.name, step.changes.removed) == ("undecided", "loom-weave-more", 1)


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_a_log_as_it_is_saved(log, tmp_path, encode):
    text = log("mlir-opt-22", OVERWRITE, SCALREP, "--mlir-print-ir-after-all").read_text()
    noisy = "$ make\n" + text.replace("\n\n// -----", "\nwarning: é {\n[3/9] Building\n// -----")
    (tmp_path / "stderr.txt").write_bytes(encode(noisy))
    assert blame(qdlab.explore(tmp_path / "stderr.txt")) == ("miscompiled", "affine-scalrep")


@pytest.mark.parametrize("prefix", ["2026-03-09T21:13:{:02}.5Z ", "[{}] ", "#8 {}.41 ", "build\tTest\t{}: "])
def test_a_log_from_ci_has_a_prefix_on_each_line(log, prefix):
    logs = {
        "affine-scalrep": ("mlir-opt-22", OVERWRITE, SCALREP, "--mlir-print-ir-after-all"),
        "licm": ("opt-22", SAMESIGN, "-disable-output -passes=licm -print-changed"),
    }
    for guilty, command in logs.items():
        file = log(*command)
        lines = enumerate(file.read_text().splitlines())
        file.write_text("".join(f"{prefix.format(at)}{line}".rstrip() + "\n" for at, line in lines), "utf-8-sig")
        assert blame(qdlab.explore(file)) == ("miscompiled", guilty)


@pytest.mark.parametrize(
    "command",
    [
        ("mlir-opt-22", OVERWRITE, SCALREP, "--mlir-print-ir-after-all"),
        ("opt-22", SAMESIGN, "-disable-output -O1 -print-after-all -print-module-scope"),
    ],
)
def test_a_log_that_is_cut_short_keeps_its_whole_steps(log, command):
    file = log(*command)
    text = file.read_text()
    whole = [step.name for step in qdlab.explore(file, no_check=True).kernel().steps]
    fourth = [at for at in range(len(text)) if text.startswith("IR Dump", at)][3]
    for end in range(fourth + 60, text.index("\n}", fourth), 23):
        file.write_text(text[:end])
        trace = qdlab.explore(file, no_check=True)
        assert [step.name for step in trace.kernel().steps] == whole[:3]
    assert "cut short" in " ".join(trace.notes)


def test_a_module_of_many_functions_has_a_kernel_for_each(log, tmp_path):
    function = "define i32 @f{}(i32 %x) {{\n  %y = add i32 %x, 0\n  ret i32 %y\n}}\n"
    (tmp_path / "many.ll").write_text("".join(map(function.format, range(20))))
    file = log("opt-22", "many.ll -disable-output -passes=instsimplify,dce -print-changed")
    trace = qdlab.explore(file)
    assert len(trace.kernels) == 20 and "--entry" in trace.message
    assert [step.name for step in trace.kernel("f7").steps] == ["log", "instsimplify", "dce"]
    assert qdlab.explore(file, entry="f7").verdict == "agrees"


def test_what_is_no_log_or_too_large_is_refused(tmp_path):
    file = tmp_path / "run.log"
    file.write_text("make: nothing to be done\n")
    with pytest.raises(QdlabError, match="has no whole dump of IR"):
        qdlab.explore(file)
    with file.open("ab") as sparse:
        sparse.truncate((1 << 30) + 1)
    with pytest.raises(QdlabError, match="larger than 1 GiB"):
        qdlab.explore(file)
