import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from programs import explore, program

import qdlab
from qdlab import api
from qdlab.compilers.adapter import Program
from qdlab.observer import Observer
from qdlab.options import Options

GOOD = "@qd.kernel\ndef good() -> qd.i32:\n    return 3\nprint(good())\n"
ENDLESS = """
    flag = qd.field(qd.i32, 2)
    @qd.kernel
    def spin():
        while flag[0] >= 0:
            flag[1] = flag[1] * 3 + 1
            flag[0] = flag[1] & 7
            if flag[0] > 7:
                print("out")
            qd.atomic_add(flag[0], qd.random(qd.i32) & 1)
    print("spinning")
    spin()
"""


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("@qd.kernel\ndef bad():\n    x = nowhere + 1\nbad()\n", 10, "nowhere"),
        (
            "@qd.kernel\ndef bad():\n    x = qd.Vector([1, 2]) + qd.Vector([1, 2, 3])\nbad()\n",
            10,
            "unsupported operand",
        ),
    ],
)
def test_a_compile_error_is_at_the_users_line_with_the_steps_so_far(body, line, words):
    trace = explore(GOOD + body)
    assert (trace.verdict, trace.failure.where.line, trace.stdout) == ("rejected", line, "3\n")
    assert words in trace.message
    assert trace.kernel("good").verdict == "agrees"
    assert "qdlab" not in trace.failure.details


def test_python_errors():
    trace = explore("x = (1,\n")
    assert (trace.verdict, trace.failure.where.line) == ("rejected", 4)
    trace = explore(GOOD + "1 / 0\n")
    assert (trace.verdict, trace.failure.where.line, trace.kernel().verdict) == ("undecided", 8, "agrees")
    assert "ZeroDivisionError" in trace.message


def test_a_compiler_crash_keeps_the_steps_and_names_the_running_pass():
    trace = explore("""
        @qd.kernel
        def fold() -> qd.i32:
            low, minus = -2147483648, -1
            return qd.raw_div(low, minus) + qd.raw_mod(qd.i64(-9223372036854775807) - 1, qd.i64(minus))
        fold()
    """)
    assert (trace.verdict, trace.failure.kind) == ("rejected", "compiler-crash")
    assert "SIGFPE while compiling `fold`, in `constant_fold`" in trace.message
    assert len(trace.kernel().steps) > 3


def test_an_endless_kernel_stops_at_the_timeout_and_the_next_run_works():
    trace = explore(ENDLESS, timeout=4)
    assert (trace.verdict, trace.failure.kind, trace.stdout) == ("undecided", "timeout", "spinning\n")
    assert "(--timeout) in `spin`" in trace.message and trace.failure.where.line == 14
    assert trace.kernel().steps[-1].language == "asm"
    assert explore(GOOD).verdict == "agrees"


def test_a_timeout_in_a_host_loop_names_that_loop(tmp_path):
    (path := tmp_path / "wärts.py").write_text(program(GOOD + "while True: pass\n"), "utf-8")
    trace = qdlab.explore(path, timeout=3)
    assert (trace.failure.kind, trace.failure.where, trace.kernel().verdict) == ("timeout", ("wärts.py", 8), "agrees")
    assert "`good`" not in trace.failure.message


def test_an_interrupt_stops_an_endless_kernel():
    class Interrupter(Observer):
        def progress(self, message):
            if message.startswith("Running `spin` ("):
                os.kill(os.getpid(), signal.SIGINT)

    trace = api.run(Program("<source>", source=program(ENDLESS)), Options(timeout=60), Interrupter())
    assert (trace.failure.kind, trace.failure.message) == ("interrupt", "Interrupted in `spin`")
    assert trace.failure.where.line == 14
    assert explore(GOOD).verdict == "agrees"


def test_a_wild_write_that_kills_the_program_is_explained():
    trace = explore("""
        @qd.kernel
        def wild(a: qd.types.ndarray(qd.i64, 1)):
            for i in range(1, 2000):
                a[i * 1000000] = 1
        wild(np.zeros(4, np.int64))
    """)
    assert (trace.verdict, trace.failure.kind) == ("user-error", "crash")
    assert "writes `a[1000000]` at line 7, outside its shape (4,)" in trace.message


def test_nothing_outlives_a_killed_owner(tmp_path):
    (tmp_path / "spin.py").write_text(program(ENDLESS))
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "qdlab", tmp_path / "spin.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)}) as owner:
        assert owner.stdout.readline() == b"spinning\n"
        workers = psutil.Process(owner.pid).children(recursive=True)
        assert workers
        assert list(scratch.iterdir())
        owner.kill()

    def running():
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                if worker.status() != psutil.STATUS_ZOMBIE:
                    yield worker

    deadline = time.monotonic() + 30
    while list(running()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(running())
    assert not list(scratch.iterdir())


def test_wrong_calls():
    with pytest.raises(qdlab.QdlabError, match="no option quadrant; did you mean quadrants"):
        explore(GOOD, quadrant="1.3.0")
    with pytest.raises(qdlab.QdlabError, match="takes a release such as"):
        explore(GOOD, quadrants="--help")
    with pytest.raises(qdlab.QdlabError, match=r"Cannot read absent\.py"):
        qdlab.explore("absent.py")
