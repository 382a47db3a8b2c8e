"""What qdlab costs on Quadrants programs, as ratios to plain `python FILE` on the CPU in the same run.

    python tests/benchmarks/quadrants_cost.py [--repeats 5]

Each program runs on the release that it was written for. stale_loop_bound.py needs ../shared/cases.
Cells run in a real, warm IPython kernel; each figure is a median.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from jupyter_client.manager import start_new_kernel

import qdlab
from qdlab.compilers.quadrants import releases

sys.path.append(str(Path(__file__).parents[1]))
import known

CASES = known.CASES / "quadrants"
PARTICLES = """
import numpy as np, quadrants as qd
qd.init(qd.cpu)
x, grid = qd.Vector.field(2, qd.f32, {count}), qd.field(qd.f32, (65, 65))
x.from_numpy(np.random.default_rng(0).random(({count}, 2), np.float32) * 0.98)
@qd.kernel
def scatter():
    for p in x:
        cell = qd.cast(x[p] * 64, qd.i32)
        rest = x[p] * 64 - cell
        for i, j in qd.static(qd.ndrange(2, 2)):
            qd.atomic_add(grid[cell + qd.Vector([i, j])], qd.abs((1 - i - rest[0]) * (1 - j - rest[1])))
scatter()
"""
THREADS = """
import quadrants as qd
qd.init(qd.cuda)
x = qd.ndarray(qd.i32, {count})
@qd.kernel
def mirror(x: qd.types.ndarray()):
    qd.loop_config(block_dim=128)
    for i in range(x.shape[0]):
        tile = qd.simt.block.SharedArray((128,), qd.i32)
        tile[i % 128] = i
        qd.simt.block.sync()
        x[i] = tile[127 - i % 128]
        qd.simt.block.sync()
mirror(x)
"""


def plain(path, release):
    environment = os.environ | {"PYTHONPATH": releases.folder_for(release, print) or ""}
    start = time.perf_counter()
    subprocess.run([sys.executable, path], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


@contextlib.contextmanager
def notebook():
    manager, client = start_new_kernel()
    try:
        yield psutil.Process(manager.provisioner.pid), client
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def cell(client, code):
    start = time.perf_counter()
    reply = client.execute_interactive(code, output_hook=lambda _: None, allow_stdin=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    return time.perf_counter() - start


@contextlib.contextmanager
def peak_memory(process):
    """Of the kernel and its workers together, with shared pages counted once."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                everyone = [process, *process.children(recursive=True)]
                peak[0] = max(peak[0], sum(each.memory_full_info().pss for each in everyone))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def program_cost(name, release, folder, repeats):
    source = (CASES / f"{name}.py").read_text()
    (path := folder / f"{name}.py").write_text(re.sub(r"qd\.(cuda|gpu)\b", "qd.cpu", source))
    for choices in ("--arch cpu --no-check", "--arch cpu", "--arch cuda --no-check", "--arch cuda"):
        options = f"{choices} --quadrants {release}"
        with notebook() as (process, client):
            cell(client, "%load_ext qdlab")
            cell(client, f"%%qdkernel {options}\n{source}")  # fills qdlab's caches
            pairs = [(plain(path, release), cell(client, f"%%qdkernel {options}\n{source}")) for _ in range(repeats)]
            cell(client, f"import qdlab; qdlab.save(qdlab.last(), {str(folder / 'saved.qdtrace')!r})")
            cell(client, "assert qdlab.last().complete or qdlab.last().verdict == 'unchecked', qdlab.last().message")
            with peak_memory(process) as peak:
                cell(client, f"%%qdkernel {options}\n{source}")
        base, ours = map(statistics.median, zip(*pairs, strict=True))
        size = (folder / "saved.qdtrace").stat().st_size
        sizes = f"{peak[0] / 1e6:.0f} MB, saved {size / 1e3:.0f} kB"
        print(f"{name} {options}: {ours / base:.2f}x ({ours:.2f} s / {base:.2f} s), {sizes}")


def growth(what, template, counts, **options):
    def seconds(count):
        trace = qdlab.explore(template.format(count=count), **options)
        assert trace.verdict == "agrees", trace.message
        return sum(trace.seconds.values()) if options else trace.seconds["check"]

    few, many = (statistics.median(seconds(count) for _ in range(3)) for count in counts)
    print(f"{what}: {many / few:.1f}x ({many:.2f} s / {few:.2f} s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    loads = []
    for _ in range(repeats):
        with notebook() as (_, client):
            loads.append(cell(client, "%load_ext qdlab") - cell(client, "pass"))
    print(f"%load_ext qdlab: {statistics.median(loads):.3f} s more than an empty cell")
    with tempfile.TemporaryDirectory() as folder:
        if (CASES / "stale_loop_bound.py").exists():
            program_cost("stale_loop_bound", "1.3.0", Path(folder), repeats)
        program_cost("mpm3d", "1.3.3", Path(folder), max(repeats // 2, 1))
    growth("checking ten times the particles", PARTICLES, (200_000, 2_000_000))
    growth("running and checking ten times the threads", THREADS, (1 << 18, 10 << 18), arch="cuda")


if __name__ == "__main__":
    main()
