"""How much of a multiprocessor a kernel can fill, by the rules of NVIDIA's occupancy calculator."""

from typing import Final, NamedTuple

_WARP: Final = 32
_REGISTERS_OF_A_QUARTER: Final = 1 << 14


class _Limits(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


_LIMITS: Final = {
    75: _Limits(32, 16, 64),
    80: _Limits(64, 32, 164),
    87: _Limits(48, 16, 164),
    89: _Limits(48, 24, 100),
    110: _Limits(48, 24, 228),
    **dict.fromkeys((86, 88), _Limits(48, 16, 100)),
    **dict.fromkeys((90, 100, 103), _Limits(64, 32, 228)),
    **dict.fromkeys((120, 121), _Limits(48, 24, 100)),
}


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def most_shared(sm: int) -> int:
    """The bytes that one block can opt in to."""
    return (_LIMITS[sm].shared_kib - (sm >= 80)) << 10


def of(sm: int, threads: int, registers: int, shared: int) -> float | None:
    """The share of the warp slots that blocks of this size can take. None for a GPU whose limits are not known.

    A kernel with more than 48 KiB of shared memory is taken to have opted in to it, as qdlab's launches do.
    """
    if sm not in _LIMITS or threads < 1:
        return None
    if threads > 1024:
        return 0.0
    limits, warps = _LIMITS[sm], -(-threads // _WARP)
    by_registers = 4 * (_REGISTERS_OF_A_QUARTER // _rounded_up(max(registers, 1) * _WARP, 256)) // warps
    # From sm_80 on, the driver keeps 1 KiB of each block's shared memory for itself.
    taken = _rounded_up(shared + 1024, 128) if sm >= 80 else _rounded_up(max(shared, 1), 256)
    blocks = min(limits.blocks, limits.warps // warps, by_registers, (limits.shared_kib << 10) // taken)
    return blocks * warps / limits.warps
