"""Run a seeded sample of Triton's own `test_core.py` under `pytest --qdlab`, and report the verdicts.

    python tests/benchmarks/triton_core.py CHECKOUT RESULTS --triton 3.9.0 [--tests 1100]

CHECKOUT has Triton's `python/test` at that release. The first 300 are taken from every test function in turn, and the
rest from all tests alike. The results are kept in the folder RESULTS, beside the faults' traces, so an interrupted run
goes on where it stopped. The suite needs torch and pytest-xdist.
"""

import argparse
import json
import os
import random
from pathlib import Path

import upstream

from qdlab.compilers.triton import releases

FILE = "python/test/unit/language/test_core.py"
BATCH = 100
BROAD = 300
ENDLESS = "test_load_store_same_ptr"
"""It launches 67 billion threads, and is left out."""


class Suite(upstream.Suite):
    def __init__(self, options):
        self.checkout = options.checkout
        path = os.pathsep.join(filter(None, [releases.folder_for(options.triton, print), os.getenv("PYTHONPATH")]))
        self.environment = os.environ | {"PYTHONPATH": path, "COLUMNS": "400"}
        self.plugin = ["--qdlab", f"--qdlab-triton={options.triton}", "--qdlab-timeout=600", "--disable-warnings"]
        self.plugin.append(f"--qdlab-dir={options.results.resolve() / 'traces'}")
        self.spread = [f"--numprocesses={options.jobs}", f"--max-worker-restart={BATCH}"]

    def run(self, words):
        done = super().run(words)
        if done.returncode not in (0, 1):
            print(done.stdout[-1500:], done.stderr[-1500:], flush=True)
        return done

    def collect(self):
        listed = self.run([*self.plugin, "--collect-only", FILE]).stdout.splitlines()
        return [line for line in listed if line.startswith(f"{FILE}::") and ENDLESS not in line]

    def judge(self, tests):
        found = self.outcomes([*self.plugin, *self.spread], tests)
        for each in found.values():
            is_accused = each.get("qdlab.verdict") in upstream.ACCUSATIONS
            each["is_broken"] = each["end"] in ("failure", "error") and not is_accused
        return found


def sample(every):
    broad = [test for start in range(0, BROAD, BATCH) for test in upstream.sample(every, BATCH, start)]
    return list(dict.fromkeys([*broad, *random.Random(0).sample(every, len(every))]))


def is_open(result):
    return result["is_broken"] or result.get("qdlab.verdict") not in (None, "agrees")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--triton", required=True)
    parser.add_argument("--tests", type=int, default=1100)
    parser.add_argument("--jobs", type=int, default=1, help="workers of pytest-xdist")
    parser.add_argument("--report", action="store_true", help="report what has been run, and run no more")
    parser.add_argument("--again", action="store_true", help="run again those that failed or did not agree")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    suite, index = Suite(options), options.results / "tests.index"
    if not index.exists():
        index.write_text(json.dumps(suite.collect()))
    every, kept = json.loads(index.read_text()), options.results / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    chosen = sample(every)[: options.tests]
    batches = [chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH)]
    for batch in () if options.report else batches:
        again = [test for test in batch if options.again and test in results and is_open(results[test])]
        while tests := [*again, *(test for test in batch if test not in results)]:
            print(f"{len(results)} done; next {len(tests)}", flush=True)
            results, again = results | suite.judge(tests), []
            kept.with_suffix(".part").write_text(json.dumps(results))
            kept.with_suffix(".part").replace(kept)
    upstream.report(results)


if __name__ == "__main__":
    main()
