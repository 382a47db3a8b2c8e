"""Round an f32 to the nearest whole number by adding and subtracting 1.5 * 2**23: 4.75 becomes 5.0."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def nearest_whole(x: qd.f32) -> qd.f32:
    lifted = x + 12582912.0
    return lifted - 12582912.0


print(nearest_whole(4.75))
