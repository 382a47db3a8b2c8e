"""Pick one of 10 buckets for a 32-bit unsigned hash: 3000000007 leaves remainder 7."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def bucket_of(key: qd.u32, buckets: qd.u32) -> qd.u32:
    return qd.raw_mod(key, buckets)


print(bucket_of(3_000_000_007, 10))
