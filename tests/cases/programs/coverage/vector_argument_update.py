"""Move a point that came in as an argument by 10 along each axis: (1, 2) becomes (11, 12), whose sum is 23."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)

point = qd.types.vector(2, qd.i32)


@qd.kernel
def moved(p: point) -> qd.i32:
    for axis in qd.static(range(2)):
        p[axis] += 10
    return p[0] + p[1]


print(moved(point(1, 2)))
