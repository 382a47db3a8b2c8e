"""A program that asks for CUDA on a machine that has none."""

import pytest
from programs import program

import qdlab
from qdlab import api
from qdlab.compilers.adapter import Program
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.cuda import device

pytestmark = pytest.mark.skipif(device.here() is not None, reason="this machine has a GPU")
EMULATED = "cpu (emulating the GPU grid)"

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


def test_it_runs_once_on_the_cuda_back_end(tmp_path):
    body = TOTAL + f"    open({str(tmp_path / 'log')!r}, 'a').write('x')\n    print(total(a), a, qd.cfg.arch.name)"
    trace = qdlab.explore(for_cuda(body), sm=86, save=tmp_path / "k.qdtrace")
    assert (trace.verdict, trace.ran_on, trace.stdout) == ("agrees", EMULATED, "10 [1 2 3 4] cuda\n")
    assert (tmp_path / "log").read_text() == "x" and not trace.notes
    kernel = qdlab.load(tmp_path / "k.qdtrace").kernel()
    assert ".target sm_86" in ptx_of(kernel) and "\0" not in ptx_of(kernel)
    assert any(function.registers for function in kernel.functions)
    assert {step.check for step in kernel.steps if step.language == "ptx"} == {"same"}
    assert not any("make_cpu_multithreaded_range_for" in step.name for step in kernel.steps)


@pytest.mark.parametrize(
    ("asks", "options", "ran_on"),
    [
        ("cpu", {}, "cpu"),
        ("gpu", {}, EMULATED),
        ("cpu", {"arch": "cuda"}, EMULATED),
        ("cpu", {"sm": 75}, EMULATED),
        ("cuda", {"arch": "cpu"}, "cpu"),
    ],
)
def test_where_it_runs(asks, options, ran_on):
    trace = qdlab.explore(program(TOTAL + "    total(a)").replace("qd.cpu", f"qd.{asks}"), **options)
    assert (trace.verdict, trace.ran_on) == ("agrees", ran_on)


def test_asking_for_ptx_is_asking_for_cuda(capsys):
    qdlab.explore(program(TOTAL + "    total(a)"), print="ptx", no_check=True)
    assert capsys.readouterr().out.count("\n.target sm_") == 1


@pytest.mark.parametrize("sm", [80, 90])
def test_graphs_streams_sparse_fields_gradients_and_printing(sm):
    trace = qdlab.explore(for_cuda("""
        @qd.kernel(graph=True)
        def count(flag: qd.types.ndarray(qd.i32, 0), turns: qd.types.ndarray(qd.i32, 1)):
            while qd.graph.do_while(flag):
                for i in turns:
                    turns[i] += 1
                for _ in range(1):
                    flag[None] -= 1
        flag, turns = qd.ndarray(qd.i32, ()), qd.ndarray(qd.i32, 2)
        flag[None] = 3
        count(flag, turns)

        cells = qd.field(qd.i32)
        qd.root.pointer(qd.i, 8).dense(qd.i, 4).place(cells)
        @qd.kernel
        def active() -> qd.i32:
            n = 0
            for _ in cells:
                qd.atomic_add(n, 1)
            return n
        cells[5], cells[30] = 1, 1

        x, y = (qd.field(qd.f32, (), needs_grad=True) for _ in range(2))
        @qd.kernel
        def cube():
            y[None] = x[None] ** 3
        x[None] = 2
        with qd.ad.Tape(y):
            cube()

        @qd.kernel
        def say(n: qd.i32):
            print("kernel", n, 0.5)
        stream = qd.create_stream()
        say(7, qd_stream=stream)
        stream.synchronize()
        print(turns[1], active(), x.grad[None])
    """), sm=sm)  # fmt: skip
    assert (trace.verdict, trace.stdout) == ("agrees", "kernel 7 0.500000\n3 8 12.0\n"), trace.message


def test_denormals_are_the_gpus_and_not_the_hosts():
    trace = qdlab.explore(for_cuda("""
        @qd.kernel
        def halve(a: qd.types.ndarray(qd.f64, 1)):
            a[0] *= 0.5
        a = np.array([1 << 52], np.int64)
        halve(a.view(np.float64))
        print(a[0] == 1 << 51)
    """))  # fmt: skip
    assert trace.stdout == "True\n"


def test_a_mistake_is_still_rejected():
    trace = qdlab.explore(for_cuda("@qd.kernel\ndef wrong():\n    print(missing)\nwrong()"))
    assert trace.verdict == "rejected"


def test_a_call_that_is_not_implemented_fails_by_name():
    trace = qdlab.explore(for_cuda(TOTAL + """
    import ctypes
    print(ctypes.CDLL("libcuda.so").cuLinkCreate_v2(), total(a))
    """))  # fmt: skip
    assert trace.stdout == "801 10\n" and "it has no `cuLinkCreate_v2`" in trace.notes[0]


def test_a_second_run_has_the_same_ptx_and_compiles_none_of_it(tmp_path, monkeypatch):
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path))

    def run():
        trace = qdlab.explore(for_cuda(TOTAL + "    total(a)"), no_check=True)
        return ptx_of(trace.kernel()), set((tmp_path / "virtual-gpu").iterdir())

    assert run() == run()


def test_sm_on_the_cpu_is_said_to_have_no_effect():
    trace = qdlab.explore(for_cuda(TOTAL + "    total(a)"), arch="cpu", sm=86, no_check=True)
    assert trace.notes == ["--sm 86 has no effect with --arch cpu, which makes no PTX."]


def test_with_no_driver_it_runs_on_the_cpu_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path))
    monkeypatch.setenv("CC", "false")
    trace = qdlab.explore(for_cuda(TOTAL + "    total(a)"))
    assert (trace.verdict, trace.ran_on) == ("agrees", "cpu")
    assert "its CUDA code was not checked" in trace.message
    assert "`false` could not build the virtual GPU's driver" in trace.message


def test_a_program_that_needs_cusparse_runs_on_the_cpu_and_says_so(tmp_path):
    (tmp_path / "k.py").write_text(for_cuda("""
        print("start")
        builder = qd.linalg.SparseMatrixBuilder(2, 2, max_num_triplets=4)
        @qd.kernel
        def fill(b: qd.types.sparse_matrix_builder()):
            for i in range(2):
                b[i, i] += 2.0
        fill(builder)
        print(builder.build()[1, 1])
    """))  # fmt: skip
    shown = []

    class Listener(Observer):
        def output(self, text, stream):
            shown.extend([text] * (stream == "stdout"))

    trace = api.run(Program("k.py", path=str(tmp_path / "k.py")), Options(), Listener())
    assert (trace.verdict, trace.ran_on, trace.stdout) == ("agrees", "cpu", "start\n2.0\n")
    assert "".join(shown).split() == ["start", "2.0"]
    assert "was not checked: this machine has no GPU, and on the virtual one, it has no cuSPARSE" in trace.message


SPOILED = """
    from qdlab.execute.virtual_gpu.processor import Processor
    load = Processor.load
    def spoiled(self, text):
        is_ours = "double_" in text and ({always} or ".version 8.0" not in text)
        return load(self, text.replace("12345", "12346") if is_ours else text)
    Processor.load = spoiled
    @qd.kernel
    def double(a: qd.types.ndarray(qd.i32, 1)):
        for i in a:
            a[i] *= 2
        for i in a:
            a[i] ^= 12345
    double(np.arange(4, dtype=np.int32))
"""


def test_wrong_ptx_of_right_llvm_ir_is_blamed_on_nvptx():
    """qdlab's own PTX of the same LLVM IR is told apart by its version."""
    trace = qdlab.explore(for_cuda(SPOILED.format(always=False)))
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "nvptx"), trace.message
    assert "12345" in trace.kernel().steps[trace.kernel().guilty].text


def test_where_the_llvm_ir_may_be_wrong_no_pass_is_named():
    assert qdlab.explore(for_cuda(SPOILED.format(always=True))).verdict == "backend"


def test_code_is_loaded_whatever_the_program_has_mapped():
    trace = qdlab.explore(for_cuda("""
        import mmap
        @qd.kernel
        def scaled(x: qd.f32, by: qd.template()) -> qd.f32:
            return x * by
        kept = []
        for turn in range(1, 13):
            hole = mmap.mmap(-1, 4096 * turn)
            kept += [mmap.mmap(-1, 4096), mmap.mmap(-1, 3 << 30, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE)]
            filler = [mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE) for _ in range(3000)]
            kept += filler[1:]
            hole.close(), filler[0].close()
            print(scaled(2, turn + 0.25), end=" ")
    """), no_check=True)  # fmt: skip
    assert trace.failure is None and trace.stdout.endswith("24.5 ")
