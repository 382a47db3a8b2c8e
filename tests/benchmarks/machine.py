"""Time the checked machine in each language, and optionally another checkout's, in the same run.

    python tests/benchmarks/machine.py [--against CHECKOUT] [--repeats 3] [NAME ...]

Each workload is a cell in a warm notebook kernel, up to its verdict. The checkouts take turns, and each figure is the
least of the repeats.
"""

import argparse
import contextlib
import os
import time
from pathlib import Path

import llvm_speed
import mlir_speed
import quadrants_cost
from jupyter_client.manager import run_kernel

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).parent / "programs"
CASES = ROOT / "tests" / "cases" / "programs"
ARRAYS = """
import numpy as np
data, out = np.arange(4096, dtype=np.int32), np.zeros(4096, np.int32)
x, y = np.ones((2, 1_000_000), np.float32)
a, b, c = np.ones((3, 160, 160), np.float32)
"""
SAXPY = (CASES / "mlir" / "saxpy.mlir").read_text()
WORKLOADS = {
    "MLIR, barriers": f"%%qdmlir --args out,data --passes cse\n{(PROGRAMS / 'barriers.mlir').read_text()}",
    "LLVM, barriers": (
        f"%%qdllvm --args out,data --passes adce --grid 16 --block 256\n{(PROGRAMS / 'barriers.ll').read_text()}"
    ),
    "MLIR, saxpy": f"%%qdmlir\n{SAXPY}",
    "MLIR, saxpy of a million": f"%%qdmlir --args 2.0,x,y\n{SAXPY}",
    "MLIR, matmul of 160": f"%%qdmlir --args a,b,c\n{(PROGRAMS / 'matmul.mlir').read_text()}",
    "MLIR, 500 lines": f"%%qdmlir\n{mlir_speed.generated(500)}",
    "MLIR, 5,000 lines": f"%%qdmlir\n{mlir_speed.generated(5000)}",
    "LLVM, 1,000 lines": f"%%qdllvm\n{llvm_speed.module(1000)}",
    "LLVM, 10,000 lines": f"%%qdllvm\n{llvm_speed.module(10_000)}",
    "Quadrants, row_sum": f"%%qdkernel --arch cpu\n{(CASES / 'quadrants' / 'row_sum.py').read_text()}",
    "Quadrants, particles": f"%%qdkernel --arch cpu\n{quadrants_cost.PARTICLES.format(count=2_000_000)}",
    "Quadrants, mpm3d": f"%%qdkernel --arch cpu --quadrants 1.3.3\n{(CASES / 'quadrants' / 'mpm3d.py').read_text()}",
}


def seconds(client, code):
    start = time.perf_counter()
    reply = client.execute_interactive(code, output_hook=lambda _: None, allow_stdin=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the workloads whose names hold one of these")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    given, least = parser.parse_args(), {}
    with contextlib.ExitStack() as stack:
        clients = []
        for checkout in filter(None, (ROOT, given.against)):
            clients.append(stack.enter_context(run_kernel(cwd="/", env=os.environ | {"PYTHONPATH": str(checkout)})))
            seconds(clients[-1], f"%load_ext qdlab\nimport qdlab\n{ARRAYS}")
        for name, cell in WORKLOADS.items():
            if given.names and not any(each in name for each in given.names):
                continue
            rounds = [[seconds(client, cell) for client in clients] for _ in range(given.repeats + 1)]
            for client in clients:
                seconds(client, "assert qdlab.last().verdict != 'undecided', qdlab.last().message")
            least[name], *other = map(min, zip(*rounds, strict=True))
            against = f", against {other[0]:6.2f} s: {least[name] / other[0]:.2f}" if other else ""
            print(f"{name:26} {least[name]:6.2f} s{against}", flush=True)
    if {"LLVM, barriers", "MLIR, barriers"} <= least.keys():
        print(f"With barriers, LLVM takes {least['LLVM, barriers'] / least['MLIR, barriers']:.2f} of MLIR's time")


if __name__ == "__main__":
    main()
