"""A program that asks for CUDA on a machine that has none."""

import ctypes
import json
import os
import subprocess
import sys

import pytest
from programs import program

import qdlab
from qdlab.compilers.quadrants.cuda import driver
from qdlab.run.cuda import device

pytestmark = pytest.mark.skipif(device.here() is not None, reason="this machine has a GPU")

TOTAL = """
    @qd.kernel
    def total(a: qd.types.ndarray(qd.i32, 1)) -> qd.i32:
        s = 0
        for i in a:
            a[i] += 1
            qd.atomic_add(s, a[i])
        return s
    a = np.arange(4, dtype=np.int32)
"""


def for_cuda(body, init=""):
    return program(body, init).replace("qd.cpu", "qd.cuda")


def ptx_of(kernel):
    return next(step for step in kernel.steps if step.phase == "ptx").text


def test_the_cuda_pipeline_branches_off_and_ends_in_ptx(tmp_path):
    trace = qdlab.explore(for_cuda(TOTAL + "    print(total(a), a)"), sm=86, save=tmp_path / "k.qdtrace")
    assert (trace.verdict, trace.ran_on, trace.stdout) == ("agrees", "cpu", "10 [1 2 3 4]\n")
    assert "compiled for sm_86 and not run" in trace.notes[-1]
    kernel = qdlab.load(tmp_path / "k.qdtrace").kernel()
    assert ".target sm_86" in ptx_of(kernel)
    assert "\0" not in ptx_of(kernel)
    assert any(function.registers for function in kernel.functions)
    assert not kernel.findings

    cuda = [step for step in kernel.steps if step.phase.endswith("(CUDA)")]
    offload = next(step for step in kernel.steps if step.name == "offload")
    assert (cuda[0].name, cuda[0].parent) == ("offload", offload.parent)
    assert "block_dim=128" in cuda[0].text
    assert not any("make_cpu_multithreaded_range_for" in step.name for step in cuda)
    assert "nvptx64" in cuda[-1].text
    assert {step.check for step in cuda if step.language == "quadrants"} == {"same"}

    shared = {op.id for step in kernel.steps[: offload.number] for op in step.ops}
    on_cpu = {op.id for step in kernel.steps[: cuda[0].number] for op in step.ops}
    assert {op.id for step in cuda for op in step.ops} & on_cpu <= shared


def test_host_code_takes_the_same_turns_and_has_its_effects_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "doomed").touch()
    source = for_cuda(TOTAL + """
    import ctypes, os
    x, y = qd.field(qd.i32, 2), qd.ndarray(qd.f32, 2)
    @qd.kernel
    def count(y: qd.types.ndarray()):
        x[0] += 1
        y[1] += 0.5
    @qd.kernel(graph=True)
    def last(flag: qd.types.ndarray(qd.i32, 0)):
        while qd.graph.do_while(flag):
            for _ in range(1):
                flag[None] -= 1
    with open("log", "a") as log:
        log.write(f"{total(a)}\\n")
    os.mkdir("made")
    os.remove("doomed")
    libc = ctypes.CDLL(None)
    libc.write(libc.open(b"native", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), b"x", 1)
    assert total(a) == 14 and a[3] == 5
    while x[0] < 3:
        count(y)
    assert y[1] == 1.5 and x.to_numpy()[0] == 3
    flag = qd.ndarray(qd.i32, ())
    flag[None] = 2
    last(flag)
    """)  # fmt: skip
    trace = qdlab.explore(source, no_check=True)
    assert trace.failure is None
    for kernel in trace.kernels:
        assert f".entry {kernel.name}_" in ptx_of(kernel)
    assert [kernel.name for kernel in trace.kernels] == ["total", "count", "last"]
    assert (tmp_path / "log").read_text() == "10\n"
    has_landlock = ctypes.CDLL(None).syscall(444, None, 0, 1) > 0
    assert (tmp_path / "native").read_text() == "x" or not has_landlock


def test_a_program_that_starts_a_process_starts_it_once(tmp_path):
    source = for_cuda(TOTAL + f"""
    import subprocess
    subprocess.run(["sh", "-c", "echo once >> {tmp_path}/log"], check=True)
    total(a)
    """)  # fmt: skip
    trace = qdlab.explore(source)
    assert trace.verdict == "agrees"
    assert (tmp_path / "log").read_text() == "once\n"
    assert "the program stops at line 14" in trace.kernel().steps[-1].text


def test_a_kernel_for_the_gpu_alone_is_not_rejected():
    trace = qdlab.explore(for_cuda("""
        @qd.kernel
        def mirror(a: qd.types.ndarray(qd.f32, 1)):
            qd.loop_config(block_dim=32)
            for i in range(32):
                tile = qd.simt.block.SharedArray((32,), qd.f32)
                tile[i] = a[i]
                qd.simt.block.sync()
                a[i] = tile[31 - i]
        mirror(np.arange(32, dtype=np.float32))
    """))  # fmt: skip
    assert (trace.verdict, trace.ran_on) == ("undecided", "cpu")
    assert "`mirror` compiles for CUDA but not for the CPU" in trace.message
    assert "bar.sync" in ptx_of(trace.kernel())


def test_what_goes_wrong_only_for_cuda_is_a_warning():
    trace = qdlab.explore(for_cuda("""
        @qd.kernel
        def running_sum(a: qd.types.ndarray(qd.i32, 1)):
            qd.loop_config(serialize=True)  # on a GPU, this does not hold for a loop over an array
            for i in a:
                if i > 0:
                    a[i] = a[i] + a[i - 1]
        running_sum(np.ones(8, np.int32))
    """))  # fmt: skip
    assert trace.verdict == "agrees"
    [warning] = trace.kernel().findings
    assert warning.message.startswith("In the CUDA pipeline")
    assert "race" in warning.message


def test_a_mistake_is_still_rejected():
    trace = qdlab.explore(for_cuda("@qd.kernel\ndef wrong():\n    print(missing)\nwrong()"))
    assert trace.verdict == "rejected"


def test_asking_for_ptx_is_asking_for_cuda(capsys):
    qdlab.explore(program(TOTAL + "    total(a)"), print="ptx", no_check=True)
    assert capsys.readouterr().out.count("\n.target sm_") == 1


def test_the_ptx_step_says_why_there_is_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path))
    monkeypatch.setenv("CC", "false")
    trace = qdlab.explore(for_cuda(TOTAL + "    total(a)"))
    assert trace.verdict == "agrees"
    last = trace.kernel().steps[-1]
    assert last.phase == "ptx"
    assert "`false` could not build the compile-only CUDA driver" in last.text


def on_a_dead_device(tmp_path, body, *options):
    """Quadrants takes the compile-only driver for a GPU here. This shows the recording, and nothing about hardware."""
    (tmp_path / "libcuda.so").symlink_to(driver.library(sys.path))
    (tmp_path / "k.py").write_text(for_cuda(body))
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-m", "qdlab", tmp_path / "k.py", "--json", *options]
    return json.loads(subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, check=False).stdout)


def test_a_device_that_computes_nothing_is_a_faulty_back_end(tmp_path):
    found = on_a_dead_device(tmp_path, TOTAL + "    total(a)", "--sm", "75")
    assert (found["verdict"], found["ran_on"], found["stdout"]) == ("backend", "cuda (no device)", "")
    assert "10 executed, 0 in the real run" in found["message"]
    assert any(function["registers"] for function in found["kernels"][0]["functions"])
    assert "--sm 75 has no effect: Quadrants makes PTX for its GPU, which is sm_90." in found["notes"]


def test_the_ptx_of_a_replay_is_made_with_fast_math_off(tmp_path):
    body = """
        @qd.kernel
        def ratio(a: qd.f32, b: qd.f32) -> qd.f32:
            return a / b
        ratio(1, 3)
        qd.cfg.print_kernel_asm = True  # so only what is compiled from here on is written to this folder
    """
    assert on_a_dead_device(tmp_path, body)["verdict"] == "backend"
    replays = [file.read_text() for file in sorted(tmp_path.glob("*.ptx"))]
    assert "div.rn." in replays[0] and "div.approx" not in replays[0]
    assert "div.approx" in replays[-1]  # under another option, with `fast_math` back on
