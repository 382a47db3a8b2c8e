"""Run Quadrants' own tests under `pytest --qdlab`, and report the verdicts, or what the plugin costs.

    python tests/benchmarks/upstream.py CHECKOUT RESULTS --quadrants 1.3.0 [--per-file 8] [--skip 8] [--only PATTERN]
    python tests/benchmarks/upstream.py CHECKOUT RESULTS --quadrants 1.3.0 --per-file 1 --cost

With `--arch cuda` they run on the virtual GPU, and a test that fails there has nothing to be run again on.
`--whole PATTERN` takes every test of some files, whatever `--per-file` says.
CHECKOUT is a clone of github.com/Genesis-Embodied-AI/quadrants at the release's tag. Each batch's result is kept
in the folder RESULTS, beside the faults' traces, so an interrupted run goes on where it stopped. A test that fails
with no fault is run again without qdlab. Tests marked slow are left out, as in Quadrants' own runner. The suite needs
pytest-xdist, pydantic, scipy and torch.
"""

import argparse
import collections
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from xml.etree import ElementTree

from qdlab.compilers.quadrants import releases

ACCUSATIONS = ("miscompiled", "backend", "user-error", "imprecise")
WARNINGS = ("overflows a signed", "makes a NaN", "widens the f32 literal", "cuts a gradient")
BATCH = 400
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--tb=line", "--rootdir=."]
PYTEST += ["-o", "addopts=", "-o", "pythonpath=tests"]


class Suite:
    def __init__(self, options):
        self.checkout, self.arch = options.checkout, options.arch
        path = os.pathsep.join(filter(None, [releases.folder_for(options.quadrants, print), os.getenv("PYTHONPATH")]))
        self.environment = os.environ | {"QD_WANTED_ARCHS": self.arch, "PYTHONPATH": path, "COLUMNS": "400"}
        self.plugin = ["--qdlab", "--qdlab-timeout=400", f"--qdlab-dir={options.results.resolve() / 'traces'}"]
        if self.arch == "cuda":
            self.plugin.append("--qdlab-arch=cuda")
        # The suite's conftest.py ends a worker after each failure. pytest-rerunfailures 15.1 then spins for ever.
        self.spread = [f"--numprocesses={options.jobs}", f"--max-worker-restart={BATCH}", "-pno:rerunfailures"]

    def run(self, words):
        return subprocess.run(
            [sys.executable, *PYTEST, *words], cwd=self.checkout, env=self.environment, text=True,
            capture_output=True, stdin=subprocess.DEVNULL,
        )  # fmt: skip

    def collect(self):
        tests = collections.defaultdict(list)
        done = self.run([*self.plugin, "--collect-only", "-m", "not slow", "tests/python"])
        if "::" not in done.stdout or "qdlab's checking process" in done.stdout:  # one file of 1.3.0 always fails
            sys.exit(f"The tests could not be collected:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        for line in done.stdout.splitlines():
            if re.match(r"tests/\S+\.py::", line):
                tests[line.partition("::")[0]].append(line)
        return tests

    def outcomes(self, words, tests):
        """How each test ends, and the properties that JUnit XML gives it."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.xml")
            done = self.run([*words, f"--junitxml={report}", *tests])
            cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else ()
        by_name = {junit_name(test): test for test in tests}
        found = {}
        for case in cases:
            if test := by_name.get(f"{case.get('classname')}.{case.get('name')}"):
                end = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
                found[test] = {each.get("name"): each.get("value") for each in case.iter("property")}
                found[test] |= {"end": "passed"} if end is None else {"end": end.tag, "said": end.get("message")}
        if not found:
            sys.exit(f"No test of this batch ran:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return found

    def judge(self, tests):
        found = self.outcomes([*self.plugin, *self.spread], tests)
        failed = failures(found)
        plain = self.outcomes(self.spread, failed) if failed and self.arch == "cpu" else {}
        for test in failed:
            found[test]["is_broken"] = test not in plain or plain[test]["end"] == "passed"
        return found

    def cost(self, tests):
        """Each run is one pytest, with no xdist, from its start to its end."""
        seconds, runs = {}, {}
        for name, words in (("without", []), ("with", self.plugin)):
            start = time.perf_counter()
            found = runs[name] = self.outcomes(words, tests)
            seconds[name] = time.perf_counter() - start
            ends = collections.Counter(each["end"] for each in found.values())
            print(f"{name} the plugin: {seconds[name]:.1f} s, {dict(ends)}", flush=True)
        print(f"ratio: {seconds['with'] / seconds['without']:.2f}")
        for test in failures(found):
            found[test]["is_broken"] = runs["without"][test]["end"] == "passed"
        return found


def failures(found):
    """The tests that fail with no fault."""
    failed = [test for test, each in found.items() if each["end"] in ("failure", "error")]
    return [test for test in failed if found[test].get("qdlab.verdict") not in ACCUSATIONS]


def junit_name(test):
    path, bracket, parameters = test.partition("[")
    return path.replace(".py::", ".").replace("::", ".").replace("/", ".") + bracket + parameters


def sample(tests, most, skip):
    """As many different test functions as fit, each with seeded parameters."""
    shuffled = random.Random(0).sample(tests, len(tests))
    turns = collections.Counter()
    ranked = []
    for test in shuffled:
        turns[function := test.partition("[")[0]] += 1
        ranked.append((turns[function], test))
    chosen = {test for _, test in sorted(ranked, key=lambda pair: pair[0])[skip:][:most]}
    return [test for test in tests if test in chosen]


def report(results):
    kernels = [
        (test, kernel) for test, each in results.items() for kernel in json.loads(each.get("qdlab.kernels", "[]"))
    ]
    launched = [(test, kernel) for test, kernel in kernels if kernel["verdict"] != "rejected"]
    verdicts = collections.Counter(kernel["verdict"] for _, kernel in launched)
    ends = collections.Counter(each["end"] for each in results.values())
    print(f"{len(results)} tests ({ends['passed']} passed, {ends['skipped']} skipped), {len(launched)} kernels")
    undecided = verdicts["undecided"] + verdicts["unchecked"]
    print(f"decided: {1 - undecided / max(len(launched), 1):.1%} {dict(verdicts)}")
    in_part = [kernel for _, kernel in launched if kernel["verdict"] == "agrees" and not kernel["complete"]]
    kinds = collections.Counter(each["kind"] for kernel in in_part for each in kernel["omissions"])
    print(f"agree in part: {len(in_part)} {dict(kinds)}")
    for words in WARNINGS:
        warned = [f"{test} {kernel['name']}" for test, kernel in launched if words in " ".join(kernel["warnings"])]
        print(f"{len(warned):5}  {words}: {', '.join(warned[:12])}")
    print("\nUndecided, by reason:")
    reasons = collections.Counter(
        re.sub(
            r"(`\w+)[^`]*`| at line \d+( of \S+?(?=[.,]? |\.$))?| \(S\d+\)",
            lambda m: f"{m[1]}`" if m[1] else "",
            kernel["message"],
        )
        for _, kernel in launched
        if kernel["verdict"] == "undecided"
    )
    for reason, count in reasons.most_common():
        print(f"{count:5}  {reason.removeprefix('qdlab cannot judge it: ')}")
    print("\nAccusations:")
    for test, kernel in launched:
        if kernel["verdict"] in ACCUSATIONS:
            print(f"{test} {kernel['name']}: {kernel['verdict']}: {kernel['message']}")
    print("\nTests that fail, and are not known to fail without qdlab:")
    for test, each in results.items():
        if each.get("is_broken"):
            print(f"{test}: {each['said'][:200]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--quadrants", required=True)
    parser.add_argument("--arch", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--whole", default="^$", help="every test of the files whose path matches this")
    parser.add_argument("--per-file", type=int, help="a seeded sample of at most this many tests from each file")
    parser.add_argument("--skip", type=int, default=0, help="leave out the tests that this --per-file would take")
    parser.add_argument("--only", default="", help="only the files whose path matches this")
    parser.add_argument("--jobs", type=int, default=1, help="workers of pytest-xdist")
    parser.add_argument("--cost", action="store_true", help="time the tests with the plugin and without")
    parser.add_argument("--report", action="store_true", help="report what has been run, and run no more")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    suite, index = Suite(options), options.results / "tests.index"
    if not index.exists():
        index.write_text(json.dumps(suite.collect()))
    files = json.loads(index.read_text())
    chosen = [
        test
        for file, tests in files.items()
        if re.search(options.only, file)
        for test in (tests if re.search(options.whole, file) else sample(tests, options.per_file, options.skip))
    ]

    if options.cost:
        return report(suite.cost(chosen))
    results = {}
    for start in range(0, len(chosen), BATCH):
        tests = chosen[start : start + BATCH]
        kept = options.results / f"{zlib.crc32(' '.join(tests).encode()):08x}.json"
        if not kept.exists() and not options.report:
            print(f"{start} of {len(chosen)}: {tests[0]}", flush=True)
            kept.with_suffix(".part").write_text(json.dumps(suite.judge(tests)))
            kept.with_suffix(".part").replace(kept)
        results |= json.loads(kept.read_text()) if kept.exists() else {}
    return report(results)


if __name__ == "__main__":
    main()
