"""Run Quadrants' own tests under qdlab, and report the verdicts.

    python tests/benchmarks/upstream.py CHECKOUT RESULTS --quadrants 1.3.0 [--per-file 8] [--skip 8] [--only PATTERN]

With `--arch cuda` they run on the virtual GPU, and a test that fails there has nothing to be run again on.
`--whole PATTERN` takes every test of some files, whatever `--per-file` says.
CHECKOUT is a clone of github.com/Genesis-Embodied-AI/quadrants at the release's tag. Each batch's result is kept
in the folder RESULTS, so an interrupted run goes on where it stopped. A test that fails is run again without qdlab.
Tests marked slow are left out, as in Quadrants' own runner. The suite needs pytest-xdist, pydantic, scipy and torch.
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
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from qdlab.compilers.quadrants import releases

ACCUSATIONS = ("miscompiled", "backend", "user-error", "imprecise")
WARNINGS = ("overflows a signed", "makes a NaN", "widens the f32 literal", "cuts a gradient")
BATCH = 40
PYTEST = ["-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--tb=line"]
PYTEST += ["-o", "addopts=", "-o", "pythonpath=tests"]


class Suite:
    def __init__(self, checkout, release, arch):
        self.checkout, self.arch = checkout, arch
        self.environment = os.environ | {"QD_WANTED_ARCHS": arch, "QD_OFFLINE_CACHE": "0", "COLUMNS": "400"}
        path = [releases.folder_for(release, print), os.environ.get("PYTHONPATH")]
        self.plain = self.environment | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
        self.under_qdlab = ["-m", "qdlab", "-m", "pytest", "--quadrants", release, "--json", "--timeout", "400", "--"]

    def run(self, command, environment, timeout):
        return subprocess.run(
            [sys.executable, *command], cwd=self.checkout, env=environment, text=True, capture_output=True,
            timeout=timeout, stdin=subprocess.DEVNULL,
        )  # fmt: skip

    def collect(self):
        command = [*self.under_qdlab, *PYTEST, "--collect-only", "-m", "not slow", "--rootdir=.", "tests/python"]
        listed = json.loads(self.run(command, self.environment, 900).stdout)["stdout"]
        tests = collections.defaultdict(list)
        for line in listed.splitlines():
            if re.match(r"tests/\S+\.py::", line):
                tests[line.partition("::")[0]].append(line)
        return tests

    def outcomes(self, start, tests, environment):
        """Which of the tests pass, which skip, and the command's output."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.xml")
            done = self.run([*start, *PYTEST, "--rootdir=.", f"--junitxml={report}", *tests], environment, 1500)
            cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else ()
        ends = {case.get("name"): {child.tag for child in case} & {"failure", "error", "skipped"} for case in cases}
        passed, skipped = (
            {test for test in tests if ends.get(test.rpartition("::")[2]) == end} for end in (set(), {"skipped"})
        )
        return passed, skipped, done.stdout

    def judge(self, tests):
        passed, skipped, output = self.outcomes(self.under_qdlab, tests, self.environment)
        failed = [test for test in tests if test not in passed | skipped]
        broken = self.outcomes(["-m", "pytest"], failed, self.plain)[0] if failed and self.arch == "cpu" else failed
        if not (passed or skipped or broken):
            sys.exit(f"No test of this batch passes, even without qdlab:\n{output[:3000]}")
        summary = json.loads(output) if output.startswith("{") else {"kernels": [], "message": "qdlab itself failed"}
        return {
            "tests": len(tests),
            "passed": len(passed),
            "skipped": len(skipped),
            "broken": sorted(broken),
            "message": summary["message"],
            "failures": re.findall(r"^(?:FAILED|ERROR) .*", summary.get("stdout", ""), re.MULTILINE),
            "kernels": summary["kernels"],
        }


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
    kernels = [(file, kernel) for file, result in results.items() for kernel in result["kernels"]]
    launched = [(file, kernel) for file, kernel in kernels if kernel["verdict"] != "rejected"]
    verdicts = collections.Counter(kernel["verdict"] for _, kernel in launched)
    tests, passed, skipped = (sum(each[key] for each in results.values()) for key in ("tests", "passed", "skipped"))
    print(f"{tests} tests ({passed} passed, {skipped} skipped), {len(launched)} kernels")
    print(f"decided: {1 - verdicts['undecided'] / max(len(launched), 1):.1%} {dict(verdicts)}")
    in_part = [kernel for _, kernel in launched if kernel["verdict"] == "agrees" and not kernel["complete"]]
    kinds = collections.Counter(each["kind"] for kernel in in_part for each in kernel["omissions"])
    print(f"agree in part: {len(in_part)} {dict(kinds)}")
    for words in WARNINGS:
        warned = [f"{file} {kernel['name']}" for file, kernel in launched if words in " ".join(kernel["warnings"])]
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
    for file, kernel in launched:
        if kernel["verdict"] in ACCUSATIONS:
            print(f"{file} {kernel['name']}: {kernel['verdict']}: {kernel['message']}")
    print("\nTests that fail, and are not known to fail without qdlab:")
    for result in results.values():
        if result["broken"]:
            print(*result["failures"] or result["broken"], f"  ({result['message'][:200]})", sep="\n")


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
    parser.add_argument("--jobs", type=int, default=1, help="batches to run at a time")
    parser.add_argument("--report", action="store_true", help="report what has been run, and run no more")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    suite, index = Suite(options.checkout, options.quadrants, options.arch), options.results / "tests.index"
    if not index.exists():
        index.write_text(json.dumps(suite.collect()))
    files = json.loads(index.read_text())
    chosen = [
        test
        for file, tests in files.items()
        if re.search(options.only, file)
        for test in (tests if re.search(options.whole, file) else sample(tests, options.per_file, options.skip))
    ]

    def batch(start):
        tests = chosen[start : start + BATCH]
        kept = options.results / f"{zlib.crc32(' '.join(tests).encode()):08x}.json"
        if not kept.exists() and not options.report:
            print(f"{start} of {len(chosen)}: {tests[0]}", flush=True)
            kept.with_suffix(".part").write_text(json.dumps(suite.judge(tests)))
            kept.with_suffix(".part").replace(kept)
        name = Path(tests[0].partition("::")[0]).stem + f"+{start}"
        return (name, json.loads(kept.read_text())) if kept.exists() else None

    with ThreadPoolExecutor(options.jobs) as pool:
        results = dict(filter(None, pool.map(batch, range(0, len(chosen), BATCH))))
    report(results)


if __name__ == "__main__":
    main()
