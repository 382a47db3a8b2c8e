"""Add up those of 0..3 that exceed the argument, 2: only 3."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def above(floor: qd.i32) -> qd.i32:
    return sum([k for k in range(4) if k > floor])


print(above(2))
