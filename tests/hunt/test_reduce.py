import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import need_release, program

import qdlab
from qdlab.compilers.adapter import Program
from qdlab.compilers.python import edits as python_edits
from qdlab.compilers.quadrants import releases
from qdlab.compilers.reproducer import Reproducer
from qdlab.hunt import bisection, reduction
from qdlab.options import Options

BURIED = program(
    """
    import math
    CELLS = 48
    losses, worst, heat = qd.field(qd.f32, CELLS), qd.field(qd.f32, ()), qd.field(qd.f32, CELLS)
    @qd.func
    def cooled(v):
        return v * 0.5
    @qd.kernel
    def survey(rate: qd.f32, rounds: qd.i32):
        for i in range(CELLS):
            t = heat[i] + rate
            for _ in range(rounds):
                t = cooled(t) + i
            if t > 3:
                heat[i] = t
            qd.atomic_max(worst[None], losses[i])
    losses.fill(-math.inf)
    worst.fill(-math.inf)
    for step in range(2):
        survey(0.25, step)
    print(heat.to_numpy().sum(), worst[None])
    """,
    "fast_math=False",
)


def test_a_report_has_a_reduced_program_that_shows_the_fault_without_qdlab(tmp_path, monkeypatch):
    monkeypatch.setattr(releases, "finals", lambda _: (["1.3.0"], True))
    qdlab.explore(BURIED, quadrants=need_release("1.3.0"))
    reduced = qdlab.reduce()
    assert reduced.trace.guilty.name == "make_thread_local"
    assert reduction.count_lines(reduced.source) <= 14
    assert not any(word in reduced.source for word in ("heat[", "cooled", "rounds", "48", "qdlab"))

    monkeypatch.setattr(reduction, "reduce", None)  # the report takes the reduction that is there
    report = qdlab.report(folder=tmp_path / "bug")
    assert sorted(path.name for path in report.folder.iterdir()) == [
        "reduced.py",
        "report.md",
        "trace.html",
        "trace.qdtrace",
    ]
    for part in (
        "`make_thread_local`",
        "quadrants 1.3.0",
        "should be -inf",
        "```diff",
        "still wrong in 1.3.0",
        "make_thread_local=False",
    ):
        assert part in (report.folder / "report.md").read_text()
    plain = os.environ | {"PYTHONPATH": releases.folder_for("1.3.0", print)}
    shown = subprocess.check_output([sys.executable, report.folder / "reduced.py"], env=plain, text=True)
    assert shown.splitlines()[-1] == "worst: -3.4028235e+38 (should be -inf)"
    with pytest.raises(qdlab.QdlabError, match="already there"):
        qdlab.report(folder=tmp_path / "bug")


def test_an_interrupt_keeps_the_best_so_far():
    def progress(text):
        if text.endswith("try 5"):
            raise KeyboardInterrupt

    found = reduction.reduce(Reproducer(Program("k", BURIED), Options({"quadrants": need_release("1.3.0")})), progress)
    assert found.interrupted
    assert reduction.count_lines(found.source) < reduction.count_lines(BURIED)
    assert qdlab.explore(found.source, quadrants="1.3.0").guilty.name == "make_thread_local"


def test_a_program_that_agrees_has_nothing_to_reduce_or_report(tmp_path):
    right = program("@qd.kernel\ndef k():\n    pass\nk()\n")
    assert (qdlab.reduce(right).source, qdlab.report(right, tmp_path / "bug").folder) == (None, None)
    assert qdlab.reduce(right).message.startswith("There is nothing to reduce: every step agrees.")
    assert not list(tmp_path.iterdir())


def test_a_verdict_that_changes_from_run_to_run_is_flaky(tmp_path):
    first_time = (
        f"import os\nfirst = not os.path.exists({str(tmp_path / 'seen')!r})\nopen({str(tmp_path / 'seen')!r}, 'w')\n"
    )
    source = first_time + BURIED.replace("losses.fill(-math.inf)", "losses.fill(-math.inf if first else 0)")
    found = qdlab.reduce(source, quadrants=need_release("1.3.0"))
    assert (found.flaky, found.source) == (True, None)


def test_a_users_error_has_nothing_to_bisect():
    source = program("@qd.kernel\ndef k(a: qd.types.ndarray()) -> qd.f64:\n    return a[2]\nk(np.zeros(3)[:2])\n")
    found = bisection.bisect(Reproducer(Program("k", source), Options()), print)
    assert found.first_bad is None
    assert "the program's own" in found.message


def test_dropping_a_statement_takes_its_users_and_hollow_loops_along():
    source = "a = 1\nb = 2\nfor i in range(3):\n    c = a + i\n    print(c)\ndef f():\n    return a\nprint(b)\n"
    assert python_edits.without(source, [1]) == "b = 2\n\ndef f():\n    pass\nprint(b)\n"


def test_two_processes_fill_the_cache_at_once_after_a_killed_download(tmp_path):
    need_release("1.3.0")
    folder = tmp_path / sys.implementation.cache_tag
    (folder / "quadrants-1.3.0.partial" / "quadrants").mkdir(parents=True)
    code = "from qdlab.compilers.quadrants import releases; print(releases.folder_for('1.3.0', lambda _: None))"

    def fetch(_):
        return subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"QDLAB_CACHE": str(tmp_path)}, text=True
        )

    with ThreadPoolExecutor() as pool:
        assert set(pool.map(fetch, range(2))) == {f"{folder / 'quadrants-1.3.0'}\n"}
    assert (folder / "quadrants-1.3.0" / "quadrants" / "__init__.py").exists()
    assert not (folder / "quadrants-1.3.0.partial").exists()
