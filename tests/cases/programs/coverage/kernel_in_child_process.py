"""The miscompiled kernel is launched in a child process."""

import multiprocessing as mp

import quadrants as qd


@qd.kernel
def ok(x: qd.i32) -> qd.i32:
    return x + 1


@qd.kernel
def bad() -> qd.i32:
    a = -17
    return a // 5  # -4; Quadrants 1.3.3 folds it to -3


def work(_):
    qd.init(qd.cpu)
    return bad()


if __name__ == "__main__":
    with mp.Pool(1) as pool:
        print(pool.map(work, [1]))
    qd.init(qd.cpu)
    print(ok(1))
