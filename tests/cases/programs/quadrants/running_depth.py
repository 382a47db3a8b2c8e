"""Every link of a chain lies one deeper than the link before it, so link 1024 has depth 1024.
Each link also scrambles a checksum."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False, cpu_max_num_threads=2)

depth = qd.field(qd.i32, shape=1025)
checksum = qd.field(qd.i32, shape=1025)


@qd.kernel
def descend(rounds: qd.i32):
    for link in range(1, 1025):
        h = link
        for _ in range(rounds):
            h = (h * 31 + 7) % 1009
        checksum[link] = h
        depth[link] = depth[link - 1] + 1


descend(2000)
print(depth[1024])
