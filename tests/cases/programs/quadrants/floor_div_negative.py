"""Which 5-wide tile holds coordinate -17? Floor division, as in Python: tile -4."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def tile_of() -> qd.i32:
    coord = -17
    width = 5
    return coord // width


print(tile_of())
