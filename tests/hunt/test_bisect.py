"""The search over releases, with a stand-in for the compiler; `tests/cases` runs it on real ones."""

import importlib.metadata
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdlab.compilers.adapter import Program
from qdlab.compilers.quadrants import releases
from qdlab.compilers.reproducer import Reproducer
from qdlab.hunt import bisection, runs
from qdlab.options import Options
from qdlab.trace import Trace

RELEASES = [f"1.{minor}.0" for minor in range(14)]


def bisect(verdict_of, start):
    def run(reproducer, progress, quick):
        return Trace(
            "quadrants",
            reproducer.options.get("quadrants"),
            "",
            {},
            [],
            "cpu",
            verdict=verdict_of(reproducer.options.get("quadrants")),
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "run", run)
        patch.setattr(releases, "finals", lambda _: (RELEASES, True))
        return bisection.bisect(Reproducer(Program("k", ""), Options({"quadrants": start})), print)


@given(st.sets(st.sampled_from(RELEASES), max_size=2), st.integers(0, 13), st.integers(1, 14), st.integers(0, 13))
def test_the_edges_of_a_run_of_wrong_releases(skipped, broke, length, start):
    wrong = [release for release in RELEASES[broke : broke + length] if release not in skipped]
    found = bisect(
        lambda each: "rejected" if each in skipped else "backend" if each in wrong else "agrees", RELEASES[start]
    )
    if not wrong or RELEASES.index(wrong[0]) > start:
        assert (found.first_bad, found.first_good) == (None, None)
    else:
        later = [release for release in RELEASES[broke + length :] if release not in skipped]
        assert (found.first_bad, found.first_good) == (wrong[0], later[0] if later else None)
    assert set(found.skipped) <= skipped


def test_a_verdict_that_changes_is_flaky():
    answers = iter(["backend"])
    found = bisect(lambda _: next(answers, "agrees"), "1.5.0")
    assert found.flaky
    assert "one run gave backend, and another agrees" in found.message


def test_an_interrupt_keeps_what_was_found():
    def verdict_of(release):
        if release == "1.4.0":
            raise KeyboardInterrupt
        return "backend" if release in ("1.5.0", "1.6.0") else "agrees"

    found = bisect(verdict_of, "1.5.0")
    assert (found.interrupted, found.first_bad, found.first_good) == (True, "1.5.0", "1.7.0")


def test_with_no_network_the_cached_releases_are_listed(tmp_path, monkeypatch):
    monkeypatch.setenv("QDLAB_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    for name in ("quadrants-1.0.2", "quadrants-1.1.0.partial"):
        (tmp_path / sys.implementation.cache_tag / name).mkdir(parents=True)
    assert releases.finals(print) == (["1.0.2", importlib.metadata.version("quadrants")], False)
