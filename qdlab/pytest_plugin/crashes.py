"""Under pytest-xdist, give its verdict to a test whose worker died.

Each of a worker's checkers has a file in a folder that the controller names. It is empty until that checker has seen
the worker die, and has judged what it had. A worker on another machine has no such folder.
"""

import copy
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any, Final

import pytest

from qdlab.pytest_plugin.results import Result, account, properties

_KEY: Final = "qdlab_last_words"
_LONGEST_WAIT: Final = 120.0


def last_word_of(config: pytest.Config, follower: str) -> str | None:
    folder = getattr(config, "workerinput", {}).get(_KEY)
    return os.path.join(folder, follower) if folder and os.path.isdir(folder) else None


class Crashes:
    def __init__(self, config: pytest.Config, timeout: float) -> None:
        self._config, self._patience = config, min(timeout + 10, _LONGEST_WAIT)
        self._unfinished: dict[str, list[Result]] = {}
        """The results of the tests that have not been torn down."""

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        folder = tempfile.TemporaryDirectory(prefix="qdlab-", ignore_cleanup_errors=True)
        node.config.add_cleanup(folder.cleanup)
        node.workerinput[_KEY] = folder.name

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        deadline = time.monotonic() + self._patience
        found: list[Result] = []
        for file in Path(report.node.workerinput[_KEY]).glob("[!.]*"):
            while not file.stat().st_size and time.monotonic() < deadline:
                time.sleep(0.02)
            if result := json.loads(file.read_bytes() or "null"):
                found.append(result)
        if found:
            report.qdlab = found
            report.longrepr = "\n".join([*map(account, found), str(report.longrepr)])
        if found := self._unfinished.pop(report.nodeid, []) + found:
            report.user_properties += properties(found)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self._unfinished[report.nodeid] = getattr(report, "qdlab", [])
        elif report.when == "teardown":
            self._unfinished.pop(report.nodeid, None)
        elif report.when != "setup" and report.user_properties:
            # JUnit XML takes a test's properties from the report of its teardown, and a crash has none.
            closing = copy.copy(report)
            vars(closing).update(when="teardown", outcome="passed", longrepr=None, qdlab=None)
            self._config.hook.pytest_runtest_logreport(report=closing)
