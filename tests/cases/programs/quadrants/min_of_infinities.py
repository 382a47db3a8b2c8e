"""Distance to the nearest hit. Every ray missed (distance inf), so the minimum is inf."""

import math

import quadrants as qd

qd.init(qd.cpu, offline_cache=False, fast_math=False)

distance = qd.field(qd.f32, shape=4)
nearest = qd.field(qd.f32, shape=())


@qd.kernel
def find_nearest():
    for ray in range(4):
        qd.atomic_min(nearest[None], distance[ray])


distance.fill(math.inf)
nearest[None] = math.inf
find_nearest()
print(nearest[None])
