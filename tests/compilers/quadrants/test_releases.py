"""Other releases and local builds, and what is said of one that qdlab cannot follow."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from programs import explore, need_release, program

import qdlab
from qdlab.compilers.quadrants import passes, releases

DOUBLE = """
    @qd.kernel
    def double(a: qd.types.ndarray(qd.i32, 1)):
        for i in a:
            a[i] = a[i] * 2
    a = np.arange(3, dtype=np.int32)
    double(a)
    print(a)
"""
FLOOR = """
    @qd.kernel
    def tile() -> qd.i32:
        x = -17
        return x // 5
    print(tile())
"""
SUM = """
    total = qd.field(qd.i32, ())
    @qd.kernel
    def add_up():
        for i in range(1, 5):
            total[None] += i
    add_up()
    print(total[None])
"""
GRADIENT = """
    x, loss = qd.field(qd.f32, 2, needs_grad=True), qd.field(qd.f32, (), needs_grad=True)
    @qd.kernel
    def square():
        for i in x:
            qd.atomic_add(loss[None], x[i] * x[i])
    with qd.ad.Tape(loss, validation=True):
        square()
"""
NEW = ("1.4.0", "1.6.0") if sys.version_info >= (3, 12) else ()
OLD = ("0.8.0", "1.1.3", "1.3.3") if sys.version_info < (3, 14) else ()


@pytest.mark.parametrize("release", OLD + NEW)
def test_the_passes_are_those_that_the_release_s_own_profiler_lists(release, monkeypatch):
    audited = []
    against_profile = passes.Passes.against_profile
    monkeypatch.setattr(releases, "TESTED", ("99",))
    monkeypatch.setattr(passes.Passes, "against_profile", lambda *a: audited.append(a[1]) or against_profile(*a))
    trace = explore(DOUBLE + GRADIENT, "debug=True", quadrants=need_release(release))
    assert (trace.version, trace.stdout, trace.verdict) == (release, "[0 2 4]\n", "agrees"), trace.message
    assert len(audited) == len(trace.kernels) == 3
    assert all(any("compile_to_offloads" in calls for calls in profile) for profile in audited)


@pytest.mark.parametrize("release", NEW or OLD[-1:])
def test_a_live_bug_gets_its_pass(release):
    trace = explore(FLOOR, quadrants=need_release(release))
    assert (trace.verdict, trace.guilty.name, trace.stdout) == ("miscompiled", "constant_fold", "-3\n")


def test_the_installed_release_is_tested_or_every_verdict_says_that_it_is_not():
    trace = explore(DOUBLE)
    assert (trace.version in releases.TESTED) == ("newer than any release" not in trace.message)


@pytest.mark.parametrize(("body", "verdict"), [(DOUBLE, "agrees"), (FLOOR, "miscompiled"), ("", "undecided")])
def test_every_verdict_of_a_newer_release_says_so_once(body, verdict, monkeypatch):
    monkeypatch.setattr(releases, "TESTED", ("1.0.2",))
    trace = explore(body)
    assert trace.verdict == verdict
    for judged in (trace, *trace.kernels):
        assert judged.message.count("is newer than any release that this qdlab was tested with (1.0.2).") == 1


if NEW:

    def test_the_race_of_an_update_names_the_atomic_and_compare_shows_the_change():
        before, after = map(need_release, NEW)
        trace = explore(SUM, quadrants=after)
        assert trace.verdict == "user-error"
        assert trace.message.endswith(
            "`+=` is not atomic in this release of Quadrants, as it was up to 1.4.0: use `qd.atomic_add`."
        )
        assert "atomic" not in explore(SUM.replace("+= i", "= i"), quadrants=after).message
        assert explore(SUM.replace("total[None] += i", "qd.atomic_add(total[None], i)")).verdict == "agrees"
        compared = qdlab.compare(program(SUM), quadrants=(before, after))
        assert [side["verdict"] for side in compared.summary()["sides"]] == ["agrees", "user-error"]


def test_a_release_with_no_wheel_gets_those_that_have_one(tmp_path, monkeypatch):
    here = need_release((NEW + OLD)[0])
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path))
    python = f"Python 3.{sys.version_info.minor}"
    with pytest.raises(qdlab.QdlabError, match=f"no wheel of 0.0.77 for {python} on this platform; it has .*{here}"):
        explore(DOUBLE, quadrants="0.0.77")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    with pytest.raises(qdlab.QdlabError, match="not in the cache and could not be fetched"):
        explore(DOUBLE, quadrants="1.2.0")
    assert [name for _, folders, _ in os.walk(tmp_path) for name in folders if "quadrants" in name] == []


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the installed release, laid out as a built checkout is. Gives a function that appends to its source."""
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path / "cache"))
    installed = next(found for folder in sys.path if (found := Path(folder, "quadrants")).joinpath("lang").is_dir())
    package = tmp_path / "python" / "quadrants"
    shutil.copytree(installed, package, copy_function=os.symlink)

    def append(text):
        source = package / "__init__.py"
        before = source.read_text()
        source.unlink()
        source.write_text(f"{before}\n{text}\n")
        return tmp_path

    return append


def test_a_local_build_is_used_named_and_followed_through_a_rebuild(checkout):
    asks = DOUBLE + "    print(qd.MARK)\n"
    trace = explore(asks, quadrants=checkout("MARK = 'first'"))
    assert (trace.verdict, trace.stdout) == ("agrees", "[0 2 4]\nfirst\n"), trace.message
    assert trace.version.endswith(" (local build)")
    assert explore(asks, quadrants=str(checkout("MARK = 'second'"))).stdout.endswith("second\n")


def test_a_path_that_holds_no_build(tmp_path, monkeypatch):
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path / "cache"))
    (tmp_path / "source/quadrants/lang").mkdir(parents=True)
    (tmp_path / "source/quadrants/lang/__init__.py").touch()
    zipfile.ZipFile(tmp_path / "quadrants-9.0-py3-none-any.whl", "w").close()
    for path, words in [
        ("nowhere", "takes a release such as 1.6.0, or the folder or wheel"),
        (".", "holds no build of Quadrants"),
        ("source", "is not built for Python 3"),
        ("quadrants-9.0-py3-none-any.whl", "cannot be installed for Python 3"),
    ]:
        with pytest.raises(qdlab.QdlabError, match=words):
            explore(DOUBLE, quadrants=tmp_path / path)


def test_a_hook_that_is_missing_is_named_and_nothing_is_blamed(checkout):
    renamed = "import sys\n_k = sys.modules['quadrants.lang.kernel']\n_k.Kernel._launch = _k.Kernel.launch_kernel\n"
    renamed += "del _k.Kernel.launch_kernel\n"
    renamed += "_k.Kernel.__getattr__ = lambda s, n: object.__getattribute__(s, n.replace('launch_kernel', '_launch'))"
    trace = explore(FLOOR, quadrants=checkout(renamed))
    assert (trace.verdict, trace.guilty, trace.stdout) == ("undecided", None, "-3\n")
    assert "has no `Kernel.launch_kernel`, which qdlab relies on" in trace.message


def _exchanged(table, one, other):
    table[one], table[other] = table[other], table[one]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda known: _exchanged(known.sub_passes, 4, 6), "`constant_fold` runs where `alg_simp` is expected"),
        (lambda known: known.typing.remove("lower_matrix_ptr"), "`lower_matrix_ptr` runs where"),
        (lambda known: known.before_offload.append(passes.Phase("one_more", [])), "are not whole"),
    ],
    ids=["two exchanged", "one with no dump is new", "a phase is gone"],
)
def test_passes_in_another_order_get_a_sentence_and_no_blame(change, words, monkeypatch):
    """The compiler cannot be changed here, so qdlab's idea of it is."""
    construct = passes.Passes.__init__
    monkeypatch.setattr(releases, "TESTED", ("99",))
    monkeypatch.setattr(passes.Passes, "__init__", lambda known, kernel: construct(known, kernel) or change(known))
    trace = explore(FLOOR)
    assert (trace.verdict, trace.guilty) == ("undecided", None)
    assert "does not run the passes that qdlab knows" in trace.message and words in trace.message
    assert "does not run the passes that qdlab knows" in explore(FLOOR, no_check=True).notes[0]
