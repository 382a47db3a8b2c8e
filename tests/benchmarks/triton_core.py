"""Run a seeded sample of Triton's own `test_core.py` under `pytest --qdlab`, and report the verdicts.

    python tests/benchmarks/triton_core.py CHECKOUT RESULTS --triton 3.9.0 [--tests 1200]

CHECKOUT has Triton's `python/test` at that release. The sample takes from every test function in turn. Each batch's
result is kept in the folder RESULTS, beside the faults' traces, so an interrupted run goes on where it stopped.
The suite needs torch and pytest-xdist.
"""

import argparse
import json
import os
import zlib
from pathlib import Path

import upstream

from qdlab.compilers.triton import releases

FILE = "python/test/unit/language/test_core.py"
BATCH = 100
ENDLESS = "test_load_store_same_ptr"
"""It launches 67 billion threads, and is left out."""


class Suite(upstream.Suite):
    def __init__(self, options):
        self.checkout = options.checkout
        path = os.pathsep.join(filter(None, [releases.folder_for(options.triton, print), os.getenv("PYTHONPATH")]))
        self.environment = os.environ | {"PYTHONPATH": path, "COLUMNS": "400"}
        self.plugin = ["--qdlab", f"--qdlab-triton={options.triton}", "--qdlab-timeout=120"]
        self.plugin.append(f"--qdlab-dir={options.results.resolve() / 'traces'}")
        self.spread = [f"--numprocesses={options.jobs}", f"--max-worker-restart={BATCH}"]

    def collect(self):
        listed = self.run([*self.plugin, "--collect-only", FILE]).stdout.splitlines()
        return [line for line in listed if line.startswith(f"{FILE}::") and ENDLESS not in line]

    def judge(self, tests):
        found = self.outcomes([*self.plugin, *self.spread], tests)
        for each in found.values():
            is_accused = each.get("qdlab.verdict") in upstream.ACCUSATIONS
            each["is_broken"] = each["end"] in ("failure", "error") and not is_accused
        return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--triton", required=True)
    parser.add_argument("--tests", type=int, default=1200)
    parser.add_argument("--jobs", type=int, default=1, help="workers of pytest-xdist")
    parser.add_argument("--report", action="store_true", help="report what has been run, and run no more")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    suite, index = Suite(options), options.results / "tests.index"
    if not index.exists():
        index.write_text(json.dumps(suite.collect()))
    every, results = json.loads(index.read_text()), {}
    for start in range(0, options.tests, BATCH):
        tests = upstream.sample(every, min(BATCH, options.tests - start), start)
        kept = options.results / f"{zlib.crc32(' '.join(tests).encode()):08x}.json"
        if tests and not kept.exists() and not options.report:
            print(f"{start} of {options.tests}", flush=True)
            kept.with_suffix(".part").write_text(json.dumps(suite.judge(tests)))
            kept.with_suffix(".part").replace(kept)
        results |= json.loads(kept.read_text()) if kept.exists() else {}
    upstream.report(results)


if __name__ == "__main__":
    main()
