"""Each run is of a real pytest, on the modules in `suite/`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

import qdlab

SUITE = Path(__file__).with_name("suite")


class Case(NamedTuple):
    end: str
    text: str
    properties: dict

    @property
    def verdict(self):
        return self.properties.get("qdlab.verdict")

    @property
    def kernels(self):
        return [kernel["name"] for kernel in json.loads(self.properties["qdlab.kernels"])]


class Run:
    def __init__(self, folder, *words, command=("pytest",), **variables):
        shutil.copytree(SUITE, folder, dirs_exist_ok=True)
        self.folder, self.scratch = folder, folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        quiet = ("-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--strict-markers", "--junitxml=report.xml")
        environment = os.environ | {"TMPDIR": str(self.scratch), "COLUMNS": "200"} | variables
        line = [sys.executable, "-m", *command, *quiet, *words]
        done = subprocess.run(line, cwd=folder, env=environment, text=True, capture_output=True, timeout=400)
        self.status, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr

    def __getitem__(self, name):
        (case,) = (
            each for each in ElementTree.parse(self.folder / "report.xml").iter("testcase") if each.get("name") == name
        )
        end = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
        properties = {each.get("name"): each.get("value") for each in case.iter("property")}
        return Case("passed", "", properties) if end is None else Case(end.tag, end.text, properties)

    @property
    def counts(self):
        rows = self.stdout.partition("= qdlab =")[2].partition("ran on:")[0].splitlines()[2:]
        return {row[:16].strip(): tuple(map(int, row[16:].split())) for row in rows}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("suite"), "--qdlab", "shared.py", "apart.py")


def test_a_fault_fails_only_the_test_whose_launch_shows_it(run):
    cases = [run[f"test_pick[{at}]"] for at in (0, 4, 3)]
    assert [(case.end, case.verdict) for case in cases] == [
        ("passed", "agrees"),
        ("failure", "user-error"),
        ("passed", "agrees"),
    ]
    assert "user-error: The kernel reads `a[4]` at line 20 of shared.py, outside its shape (4,)." in cases[1].text
    assert run.status == 1


def test_a_fault_leaves_its_own_trace_and_page(run):
    case = run["test_floor_division"]
    assert (case.end, case.verdict, case.properties["qdlab.guilty"]) == ("failure", "miscompiled", "constant_fold")
    trace = qdlab.load(case.properties["qdlab.trace"])
    assert (trace.guilty.name, trace.main, list(trace.sources)) == ("constant_fold", "shared.py", ["shared.py"])
    assert [kernel.name for kernel in trace.kernels] == ["tile_of"] and trace.message in case.text
    assert "constant_fold" in Path(case.properties["qdlab.page"]).read_text()
    assert not list((run.folder / "qdlab-traces").glob("*test_pick-0*"))


def test_a_trace_holds_no_other_tests_source(run):
    case = run["test_in_unittest"]
    assert (case.end, case.verdict) == ("failure", "user-error")
    assert list(qdlab.load(case.properties["qdlab.trace"]).sources) == ["apart.py"]


def test_a_tests_own_failure_stands_and_gets_the_verdict(run):
    text = run["test_fails_by_itself"].text
    assert "assert -3 == -4" in text and "qdlab: miscompiled: `constant_fold`" in text


def test_the_runtime_outlives_a_replay(run):
    rounding = run["test_rounding"]
    assert json.loads(rounding.properties["qdlab.kernels"])[0]["workaround"] == "fast_math=False"
    after = run["test_goes_on_after_a_replay"]
    assert (after.end, after.verdict, after.kernels) == ("passed", "agrees", ["fill", "nearest"])
    assert run["test_keeps_its_own_code_after_a_replay"].end == "passed"


@pytest.mark.parametrize(
    ("name", "end", "verdict", "said"),
    [
        ("test_expected", "passed", "user-error", ""),
        ("test_expected_in_vain", "failure", "agrees", "expected `user-error`"),
        ("test_another_pass_expected", "failure", "miscompiled", "expected `offload` to be guilty"),
        ("test_expected_of_no_kernel", "failure", None, "no kernel was launched"),
        ("test_misspelt_marker", "error", None, "it was given 'wrong'"),
        ("test_unchecked", "passed", "unchecked", ""),
        ("test_known_to_fail", "skipped", "user-error", None),
        ("test_teardown", "error", "user-error", "reads `a[5]`"),
        ("test_no_kernel", "passed", None, ""),
        ("test_output_is_the_tests_own", "passed", "agrees", ""),
        ("test_explores", "passed", None, ""),
        ("test_another_process", "passed", "undecided", ""),
        ("test_expects_a_refusal", "passed", None, ""),
    ],
)
def test_each_kind_of_test(run, name, end, verdict, said):
    case = run[name]
    assert (case.end, case.verdict) == (end, verdict), case.text
    assert said is None or said in case.text


def test_kernels_from_an_import_and_from_an_earlier_runtime_are_checked(run):
    assert run["test_pick[0]"].kernels == ["pick", "fill"]
    assert run["test_starts_again"].kernels == ["share", "share"]


def test_cuda_is_there_for_qd_init_and_a_probe_finds_only_a_real_gpu(run):
    case = run["test_asks_for_cuda"]
    assert (case.end, case.verdict) == ("passed", "agrees") and case.properties["qdlab.ran_on"] != "cpu"


def test_the_summary_counts_verdicts_and_names_what_was_not_complete(run):
    assert run.counts == {
        "miscompiled": (3, 3),
        "user-error": (5, 5),
        "imprecise": (2, 2),
        "undecided": (1, 0),
        "agrees": (7, 10),
        "unchecked": (1, 1),
    }
    assert "Not complete (1):\n  apart.py::test_another_process: undecided: Another process" in run.stdout
    assert run["test_another_process"].properties["qdlab.complete"] == "false"
    assert not list(run.scratch.glob("qdlab-*")) and not run.stderr


def test_under_xdist_a_crash_gets_its_verdict_and_the_run_goes_on(tmp_path):
    run = Run(tmp_path, "--qdlab", "--qdlab-dir=faults", "-n1", "-knot hang", "fatal.py")
    crash, afterwards = run["test_crash"], run["test_afterwards"]
    assert "qdlab: user-error: The kernel writes `a[2147483647]`" in crash.text and "crashed in `poke`" in crash.text
    assert (crash.end, crash.verdict, afterwards.end, afterwards.verdict) == ("error", "user-error", "passed", "agrees")
    assert run.counts == {"user-error": (1, 1), "agrees": (1, 1)}
    (file,) = (tmp_path / "faults").glob("*.qdtrace")
    assert qdlab.load(file).verdict == "user-error"


def test_with_no_xdist_a_hang_ends_the_run_and_leaves_its_trace(tmp_path):
    run = Run(tmp_path, "--qdlab", "--qdlab-timeout=4", "fatal.py::test_hang")
    assert run.status == -signal.SIGKILL and "pytest ended in fatal.py::test_hang\nqdlab: " in run.stderr
    assert "stopped at the limit of 4 s (--timeout) in `spin` (line 29 of fatal.py)" in run.stderr
    assert len(list((tmp_path / "qdlab-traces").glob("*.html"))) == 1 and not list(run.scratch.glob("qdlab-*"))


def test_the_run_fails_if_the_checker_is_lost(tmp_path):
    (tmp_path / "test_lost.py").write_text(
        "import psutil\n"
        "from shared import fill\n"
        "def test_loses_it():\n"
        "    fill(1)\n"
        "    psutil.Process().children()[0].kill()\n"
        "def test_later():\n"
        "    fill(2)\n"
    )
    run = Run(tmp_path, "--qdlab", "test_lost.py")
    assert run.status == 1 and "qdlab's checking process has ended" in run.stdout and "= 1 failed in" in run.stdout
    assert run["test_loses_it"].verdict is None and not list(run.scratch.glob("qdlab-*"))


def test_strict_fails_what_is_not_complete_and_options_reach_the_compiler(tmp_path):
    (tmp_path / "conftest.py").write_text("import quadrants as qd\nqd.init(qd.cpu)\n")
    tests = ("shared.py::test_rounding", "apart.py::test_another_process")
    run = Run(tmp_path, "--qdlab", "--qdlab-strict", "--qdlab-init=fast_math=False", *tests)
    assert (run["test_rounding"].end, run["test_rounding"].verdict) == ("passed", "agrees")
    assert (run["test_another_process"].end, run["test_another_process"].verdict) == ("failure", "undecided")
    assert not list(run.scratch.glob("qdlab-*"))


def test_a_wrong_option_is_a_usage_error(tmp_path):
    run = Run(tmp_path, "--qdlab", "--qdlab-arch=tpu")
    assert (run.status, run.stderr.strip()) == (4, "ERROR: --qdlab-arch must be auto, cuda or cpu, not 'tpu'.")


def test_without_the_flag_nothing_is_imported_and_the_marker_is_known(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys, pytest\n"
        "@pytest.mark.qdlab('miscompiled')\n"
        "def test_light():\n"
        "    assert sorted(name for name in sys.modules if 'qdlab' in name) == ['qdlab', 'qdlab.pytest_plugin']\n"
    )
    run = Run(tmp_path, "test_light.py")
    assert run.status == 0 and "= qdlab =" not in run.stdout, run.stdout


def test_qdlab_gives_the_kernels_verdict_and_fails_when_a_test_does(tmp_path):
    (tmp_path / "test_wrong.py").write_text("from shared import fill\ndef test_wrong():\n    assert fill(1)\n")
    run = Run(tmp_path, "test_wrong.py", command=("qdlab", "-m", "pytest", "--json", "--"))
    summary = json.loads(run.stdout)
    assert (run.status, summary["verdict"]) == (1, "agrees") and "Some tests failed" in summary["notes"][0]
