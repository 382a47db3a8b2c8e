"""Give five of Triton's tutorials their verdicts, at small sizes and with their benchmarks off.

    python tests/benchmarks/triton_tutorials.py CHECKOUT [--triton VERSION] [--only 03]

CHECKOUT has Triton's `python/tutorials`. They need torch, and the last needs pytest.
"""

import argparse
import re
import time
from pathlib import Path

import qdlab

SMALLER = {
    "01-vector-add.py": {},
    "02-fused-softmax.py": {"torch.randn(1823, 781": "torch.randn(183, 781"},
    "03-matrix-multiplication.py": {"(512, 512)": "(256, 256)"},
    "05-layer-norm.py": {"test_layer_norm(1151, 8192,": "test_layer_norm(115, 1000,"},
    "06-fused-attention.py": {
        '__main__":': "__main__\":\n    test_op(1, 2, 128, 64, True, False, 'bwd', 'triton-fp16')"
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--triton")
    parser.add_argument("--only", default="")
    parser.add_argument("--no-check", action="store_true")
    options = parser.parse_args()
    for name, changes in SMALLER.items():
        if not re.search(options.only, name):
            continue
        source = (options.checkout / "python" / "tutorials" / name).read_text()
        source = re.sub(r"^( *)bench\w*\.run\(.*", r"\1pass", source, flags=re.MULTILINE)
        for old, new in changes.items():
            assert old in source, f"{name} has no {old}"
            source = source.replace(old, new)
        start = time.perf_counter()
        trace = qdlab.explore(source, triton=options.triton, no_check=options.no_check)
        print(f"{trace!r} for {name}, in {time.perf_counter() - start:.0f} s. {trace.message}", flush=True)
        for line in [*trace.notes, *(line for line in trace.stdout.splitlines() if "Triton and Torch" in line)]:
            print(f"    {line}")
        for kernel in trace.kernels:
            for said in [f"{kernel.verdict}: {kernel.message}", *(finding.message for finding in kernel.findings)]:
                print(f"    {kernel.label}: {said}")


if __name__ == "__main__":
    main()
