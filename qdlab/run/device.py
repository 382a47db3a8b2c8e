"""Which GPU this machine has. CUDA does not survive a fork, so a child process asks the driver, and ours never does."""

import ctypes
import functools
import json
import subprocess
import sys
from typing import Final, NamedTuple

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_LONGEST_START: Final = 60


class Gpu(NamedTuple):
    name: str
    sm: int
    """The compute capability: 90 for 9.0."""
    driver: tuple[int, int]
    """The newest CUDA release that the driver supports."""

    @property
    def label(self) -> str:
        """What `ran_on` says of a result from it."""
        return f"cuda ({self.name})"


@functools.cache
def here() -> Gpu | None:
    """The first GPU that CUDA offers, or None if there is no driver or no card."""
    try:
        asked = subprocess.run(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_START,
            check=True,
        )
        name, sm, version = json.loads(asked.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    return Gpu(name, sm, (version // 1000, version % 1000 // 10))


def _ask_driver() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    card, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if status := (
        cuda.cuInit(0)
        or cuda.cuDriverGetVersion(ctypes.byref(version))
        or cuda.cuDeviceGet(ctypes.byref(card), 0)
        or cuda.cuDeviceGetName(name, len(name), card)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, card)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, card)
    ):
        sys.exit(f"CUDA error {status}")
    print(json.dumps([name.value.decode(errors="replace"), 10 * major.value + minor.value, version.value]))


if __name__ == "__main__":
    _ask_driver()
