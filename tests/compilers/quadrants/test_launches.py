"""Which launches are checked, and what is said of the others."""

import json
import os

import psutil
import pytest
from programs import explore, program

import qdlab
from qdlab import cli
from qdlab.compilers.quadrants import request
from qdlab.views import output

LOOK_UP = """
    @qd.kernel
    def look_up(table: qd.types.ndarray(qd.i32, 2), column: qd.i32, turn: qd.i32) -> qd.i32:
        table[1, 1] = turn
        return table[0, column]
    table = np.zeros((2, {width}), np.int32)
    for turn in range(1, {count} + 1):
        look_up(table, {column}, turn)
"""


@pytest.fixture
def impatient(monkeypatch):
    """No time is allowed for checking every launch, and enough for those that stand out."""
    monkeypatch.setattr(request, "_SLOWDOWN", 0)
    monkeypatch.setattr(request, "_LEAST_ALLOWANCE", 0.5)


def test_the_budget_bounds_memory_and_not_the_number_of_launches():
    trace = explore(LOOK_UP.format(width=50_000, count=60, column=3), budget=2)
    assert trace.complete and trace.message.endswith("on 60 launches.")
    wrong = explore(LOOK_UP.format(width=50_000, count=60, column="50_000 * (turn == 47)"), budget=2)
    assert wrong.verdict == "user-error" and wrong.message.startswith("In launch 47,")


def test_there_need_be_room_for_only_one_launch():
    trace = explore(LOOK_UP.format(width=50_000, count=5, column="50_000 * (turn == 5)"), budget=0.9)
    assert trace.verdict == "user-error" and trace.message.startswith("In launch 5,")


def test_the_recorded_bytes_stay_within_the_budget():
    watch = """
    import os
    print(os.path.getsize(os.path.join(os.path.dirname(os.environ["QDLAB_ELSEWHERE"]), "memory")))
    """
    trace = explore(LOOK_UP.format(width=50_000, count=100, column=3) + watch, budget=4)
    assert trace.complete and 400_000 < int(trace.stdout) <= 4 << 20


def test_launches_that_do_not_fit_are_data_in_every_view_and_strict_refuses_them(tmp_path, capfd):
    body = LOOK_UP.format(width=4, count=3, column=3) + "    look_up(np.zeros((2, 400_000), np.int32), 0, 0)"
    trace = explore(body, budget=1, save=tmp_path / "k.qdtrace")
    said = "3 of 4 launches were checked: 1 did not fit --budget."
    assert (trace.verdict, trace.complete, [each.message for each in trace.kernel().omissions]) == (
        "agrees",
        False,
        [said],
    )
    shown = output.of(trace)
    assert all("agrees, in part" in each and "1 did not fit" in each for each in (shown.html, shown.text))
    assert cli.main([str(tmp_path / "k.qdtrace"), "--json"]) == 0
    found = json.loads(capfd.readouterr().out)
    assert not found["complete"] and found["kernels"][0]["omissions"] == [{"kind": "launches", "message": said}]
    assert cli.main([str(tmp_path / "k.qdtrace"), "--strict"]) == 3
    assert said in explore(body, budget=1, strict=True).message


def test_strict_takes_a_complete_agreement():
    assert explore(LOOK_UP.format(width=4, count=3, column=3), strict=True).verdict == "agrees"


SLOW = """
    @qd.kernel
    def step(x: qd.types.ndarray(qd.f32, 1), at: qd.types.ndarray(qd.i32, 1), mode: qd.i32):
        qd.loop_config(serialize=True)
        for i in range(200_000):
            x[0] += 1
        x[1] = qd.sqrt(x[2]) + x[at[0] + mode]
    x, at = np.zeros(8, np.float32), np.zeros(1, np.int32)
    for turn in range(1, 601):
        x[:], at[0], mode = 0, 0, 0
        {change}
        step({x}, at, mode)
"""


@pytest.mark.parametrize(
    ("change", "x", "launch"),
    [
        ("at[0] = 8 * (turn == 600)", "x", 600),
        ("mode = 8 * (turn == 555)", "x", 555),
        ("at[0] = 5", "x[: 4 if turn == 544 else 8]", 544),
    ],
    ids=["last", "new scalar", "new shape"],
)
def test_where_not_all_are_checked_those_that_stand_out_are(impatient, change, x, launch):
    trace = explore(SLOW.format(change=change, x=x))
    assert trace.verdict == "user-error" and trace.message.startswith(f"In launch {launch},")


def test_so_is_the_first_to_make_a_nan(impatient):
    trace = explore(SLOW.format(change="x[2] = -(turn == 533)", x="x"))
    assert trace.verdict == "agrees" and "--launches all" in trace.kernel().omissions[0].message
    assert "NaN" in trace.kernel().findings[0].message


def test_launches_all_insists(impatient):
    trace = explore(SLOW.format(change="at[0] = 8 * (turn == 577)", x="x"), launches="all")
    assert trace.verdict == "user-error" and trace.message.startswith("In launch 577,")


def test_running_out_of_time_is_undecided_with_the_true_count():
    trace = explore(SLOW.replace("200_000", "2_000_000").replace("601", "201").format(change="pass", x="x"), timeout=3)
    assert trace.verdict == "undecided" and "ran out after" in trace.message, trace.message
    assert 0 < int(trace.message.partition("after ")[2].split()[0]) < 200


ELSEWHERE = """
    import multiprocessing, subprocess, sys
    @qd.kernel
    def here() -> qd.i32:
        return 1
    @qd.kernel
    def there() -> qd.i32:
        return 2
    def work():
        qd.init(qd.cpu)
        {work}
    if sys.argv[1:]:
        work()
    elif __name__ == "__main__":
        qd.reset()
        {start}
        qd.init(qd.cpu)
        here()
"""
_POOL = "p = multiprocessing.get_context({!r}).Process(target=work); p.start(); p.join()"


@pytest.mark.parametrize(
    "start", [_POOL.format("fork"), _POOL.format("spawn"), "subprocess.run([sys.executable, __file__, 'x'])"]
)
def test_a_kernel_that_another_process_launches_is_undecided(start, tmp_path):
    (tmp_path / "k.py").write_text(program(ELSEWHERE.format(start=start, work="print(there())")))
    trace = qdlab.explore(tmp_path / "k.py")
    assert (trace.verdict, trace.complete) == ("undecided", False) and "2\n" in trace.stdout
    assert trace.message.startswith("Another process launched `there`,")
    assert qdlab.explore(tmp_path / "k.py", kernel="here").verdict == "agrees"


def test_another_process_that_launches_nothing_changes_nothing(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    start = "subprocess.run([sys.executable, __file__, 'x'])"
    (tmp_path / "k.py").write_text(program(ELSEWHERE.format(start=start, work="pass")))
    trace = qdlab.explore(tmp_path / "k.py")
    assert trace.complete and trace.stdout.count("mine\n") == 1


def test_endless_printing_fills_no_folder():
    trace = explore(
        """
        import os, sys, time
        for _ in range(600):
            print("x" * 100_000)
        time.sleep(0.5)
        print(os.fstat(1).st_size, file=sys.stderr)
        """
    )
    assert int(trace.stderr) <= 16 << 20 and trace.stdout.endswith("left out]\n")


def test_nothing_is_left_running_if_the_workers_parent_is_killed():
    trace = explore(
        """
        import os, subprocess, time
        child = subprocess.Popen(["sleep", "100"])
        print(os.getpid(), child.pid, os.path.dirname(os.environ["QDLAB_ELSEWHERE"]))
        time.sleep(0.3)
        os.kill(os.getppid(), 9)
        time.sleep(100)
        """
    )
    *pids, folder = trace.stdout.split()
    assert trace.verdict == "undecided"
    alive = [psutil.Process(pid) for pid in map(int, pids) if psutil.pid_exists(pid)]
    assert all(each.status() == "zombie" for each in psutil.wait_procs(alive, 2)[1])
    assert not os.path.exists(folder)
