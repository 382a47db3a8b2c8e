"""The hooks of pytest that cut a run into stretches, and give each test its verdict."""

import contextlib
import importlib
import os
import sys
from collections.abc import Generator
from functools import partial
from typing import Any, Final, Literal, cast

import pytest

from qdlab import compilers
from qdlab.compilers.following import Follower
from qdlab.compilers.options import changed
from qdlab.compilers.python.importing import AfterImport
from qdlab.errors import QdlabError
from qdlab.options import Options
from qdlab.pytest_plugin import OPTIONS, results
from qdlab.pytest_plugin.crashes import Crashes, last_word_of
from qdlab.pytest_plugin.orders import Stretch
from qdlab.pytest_plugin.results import Expectation, Result
from qdlab.pytest_plugin.summary import Summary
from qdlab.pytest_plugin.watch import CheckerLost, Watch

_RESULTS: Final = pytest.StashKey[dict[str, list[Result]]]()
"""A test's, by phase."""
_Wrapper = Generator[None, Any, Any]


def start(config: pytest.Config) -> None:
    given = {name: getattr(config.known_args_namespace, f"qdlab_{name}") for name in OPTIONS}
    try:
        if sys.platform == "win32":
            raise QdlabError("qdlab cannot run a program on Windows; use WSL.")
        options = changed(Options(), {name: value for name, value in given.items() if value is not None})
        session = _Session(config, options)
        config.add_cleanup(session.close)
        session.follow()
    except QdlabError as error:
        raise pytest.UsageError(str(error).replace("--", "--qdlab-", str(error).startswith("--"))) from None
    config.pluginmanager.register(session, "qdlab-session")
    config.pluginmanager.register(Summary(session.traces), "qdlab-summary")
    config.pluginmanager.register(Crashes(config, options.timeout), "qdlab-crashes")


class _Session:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config, self._options = config, options
        self.traces = os.path.abspath(os.path.expanduser(config.known_args_namespace.qdlab_dir))
        self._pid, self._stderr = os.getpid(), os.dup(2)
        self._finders: list[AfterImport] = []
        self._watches: dict[str, Watch] = {}
        self._stretch = Stretch()
        self._imports: dict[str, list[Result]] = {}
        """By collector, until one of its tests takes them."""

    def follow(self) -> None:
        for compiler in compilers.COMPILERS:
            if compiler.package and compiler.follower:
                cast(Follower, importlib.import_module(compiler.follower)).prepare(self._options)
                self._finders.append(AfterImport(compiler.package, partial(self._watch, compiler.follower)))
                self._finders[-1].install()

    def _watch(self, follower: str, _package: object) -> None:
        if os.getpid() == self._pid:
            home = str(self._config.rootpath)
            self._watches[follower] = Watch(follower, self._options, home, self.traces, self._stderr)
            self._begin(self._stretch)

    def close(self) -> None:
        for finder in self._finders:
            finder.remove()
        self._stop_watching()
        os.close(self._stderr)

    def _stop_watching(self) -> None:
        while self._watches and os.getpid() == self._pid:
            self._watches.popitem()[1].close()

    def _begin(self, stretch: Stretch) -> None:
        self._stretch = stretch
        for follower, watch in self._watches.items():
            watch.begin(stretch._replace(last_word=last_word_of(self._config, follower)))

    def _end(self, session: pytest.Session) -> list[Result]:
        if os.getpid() != self._pid:  # as under pytest-forked; the parent will hear of the kernels
            return []
        try:
            return [result for watch in self._watches.values() if (result := watch.result())]
        except CheckerLost as error:
            session.shouldfail = str(error)
            self._stop_watching()
            raise

    def _expectation(self, item: pytest.Item) -> Expectation:
        if marker := item.get_closest_marker("qdlab"):
            return Expectation.of_marker(marker.args, marker.kwargs, strict=self._options.strict)
        return Expectation(strict=self._options.strict)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Wrapper:
        stretch = Stretch(collector.nodeid, "import", Expectation(strict=self._options.strict))
        self._begin(stretch)
        report = yield
        with contextlib.suppress(CheckerLost):
            self._imports.setdefault(collector.nodeid, []).extend(self._end(collector.session))
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        item.stash[_RESULTS] = {}
        try:
            expectation, mistake = self._expectation(item), None
        except QdlabError as error:
            expectation, mistake = Expectation(), str(error)
        self._begin(Stretch(item.nodeid, "call", expectation))
        value = yield
        if mistake:
            pytest.fail(mistake, pytrace=False)
        return value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        return (yield from self._judged(item, "call"))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        self._begin(self._stretch._replace(when="teardown"))
        return (yield from self._judged(item, "teardown"))

    def _judged(self, item: pytest.Item, when: Literal["call", "teardown"]) -> _Wrapper:
        """A test's own exception stands, and the verdict is added to its report."""
        try:
            value = yield
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException:
            self._objections(item, when)
            raise
        if objections := self._objections(item, when):
            pytest.fail("\n".join(objections), pytrace=False)
        return value

    def _objections(self, item: pytest.Item, when: Literal["call", "teardown"]) -> list[str]:
        try:
            own, expectation = self._end(item.session), self._stretch.expectation
        except CheckerLost as error:
            return [str(error)]
        around: list[Result] = []
        if when == "call":
            around = [result for node in item.listchain() for result in self._imports.pop(node.nodeid, ())]
        else:
            own, around = [], own
        item.stash[_RESULTS][when] = own + around
        objections = [results.account(result) for result in around if not expectation.tolerates(result)]
        if when == "call" and os.getpid() == self._pid:
            judged = own or around
            objection = expectation.objection(results.worst(judged) if judged else None)
            objections += [objection] if objection and objection not in objections else []
        return objections

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        report: pytest.TestReport = yield
        by_phase = item.stash.get(_RESULTS, dict[str, list[Result]]())
        if found := by_phase.get(report.when):
            vars(report)["qdlab"] = found
            others = [each for each in item.user_properties if not each[0].startswith("qdlab.")]
            every = [result for each in by_phase.values() for result in each]
            item.user_properties[:] = report.user_properties[:] = others + results.properties(every)
            for text in map(results.account, found) if report.failed else ():
                if text not in report.longreprtext and (add := getattr(report.longrepr, "addsection", None)):
                    add("qdlab", text)
        return report
