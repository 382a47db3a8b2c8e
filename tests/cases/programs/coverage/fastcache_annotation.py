"""Halve 6 with a kernel whose argument type is chosen by the caller: first integers, then floats. Both give 3.0."""

import tempfile

import quadrants as qd

folder = tempfile.mkdtemp()


def halve_six(number_type):
    qd.init(qd.cpu, offline_cache=True, offline_cache_file_path=folder)

    @qd.kernel(fastcache=True)
    def halve(n: number_type) -> qd.f32:
        return n * 0.5

    answer = halve(6)
    qd.reset()
    return answer


halve_six(qd.i32)
print(halve_six(qd.f32))
