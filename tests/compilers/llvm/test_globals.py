"""The check for globals that never reach the device, and the pass that cures them."""

import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

import qdlab
from qdlab.run.cuda import assembler

SCALED = (Path(__file__).parent / "programs" / "scaled.ll").read_text()
LAUNCH = "declare void @qdlab_launch(ptr, i32, i32, ...)\n"


def left_behind(trace):
    said = [trace.message, *(finding.message for finding in trace.kernel().findings)]
    return {name for name in ("base", "gain", "steps", "nothing") if any(f"`@{name}`" in each for each in said)}


@pytest.mark.parametrize(
    ("level", "names"),
    [("none", {"gain", "steps"}), ("literals", {"gain", "steps"}), ("casts", {"steps"}), ("all", set())],
)
def test_each_level_reaches_further(level, names):
    out = np.zeros(4, np.float32)
    trace = qdlab.explore(SCALED, args=[out], block=4, fold_globals=level, passes="instcombine")
    assert (left_behind(trace), trace.verdict) == (names, "miscompiled" if names else "agrees")
    np.testing.assert_array_equal(out, np.float32([0, 1, 4, 9]) * np.float32(1.1) * (not names))
    assert not trace.notes


def test_the_finding_names_the_read_the_store_and_the_ptx_line():
    trace = qdlab.explore(SCALED, block=4, fold_globals="none", passes="")
    for words in ("1.1 on the host and 0.0 on the device", "device at line 33", "`@start` at line 11", ".f32 gain;"):
        assert words in trace.message
    assert (trace.guilty.stage, [where.line for where in trace.kernel().locations]) == ("offload", [11, 33])


def test_the_ptx_assembles(tmp_path):
    ptxas = assembler.find("ptxas") or pytest.skip("needs ptxas, from the extra `ptx`")
    trace = qdlab.explore(SCALED.replace("@gain", "@.gain.0"), fold_globals="none", no_check=True)
    (tmp_path / "k.ptx").write_text(trace.kernel().steps[-1].text)
    subprocess.run([ptxas, "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)


def test_shared_memory_and_a_grid_of_two_axes():
    text = """@tile = addrspace(3) global [2 x i32] undef
define ptx_kernel void @swap(ptr addrspace(1) %rows) {
%x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n%y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
%cell = getelementptr [2 x i32], ptr addrspace(1) %rows, i32 %y, i32 %x\n%mine = load i32, ptr addrspace(1) %cell
%to = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @tile to ptr), i32 %x\nstore i32 %mine, ptr %to
call void @llvm.nvvm.barrier0()\n%other = xor i32 %x, 1
%from = getelementptr i32, ptr addrspace(3) @tile, i32 %other\n%theirs = load i32, ptr addrspace(3) %from
store i32 %theirs, ptr addrspace(1) %cell\nret void\n}"""
    rows = np.arange(6, dtype=np.int32).reshape(3, 2)
    assert qdlab.explore(text, args=[rows], grid="1,3", block=2, passes="instcombine").verdict == "agrees"
    assert rows.tolist() == [[1, 0], [3, 2], [5, 4]]
    racy = text.replace("call void @llvm.nvvm.barrier0()", "")
    assert qdlab.explore(racy, args=[rows], grid="1,3", block=2, passes="").verdict == "user-error"


def test_each_block_has_shared_memory_of_its_own():
    text = """@count = addrspace(3) global i32 undef\n@one = constant i32 1
define ptx_kernel void @k(ptr %out) {
call void @llvm.memcpy.p3.p0.i64(ptr addrspace(3) @count, ptr @one, i64 4, i1 false)
%old = load i32, ptr addrspace(3) @count\n%new = add i32 %old, 1\nstore i32 %new, ptr addrspace(3) @count
store i32 %new, ptr %out\nret void\n}"""
    trace = qdlab.explore(text, args=[[0]], grid=3, passes="")
    assert (trace.verdict, trace.stdout) == ("agrees", "out = [2]\n")


def test_a_module_that_cannot_run_is_still_checked():
    text = SCALED.replace("entry:", "entry:\n  call void @runtime()") + "declare void @runtime()"
    trace = qdlab.explore(text, fold_globals="none", passes="")
    assert (trace.verdict, left_behind(trace)) == ("miscompiled", {"gain", "steps"})
    assert qdlab.explore(text, passes="").verdict == "undecided"


@pytest.mark.parametrize(("value", "verdict"), [("", "miscompiled"), (" = 0f3F8CCCCD", "undecided")])
def test_with_the_ptx_of_another_compiler(value, verdict, tmp_path):
    file = tmp_path / "other.ptx"
    file.write_text(f".global .f32 _gain_0{value};\n.entry scale() {{\nld.global.f32 %f1, [_gain_0];\n}}\n")
    trace = qdlab.explore(SCALED.replace("@gain", "@.gain.0").replace("ptx_kernel", ""), ptx=file)
    assert trace.verdict == verdict
    assert ("Line 1 of other.ptx" in trace.message) == (verdict == "miscompiled")
    assert "@steps" not in trace.message


def test_a_global_that_the_device_writes_first_is_no_finding():
    text = SCALED.replace("  %gain = load", "  store float 2.0, ptr @gain\n  %gain = load")
    assert left_behind(qdlab.explore(text, block=4, fold_globals="none", passes="")) == {"steps"}


PROGRAM = """
import gpu
{}
@gpu.kernel
def read(out):
    out[0] = G
out = [0]
read(out, grid=1, block=1)
print(out[0])
{}
"""


@pytest.mark.parametrize(
    ("before", "after", "printed", "is_copied"),
    [
        ("def f():\n  print(1)\n  return 5\nG = f()", "", "1 5", True),
        ("G = 1", "G = 2\nread(out, grid=1, block=1)\nprint(out[0])", "1 2", True),
        ("G = 1", "for i in range(2):\n  G += 1\n  read(out, grid=1, block=1)\n  print(out[0])", "1 2 3", True),
        ("G = 0\nfor i in range(30000):\n  G += 2", "", "60000", True),
        ("def f(n):\n  t = [i * i for i in range(n)]\n  return t[-1]\nG = f(9)", "print(G)", "64 64", False),
    ],
    ids=["impure", "assigned again", "in a loop", "past the budget", "pure"],
)
def test_what_cannot_be_folded_is_copied(before, after, printed, is_copied):
    trace = qdlab.explore(PROGRAM.format(before, after), passes="")
    assert (trace.verdict, trace.stdout.split()) == ("agrees", printed.split())
    assert any("Copied" in note for note in trace.notes) == is_copied


def test_the_host_still_sees_a_global_before_it_is_set():
    text = """@g = global i32 0
define i32 @get() {\n%v = load i32, ptr @g\nret i32 %v\n}
define ptx_kernel void @k(ptr %out) {\n%v = call i32 @get()\nstore i32 %v, ptr %out\nret void\n}
define { i32, i32 } @main() {
%out = alloca i32\n%early = call i32 @get()\nstore i32 7, ptr @g
call void (ptr, i32, i32, ...) @qdlab_launch(ptr @k, i32 1, i32 1, ptr %out)
%late = load i32, ptr %out
%a = insertvalue { i32, i32 } zeroinitializer, i32 %early, 0\n%b = insertvalue { i32, i32 } %a, i32 %late, 1
ret { i32, i32 } %b\n}\n"""
    trace = qdlab.explore(text + LAUNCH, fold_globals="literals")
    assert (trace.verdict, trace.stdout) == ("agrees", "0 7\n")


WIDTHS = {"i8": 8, "i32": 32, "i64": 64, "float": 32, "double": 64}
SPECIAL = [0.0, -0.0, 0.1, -2.5, 1e-42, 3e38, 16777217.0, float("inf"), float("nan")]


def random_initialiser(rng, name):
    """Straight-line code that is defined on every value. Gives its lines, and its result with the type."""
    kind, value = "i64", str(rng.getrandbits(rng.choice([4, 30, 63])) * rng.choice([1, -1]))
    if rng.random() < 0.5:
        kind, value = "double", f"0x{np.float64(rng.choice(SPECIAL)).view(np.uint64):016X}"
    lines = []
    for step in range(rng.randint(1, 6)):
        to = rng.choice([each for each in WIDTHS if each != kind])
        wider = WIDTHS[to] > WIDTHS[kind]
        if rng.random() < 0.5 and kind[0] == "i":
            verb = rng.choice(["add", "sub", "mul", "xor", "sdiv", "urem", "srem", "shl", "ashr", "lshr"])
            to, text = kind, f"{verb} {kind} {value}, {rng.randint(1, 7)}"
        elif rng.random() < 0.5 and kind[0] != "i":
            verb, other = rng.choice(["fadd", "fsub", "fmul", "fdiv"]), rng.choice(["-0.0", "3.0", "0.375", "-7.0"])
            to, text = kind, rng.choice([f"{verb} {kind} {value}, {other}"] * 4 + [f"fneg {kind} {value}"])
        elif kind[0] == "i":
            verbs = ["sitofp", "uitofp"] if to[0] != "i" else ["sext", "zext"] if wider else ["trunc"]
            text = f"{rng.choice(verbs)} {kind} {value} to {to}"
        elif to[0] == "i":
            to, text = f"i{WIDTHS[kind]}", f"bitcast {kind} {value} to i{WIDTHS[kind]}"
        else:
            text = f"{'fpext' if wider else 'fptrunc'} {kind} {value} to {to}"
        kind, value = to, f"%{name}.{step}"
        lines.append(f"{value} = {text}")
    return lines, kind, value


@pytest.mark.parametrize("seed", range(3))
def test_folded_values_are_the_executed_ones_bit_for_bit(seed):
    rng, count = random.Random(seed), 100
    variables, host, copies = [], [], []
    for at in range(count):
        lines, kind, value = random_initialiser(rng, f"v{at}")
        variables.append(f"@g{at} = global {kind} zeroinitializer")
        host += [*lines, f"store {kind} {value}, ptr @g{at}"]
        copies += [f"%p{at} = getelementptr i64, ptr %out, i32 {at}", f"%w{at} = load {kind}, ptr @g{at}"]
        copies.append(f"store {kind} %w{at}, ptr %p{at}")
    launch = "call void (ptr, i32, i32, ...) @qdlab_launch(ptr @k, i32 1, i32 1, ptr %device)"
    kernel = ["define ptx_kernel void @k(ptr %out) {", *copies, "ret void", "}"]
    run = ["define void @run(ptr %out, ptr %device) {", *host, *copies, launch, "ret void", "}"]
    executed, folded = np.zeros(count, np.uint64), np.zeros(count, np.uint64)
    text = "\n".join([*variables, *kernel, *run, LAUNCH])
    trace = qdlab.explore(text, entry="run", args=[executed, folded], passes="")
    assert (trace.verdict, trace.notes) == ("agrees", [])
    assert trace.kernel().steps[1].text.count(".folded = ") == count
    assert np.count_nonzero(executed) > count / 2
    np.testing.assert_array_equal(folded, executed)
