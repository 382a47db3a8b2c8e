"""Which GPU this machine has. CUDA does not survive a fork, so a child process asks the driver, and ours never does."""

import ctypes
import functools
import json
import os
import subprocess
import sys
from typing import Final, NamedTuple

CAPABILITY_MAJOR: Final = 75  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
CAPABILITY_MINOR: Final = 76
LINK_DRIVER: Final = (
    "Quadrants loads the driver as `libcuda.so`, and only `libcuda.so.1` is here; "
    "link the one to the other in a folder on LD_LIBRARY_PATH"
)
EMULATED: Final = "cpu (emulating the GPU grid)"
"""What `ran_on` says where threads ran with no GPU."""
_SETTINGS: Final = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")
_LONGEST_START: Final = 60


class Gpu(NamedTuple):
    name: str
    sm: int
    """The compute capability: 90 for 9.0."""
    driver: tuple[int, int]
    """The newest CUDA release that the driver supports."""
    has_plain_name: bool = True
    """Whether the driver also answers to `libcuda.so`. Containers often have only `libcuda.so.1`."""

    @property
    def label(self) -> str:
        """What `ran_on` says of a result from it."""
        return f"cuda ({self.name})"


def settings() -> tuple[str | None, ...]:
    """The variables that choose the GPU. A process reads them once, and a notebook may change them between cells."""
    return tuple(map(os.environ.get, _SETTINGS))


def here() -> Gpu | None:
    """The first GPU that CUDA offers, or None if there is no driver or no card."""
    return _first_under(settings())


@functools.cache
def _first_under(_settings: tuple[str | None, ...]) -> Gpu | None:
    try:
        asked = subprocess.run(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_START,
            check=True,
        )
        name, sm, version, has_plain_name = json.loads(asked.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    return Gpu(name, sm, (version // 1000, version % 1000 // 10), has_plain_name)


def _ask_driver() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    card, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if status := (
        cuda.cuInit(0)
        or cuda.cuDriverGetVersion(ctypes.byref(version))
        or cuda.cuDeviceGet(ctypes.byref(card), 0)
        or cuda.cuDeviceGetName(name, len(name), card)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, card)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, card)
    ):
        sys.exit(f"CUDA error {status}")
    sm = 10 * major.value + minor.value
    print(json.dumps([name.value.decode(errors="replace"), sm, version.value, _can_load("libcuda.so")]))


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    _ask_driver()
