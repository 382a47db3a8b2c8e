"""CUDA's errors in words. The driver and the runtime number them alike."""

from typing import Final

from qdlab.run.cuda import ptx_text
from qdlab.run.cuda.device import Gpu

_MEANINGS: Final = {
    1: "CUDA refuses its grid, its block or its shared memory",
    2: "the GPU is out of memory",
    35: "the NVIDIA driver is too old for this CuPy; update the driver, or install the extra for its CUDA release",
    209: "the PTX is for a newer GPU; leave out --sm",
    218: "the driver refuses the PTX",
    222: "the NVIDIA driver is too old for this PTX; update the driver",
    700: "it used an illegal address",
    701: "its blocks need more registers or threads than the GPU has",
    702: "it ran past the driver's time limit",
    710: "an assertion failed",
    714: "it overflowed its stack",
    715: "it met an illegal instruction",
    716: "it used a misaligned address",
    719: "the launch failed",
}


def explained(error: Exception) -> str:
    said = " ".join(str(error).split())[:300].rstrip(".")
    if meaning := _MEANINGS.get(getattr(error, "status", 0)):
        return f"{meaning} ({said.partition(':')[0]})"
    if isinstance(error, ImportError):
        return f"CuPy cannot be loaded ({said})"
    return _MEANINGS[2] if isinstance(error, MemoryError) else f"{type(error).__name__}: {said}"


def obstacle(ptx: str, gpu: Gpu) -> str | None:
    """Why this GPU's driver cannot load the PTX, where that is plain beforehand."""
    major, minor = ptx_text.version(ptx)
    needed = major + 4, minor + (major == 8 and minor >= 6)  # CUDA 12.6 brought no new PTX
    if needed > gpu.driver:
        return (
            f"the NVIDIA driver is too old for this PTX: version {major}.{minor} needs a driver for CUDA"
            f" {needed[0]}.{needed[1]}, and this one is for {gpu.driver[0]}.{gpu.driver[1]}"
        )
    target = ptx_text.target(ptx)
    if target and ptx_text.capability(target) > gpu.sm:
        return f"the PTX is for {target}, and the {gpu.name} is sm_{gpu.sm}"
    return None
