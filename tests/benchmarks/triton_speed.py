"""Time two Triton programs under qdlab, against the same scripts under Triton's interpreter. They need torch.

    python tests/benchmarks/triton_speed.py

A launch is timed by the program itself, after compiling. A whole run is a command, from its start to its end, with
qdlab's cache of native code empty. Its memory is the most that its processes held together.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from qdlab import cache

PROGRAMS = [Path(__file__).parent / "programs" / f"triton_{name}.py" for name in ("product", "softmax")]


def held(process):
    total = 0
    for each in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total


def run(words, *, watch=False, **settings):
    """Gives its output, its seconds, and with `watch` its bytes."""
    start, most = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *words], env=os.environ | settings, stdout=subprocess.PIPE, text=True) as child:
        while watch and child.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(most, held(child))
            time.sleep(0.1)
        return child.communicate()[0], time.perf_counter() - start, most


def under_qdlab(program, *options, watch=False):
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(FileNotFoundError):
            shutil.copytree(cache.folder() / "machine", Path(folder, "machine"))
        words = ["-m", "qdlab", program, "--json", "--arch", "cpu", *options]
        output, seconds, most = run(words, watch=watch, QDLAB_CACHE=folder, TRITON_DEFAULT_FP_FUSION="1")
    return json.loads(output), seconds, most


def main():
    for program in PROGRAMS:
        printed, whole, _ = run([program], TRITON_INTERPRET="1")
        launch = float(under_qdlab(program, "--no-check")[0]["stdout"])
        found, checked, _ = under_qdlab(program)
        most = under_qdlab(program, watch=True)[2]
        print(f"{program.name}: {found['verdict']}. {found['message']}")
        slow = float(printed)
        print(f"  launch: {launch:.2f} s against {slow:.2f} s, {slow / launch:.1f}x as fast")
        print(f"  whole run: {checked:.1f} s against {whole:.1f} s, {checked / whole:.1f}x as long")
        print(f"  memory: {most / 1e9:.2f} GB; {found['seconds']}", flush=True)


if __name__ == "__main__":
    main()
