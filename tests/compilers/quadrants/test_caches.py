"""A program that has Quadrants' caches on prints what it does without qdlab."""

import os
import subprocess
import sys

import pytest
from programs import need_release, program

import qdlab
from qdlab.compilers.quadrants import releases

HALVE = """
    import sys
    number_type = getattr(qd, sys.argv[1])
    @qd.kernel(fastcache=True)
    def halve(n: number_type) -> qd.f32:
        qd.static_print("built")
        return n * 0.5
    print(halve(6))
"""
HOISTED = """
    @qd.kernel
    def fill(level: qd.types.ndarray(qd.i32, 1), seen: qd.types.ndarray(qd.i32, 1), repeats: qd.i32):
        qd.loop_config(serialize=True)
        for t in range(3):
            for _ in range(repeats):
                level[t] = 40 + t
                if t == 1:
                    seen[0] = level[1]
    seen = np.zeros(1, np.int32)
    fill(np.zeros(3, np.int32), seen, 1)
    print(seen[0])
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QD_OFFLINE_CACHE_FILE_PATH", str(tmp_path / "cache"))
    return tmp_path / "cache"


def plain(path, *argv, release=None):
    """Without Quadrants' banner."""
    environment = os.environ | {"PYTHONPATH": releases.folder_for(release, print) or ""}
    done = subprocess.run([sys.executable, path, *argv], capture_output=True, text=True, check=True, env=environment)
    return "".join(line for line in done.stdout.splitlines(keepends=True) if not line.startswith("[Quadrants]"))


def contents(folder):
    return {file: (file.stat().st_mtime_ns, file.is_file() and file.read_bytes()) for file in folder.rglob("*")}


def test_a_stale_fastcache_entry_is_named_and_the_default_folder_is_only_read(cache, tmp_path):
    path, release = tmp_path / "k.py", need_release("1.3.3")
    path.write_text(program(HALVE))
    assert plain(path, "i32", release=release).endswith("3.0\n")
    before = contents(cache)
    trace = qdlab.explore(path, argv=["f32"], quadrants=release)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "fastcache") and "3.0 compiled afresh" in trace.message
    assert qdlab.explore(path, argv=["i32"], quadrants=release).complete
    assert before and contents(cache) == before
    assert trace.stdout == plain(path, "f32", release=release) == "543162368.0\n"


def test_a_kernel_from_the_offline_cache_has_all_its_steps(cache, tmp_path):
    path = tmp_path / "k.py"
    path.write_text(program(HALVE.replace("(fastcache=True)", "")))
    cold = qdlab.explore(path, argv=["f32"])
    assert not cache.exists()
    printed = plain(path, "f32")
    warm = qdlab.explore(path, argv=["f32"])
    assert warm.complete and warm.stdout == cold.stdout == printed
    assert [step.name for step in warm.kernel().steps] == [step.name for step in cold.kernel().steps]


def test_an_option_that_the_key_leaves_out(cache, tmp_path):
    """The pass that this option switches off is wrong in 1.1.3."""
    release = need_release("1.1.3")
    wrong, right = tmp_path / "wrong.py", tmp_path / "right.py"
    wrong.write_text(program(HOISTED))
    right.write_text(program(HOISTED, "cache_loop_invariant_global_vars=False"))
    assert plain(wrong, release=release) == "0\n"
    stale = qdlab.explore(right, quadrants=release)
    assert (stale.verdict, stale.guilty.name, stale.stdout) == ("miscompiled", "offline_cache", "0\n")
    cache.rename(tmp_path / "old")
    assert plain(right, release=release) == "41\n"
    hidden = qdlab.explore(wrong, quadrants=release)
    assert (hidden.guilty.name, hidden.stdout) == ("cache_loop_invariant_global_vars", "41\n")
    assert "from the cache (`offline_cache`), which is right" in hidden.kernel().findings[0].message


def test_a_kernel_that_keeps_its_code_when_its_fields_are_destroyed_is_checked_again():
    body = """
        @qd.kernel
        def fill(m: int):
            for i in range(100):
                x[i] = m * i
                qd.atomic_add(y[0], m)
        def made(size):
            field, builder = qd.field(int), qd.FieldsBuilder()
            builder.dense(qd.i, size).place(field)
            return field, builder.finalize()
        for m in (1, 2):
            (y, first), (x, second) = made(1), made(100)
            fill(m)
            second.destroy(), first.destroy()
    """
    trace = qdlab.explore(program(body))
    assert trace.complete and [kernel.verdict for kernel in trace.kernels] == ["agrees", "agrees"]
