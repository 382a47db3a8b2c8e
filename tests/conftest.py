import contextlib
import os
import shlex
import signal

import pytest

from qdlab.run.cuda import assembler

with contextlib.suppress(ImportError):  # the GPU tests do without it
    from hypothesis import HealthCheck, settings

    lenient = {"deadline": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("seeded", derandomize=True, database=None, max_examples=150, **lenient)
    settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _ptxas_refusals(tmp_path_factory):
    """qdlab assembles each PTX that it makes. Here it does so, in every process, through a script that logs failures.

    `nvdisasm` takes most of a second to start, so only tests that ask for `sass` have it.
    """
    folder = tmp_path_factory.mktemp("ptxas")
    log, script, ptxas = folder / "refusals", folder / "ptxas", assembler.find("ptxas")
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        if ptxas:
            real = f'{shlex.quote(ptxas)} "$@"'
            script.write_text(f"#!/bin/sh\n{real} && exit\n{real} >>{shlex.quote(str(log))} 2>&1\nexit 1\n")
            script.chmod(0o755)
            patch.setenv("QDLAB_PTXAS", str(script))
        elif os.environ.get("QDLAB_CI"):
            pytest.fail(f"CI needs ptxas; run: {assembler.INSTALL}")
        patch.setenv("QDLAB_NVDISASM", "")
        yield log


@pytest.fixture(autouse=True)
def ptxas_refusals(_ptxas_refusals):
    """Fails a test that made PTX which `ptxas` refuses. One that means to must empty this file."""
    yield _ptxas_refusals
    if said := _ptxas_refusals.read_text():
        _ptxas_refusals.write_text("")
        pytest.fail(f"ptxas refused a PTX module:\n{said}")


@pytest.fixture(scope="session", autouse=True)
def _own_bugs(tmp_path_factory):
    log = tmp_path_factory.mktemp("bugs") / "log"
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QDLAB_BUG_LOG", str(log))
        yield log


@pytest.fixture(autouse=True)
def own_bugs(_own_bugs):
    """Fails a test in which qdlab, in any process, reported a bug of its own. One that means to must empty it."""
    yield _own_bugs
    if said := _own_bugs.read_text():
        _own_bugs.write_text("")
        pytest.fail(f"qdlab met a bug of its own:\n{said}")


@pytest.fixture(scope="session", autouse=True)
def _empty_quadrants_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QD_OFFLINE_CACHE_FILE_PATH", str(tmp_path_factory.mktemp("qdcache")))
        yield


@pytest.fixture
def sass(monkeypatch):
    monkeypatch.delenv("QDLAB_NVDISASM")
    if not (assembler.find("ptxas") and assembler.find("nvdisasm")):
        pytest.skip(f"needs ptxas and nvdisasm; run: {assembler.INSTALL}")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and may skip in CI")
    config.addinivalue_line("markers", "reported: needs a program that only ../shared/cases has")


def _refuse_skip(report, may_skip):
    if report.skipped and os.environ.get("QDLAB_CI") and not may_skip:
        report.outcome, report.longrepr = "failed", f"In CI only GPU tests may skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.get_closest_marker("gpu"))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield), False)
