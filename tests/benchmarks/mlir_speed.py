"""Time %%qdmlir against `mlir-opt --mlir-print-ir-after-all` on the same pipeline, in the same run.

    python tests/benchmarks/mlir_speed.py [FILE.mlir] [--mlir-opt mlir-opt-22]

A cell's time is taken in a warm notebook kernel, from the request to its last output, with the verdict and the widget.
Each figure is the median of five. FILE is the cases' `saxpy.mlir` by default.
"""

import argparse
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from jupyter_client.manager import run_kernel

import qdlab

ROOT = Path(__file__).parents[2]
SMALL = ROOT / "tests/cases/programs/mlir/saxpy.mlir"


def generated(lines):
    """One function of parallel loops, 25 lines each, with something for every pass to do."""
    text = ["func.func @chain(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>) {"]
    text += ["%c0 = arith.constant 0 : index", "%c1 = arith.constant 1 : index"]
    text += ["%n = memref.dim %x, %c0 : memref<?xf32>"]
    for loop in range(lines // 25):
        text += ["scf.parallel (%i) = (%c0) to (%n) step (%c1) {", "%v0 = memref.load %x[%i] : memref<?xf32>"]
        for at in range(10):
            text += [f"%k{at} = arith.constant {0.5 + (loop * 10 + at) % 97 / 256} : f32"]
            text += [f"%v{at + 1} = arith.{('mulf', 'addf')[at % 2]} %v{at}, {'%a' if at == 9 else f'%k{at}'} : f32"]
        text += ["memref.store %v10, %y[%i] : memref<?xf32>", "scf.reduce", "}"]
    return "\n".join([*text, "return", "}", ""])


def median(action):
    def once():
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    action()
    return statistics.median(once() for _ in range(5))


def measure(client, text, mlir_opt):
    def cell():
        reply = client.execute_interactive(f"%%qdmlir\n{text}", output_hook=lambda _: None, allow_stdin=True)
        assert reply["content"]["status"] == "ok", reply["content"]

    trace = qdlab.explore(text)
    assert trace.verdict == "agrees", trace.message
    _, _, *flags = shlex.split([step for step in trace.kernel().steps if step.language == "mlir"][-1].command)
    with tempfile.TemporaryFile() as sink:
        command = [mlir_opt, *flags, "--mlir-print-ir-after-all"]
        baseline = median(lambda: subprocess.run(command, input=text.encode(), stdout=sink, stderr=sink, check=True))
    return median(cell), baseline


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=SMALL)
    parser.add_argument("--mlir-opt", default="mlir-opt-22")
    given = parser.parse_args()
    inputs = {given.file.name: given.file.read_text(), "500 lines": generated(500), "5,000 lines": generated(5000)}
    seconds = {}
    with run_kernel() as client:
        client.execute_interactive("%load_ext qdlab")
        for name, text in inputs.items():
            seconds[name], baseline = measure(client, text, given.mlir_opt)
            print(
                f"{name:12} cell {seconds[name]:6.2f} s, mlir-opt {baseline:5.2f} s, {seconds[name] / baseline:5.1f}x"
            )
    print(f"5,000 lines cost {seconds['5,000 lines'] / seconds['500 lines']:.1f} times 500")


if __name__ == "__main__":
    main()
