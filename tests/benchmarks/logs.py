"""A log's cost against its size: `python tests/benchmarks/logs.py [MEGABYTES]`. It needs clang-22 and mlir-opt-22.

Each log is read in a process of its own, with its verdict, at a tenth of the size and at the whole.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

C_FUNCTION = """
int stage{n}(const int *x, int n) {{
  int total = {n};
  for (int i = 0; i < (n & 63); i++) total += x[i] & 255 > {n} % 200 ? x[i] & 7 : i;
  return total;
}}
"""
MLIR_STAGE = """
    %a{n} = arith.addi %v{n}, %one : i32
    %b{n} = arith.muli %a{n}, %one : i32
    %v{next} = arith.xori %b{n}, %x : i32"""
READ = """
import json, resource, sys, time, qdlab
qdlab.explore("define i32 @f() { ret i32 0 }"), qdlab.explore("func.func @f(%x: i32) -> i32 { return %x : i32 }")
started = time.perf_counter()
trace = qdlab.explore(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(json.dumps([time.perf_counter() - started, peak, sum(len(k.steps) for k in trace.kernels), trace.verdict]))
"""


def by_function(folder, scale):
    """More functions, a dump for each."""
    (folder / "in.c").write_text("".join(C_FUNCTION.format(n=n) for n in range(scale)))
    return ["clang-22", "-O2", "-S", "-emit-llvm", "in.c", "-mllvm", "-print-after-all"]


def by_module(folder, scale):
    """More passes on one large module, each of which changes it."""
    body = "".join(MLIR_STAGE.format(n=n, next=n + 1) for n in range(600))
    head = "func.func @f(%v0: i32, %x: i32) -> i32 {\n    %one = arith.constant 1 : i32"
    (folder / "in.mlir").write_text(f"{head}{body}\n    return %v600 : i32\n}}")
    passes = ["--cse", *["--symbol-privatize", "--topological-sort", "--sccp", "--canonicalize"] * scale]
    return ["mlir-opt-22", "in.mlir", "-o", "out.mlir", "--mlir-print-ir-after-all", *passes]


def log(folder, make, scale):
    with (folder / "run.log").open("wb") as file:
        subprocess.run(make(folder, scale), cwd=folder, stderr=file, check=True)
    return (folder / "run.log").stat().st_size / 1e6


if __name__ == "__main__":
    megabytes = float(sys.argv[1]) if sys.argv[1:] else 500
    for make in (by_function, by_module):
        with tempfile.TemporaryDirectory() as name:
            folder, seconds = Path(name), []
            scale = round(megabytes / 10 / log(folder, make, 20) * 20)
            for times in (1, 10):
                size = log(folder, make, scale * times)
                done = subprocess.run([sys.executable, "-c", READ, folder / "run.log"], stdout=subprocess.PIPE)
                taken, peak, steps, verdict = json.loads(done.stdout)
                seconds.append(taken)
                print(f"{make.__name__}: {size:.0f} MB, {steps:,} steps, {verdict}, {taken:.1f} s, {peak:.2f} GB")
            print(f"{make.__name__}: ten times the log takes {seconds[1] / seconds[0]:.1f} times as long")
