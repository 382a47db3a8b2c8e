"""`pytest --qdlab`: a verdict for each test's kernels. Every pytest loads this file, so it imports nothing of ours."""

from collections.abc import Generator
from typing import Final

import pytest

OPTIONS: Final = {
    "strict": (None, "fail a test whose verdict is `undecided`, or agrees only in part"),
    "arch": ("auto|cuda|cpu", "where to run (default: what each test asks for)"),
    "sm": ("90", "the compute capability to make PTX for"),
    "kernel": ("NAME", "only this kernel"),
    "quadrants": ("VERSION|PATH", "use that release of Quadrants, or a local build"),
    "init": ("'a=1, b=2'", "qd.init options that replace the tests' own"),
    "triton": ("VERSION|PATH", "use that release of Triton, or a local build"),
    "configs": ("first|all", "which configurations of an autotuned Triton kernel to check (first)"),
    "launches": ("auto|all", "`all` checks every launch, however long that takes"),
    "timeout": ("SECONDS", "the longest that one compilation, one launch or one test's check may take (600)"),
    "budget": ("MB", "memory for one test's recorded launches (256)"),
    "no_arrays": (None, "leave the recorded arrays out of traces and pages"),
}
"""Those of `qdlab` that a test suite can take, with their metavars. A switch has none."""


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("qdlab", "a verdict for each test's kernels").addoption
    add("--qdlab", action="store_true", help="check the kernels that each test launches; a fault fails the test")
    add("--qdlab-dir", metavar="FOLDER", default="qdlab-traces", help="for each fault's trace and page (qdlab-traces)")
    for name, (metavar, meaning) in OPTIONS.items():
        flag = "--qdlab-" + name.replace("_", "-")
        if metavar is None:
            add(flag, action="store_true", help=meaning)
        else:
            add(flag, metavar=metavar, type=float if name in ("timeout", "budget") else str, help=meaning)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """A `conftest.py` may start the compiler, and pytest has not yet taken the standard error for itself."""
    _start(early_config)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "qdlab(*verdicts, guilty=None): the verdict that --qdlab should give the test")
    if config.getoption("qdlab"):  # this plugin may itself have been named by a `conftest.py`
        vars(config.known_args_namespace).update(vars(config.option))
        _start(config)


def _start(config: pytest.Config) -> None:
    if config.known_args_namespace.qdlab and not config.pluginmanager.has_plugin("qdlab-session"):
        from qdlab.pytest_plugin import session

        session.start(config)
