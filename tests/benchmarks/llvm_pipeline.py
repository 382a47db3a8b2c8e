"""`default<O2>` on 1,000 lines, with its verdict, against `opt -O2 -print-after-all`. It needs clang-22 and opt-22."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from llvm_speed import module

import qdlab

FUNCTION = """
static unsigned stage{n}(const unsigned *x, unsigned n) {{
  unsigned total = {n}, peak = 0;
  for (unsigned i = 0; i < n; i++) {{
    unsigned v = x[i] >> {n} % 7;
    total += v % 3 ? v * {n} : i;
    if (v > peak) peak = v;
  }}
  return total ^ peak;
}}
"""
COUNT = 11


def from_clang(folder):
    stages = "".join(FUNCTION.format(n=n + 2) for n in range(COUNT))
    calls = " + ".join(f"stage{n + 2}(x, n & 63)" for n in range(COUNT))
    (folder / "in.c").write_text(f"{stages}unsigned run(const unsigned *x, unsigned n) {{ return {calls}; }}")
    front_end = ["clang-22", "-O2", "-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", "-o", "-", "in.c"]
    return subprocess.run(front_end, cwd=folder, capture_output=True, text=True, check=True).stdout


def median(action):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure(name, text, folder):
    file = folder / "in.ll"
    file.write_text(text)
    trace = qdlab.explore(file, passes="default<O2>")
    assert trace.verdict == "agrees", trace.message
    opt = ["opt-22", "-O2", "-print-after-all", "-S", file, "-o", folder / "out.ll"]
    with (folder / "log").open("wb") as log:
        baseline = median(lambda: subprocess.run(opt, stderr=log, check=True))
    ours = median(lambda: qdlab.explore(file, passes="default<O2>"))
    size = f"{text.count(chr(10)):,} lines, {len(trace.kernel().steps):,} steps"
    print(f"{name} ({size}): {ours:.2f} s against {baseline:.2f} s, {ours / baseline:.1f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure("clang's output", from_clang(Path(name)), Path(name))
        measure("48 small functions", module(1000), Path(name))
