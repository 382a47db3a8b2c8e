"""What qdlab costs on a real application, against plain `python FILE` in the same run, with Quadrants' caches off.

    python tests/benchmarks/genesis_cost.py [SCENE ...] [--repeats 3]

Run it with a Python that has qdlab, psutil, torch and genesis-world. The scenes are in the folder `scenes`.
"""

import argparse
import collections
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from qdlab import cache

SCENES = Path(__file__).with_name("scenes")


def size_of(folder):
    size = 0
    for parent, _, files in os.walk(folder):
        for file in files:
            with contextlib.suppress(OSError):
                size += os.path.getsize(os.path.join(parent, file))
    return size


def measure(*arguments):
    """Seconds, peak memory of the process and all that it starts, peak scratch disk, and standard output."""
    memory = disk = 0
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        environment = os.environ | {"QD_OFFLINE_CACHE": "0", "XDG_CACHE_HOME": scratch, "TMPDIR": scratch}
        environment["QDLAB_CACHE"] = str(cache.folder())
        start = time.perf_counter()
        process = psutil.Popen([sys.executable, *arguments], env=environment, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                everyone = [process, *process.children(recursive=True)]
                memory = max(memory, sum(each.memory_full_info().pss for each in everyone))
                disk = max(disk, size_of(scratch))
                process.wait(1)
        seconds = time.perf_counter() - start
        output.seek(0)
        return seconds, memory, disk, output.read().decode()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=sorted(file.stem for file in SCENES.glob("*.py")))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for scene in options.scenes:
        path = SCENES / f"{scene}.py"
        runs = [
            (measure("-m", "qdlab", path, "--json", "--timeout", "3000"), measure(path)) for _ in range(options.repeats)
        ]
        (seconds, memory, disk, output), (plain_seconds, plain_memory, _, printed) = (
            [*map(statistics.median, zip(*(run[:3] for run in side), strict=True)), side[0][3]]
            for side in zip(*runs, strict=True)
        )
        assert output, f"qdlab gave no result; try: qdlab {path}"
        found = json.loads(output)
        assert found["complete"] and found["stdout"].strip() in printed, (found["message"], found["stdout"], printed)
        verdicts = collections.Counter(kernel["verdict"] for kernel in found["kernels"])
        print(
            f"{scene}: {len(found['kernels'])} kernels {dict(verdicts)}, {found['steps']} steps; "
            f"{seconds / plain_seconds:.2f}x ({seconds:.0f} s / {plain_seconds:.0f} s); "
            f"{memory / 1e9:.2f} GB against {plain_memory / 1e9:.2f} GB; scratch {disk / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
