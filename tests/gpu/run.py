"""Run the GPU tests from a checkout that is not installed, with no network: `python tests/gpu/run.py`.

The machine needs NumPy, llvmlite, CuPy and pytest. Tests of the whole product skip, unless its other dependencies are
there or are carried as wheels: `--download FOLDER` on a machine with a network, and then `--wheels FOLDER` here.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CARRIED = (
    "quadrants",
    "msgspec",
    "rapidfuzz",
    "cloudpickle",
    "filelock",
    "packaging",
    "platformdirs",
    "jinja2",
    "rich",
    "ml_dtypes",
    "cuda-pathfinder",
    "pyelftools",
)
"""The tests draw nothing, so the widget's dependencies stay behind."""


def download(folder, python):
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 36)]
    wanted = ["--only-binary=:all:", f"--python-version={python}", "--platform=manylinux2014_x86_64", *platforms]
    status = subprocess.call([sys.executable, "-m", "pip", "download", "-q", *wanted, "-d", folder, *CARRIED])
    for wheel in Path(folder).glob("numpy-*.whl"):  # CuPy was built for the one that is there
        wheel.unlink()
    return status


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.", allow_abbrev=False)
    parser.add_argument("--wheels", metavar="FOLDER", type=Path, help="first install these, into a temporary folder")
    parser.add_argument("--download", metavar="FOLDER", help="fetch the wheels to carry, and do nothing else")
    parser.add_argument("--python", default="3.12", help="the version to fetch them for (3.12)")
    parser.add_argument("--benchmark", action="store_true", help="then measure bandwidth and the cost of a call")
    parser.add_argument("--record", action="store_true", help="keep the card's answer to each instruction, for CI")
    options, rest = parser.parse_known_args()
    if options.download:
        return download(options.download, options.python)
    with tempfile.TemporaryDirectory() as site:
        if options.wheels:
            wheels = sorted(map(str, options.wheels.glob("*.whl"))) or parser.error(f"{options.wheels} has no wheels")
            install = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target", site, *wheels]
            if status := subprocess.call([sys.executable, *install]):
                return status
        path = os.pathsep.join(filter(None, [str(ROOT), site, os.environ.get("PYTHONPATH")]))
        settings = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": path, "QDLAB_RECORD": "1" * options.record}}
        probe = "from qdlab.run.cuda import device; print(device.here() or 'No GPU was found: every test will skip.')"
        subprocess.call([sys.executable, "-c", probe], **settings)
        # The project's own options need plug-ins that may not be here.
        chosen = ["-o", "addopts=-ra --import-mode=importlib", "-p", "no:cacheprovider", "-m", "gpu", "tests/gpu"]
        status = subprocess.call([sys.executable, "-m", "pytest", *chosen, *rest], **settings)
        if options.benchmark:
            status = subprocess.call([sys.executable, "tests/benchmarks/gpu_speed.py"], **settings) or status
        return status


if __name__ == "__main__":
    sys.exit(main())
