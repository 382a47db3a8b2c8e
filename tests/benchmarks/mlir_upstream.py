"""Run upstream's integration tests through the default pipeline, and report the share that gets a verdict.

    python tests/benchmarks/mlir_upstream.py LLVM/mlir/test/Integration [--filecheck FileCheck]

It takes the CPU tests of the dialects that qdlab executes. A test in a syntax that the engine no longer reads is
counted apart. With --filecheck, what qdlab printed for a test is also held to that test's own CHECK lines.
"""

import argparse
import collections
import re
import subprocess
import sys
from pathlib import Path

import qdlab

OURS = re.compile(r"Dialect/(Affine|Arith|ControlFlow|Func|Linalg|Math|Mem[rR]ef|SCF|Standard|Tensor|Vector)/")
OTHER_HARDWARE = re.compile(r"/(Arm\w*|AMX|X86\w*|GPU|Inputs)/")
DECIDED = ("agrees", "user-error", "miscompiled", "imprecise")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--filecheck")
    given = parser.parse_args()
    verdicts, checks = collections.Counter(), collections.Counter()
    for path in sorted(given.folder.rglob("*.mlir")):
        name = path.relative_to(given.folder).as_posix()
        if not OURS.match(name) or OTHER_HARDWARE.search(name):
            continue
        trace = qdlab.explore(path, timeout=120)
        verdict = trace.verdict if trace.kernels else "unreadable"
        verdicts[verdict] += 1
        if verdict != "agrees":
            print(f"{name}: {verdict}: {trace.message[:200]}")
        elif given.filecheck and re.search(r"\bCHECK(-\w+)?:", path.read_text()):
            done = subprocess.run([given.filecheck, path], input=trace.stdout, text=True, capture_output=True)
            checks["failed" if done.returncode else "passed"] += 1
            if done.returncode:
                print(f"{name}: its CHECK lines do not match")
    readable, decided = verdicts.total() - verdicts["unreadable"], sum(verdicts[each] for each in DECIDED)
    print(f"{dict(verdicts)}\ndecided: {decided} of {readable} readable tests; CHECK lines: {dict(checks)}")
    return bool(verdicts["miscompiled"] or verdicts["imprecise"] or checks["failed"])


if __name__ == "__main__":
    sys.exit(main())
