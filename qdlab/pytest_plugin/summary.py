"""The end of pytest's output: the verdicts, counted, and what was not complete."""

from collections import Counter
from typing import Final

import pytest

from qdlab.pytest_plugin.results import Result, spoken, worst
from qdlab.trace import WORST_FIRST

_MOST_LISTED: Final = 10
_ROWS: Final = (*WORST_FIRST[: WORST_FIRST.index("agrees")], "agrees, in part", "agrees", "unchecked")


class Summary:
    def __init__(self, traces: str) -> None:
        self._traces = traces
        self._by_test: dict[str, dict[str, list[Result]]] = {}
        """And by phase. A test that is run again replaces its results."""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := getattr(report, "qdlab", None):
            self._by_test.setdefault(report.nodeid, {})[report.when] = found

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
        if config.getoption("collectonly"):
            return
        terminalreporter.section("qdlab")
        for line in self._lines(every=terminalreporter.verbosity > 0):
            terminalreporter.line(line)

    def _lines(self, *, every: bool) -> list[str]:
        if not self._by_test:
            return ["No test launched a kernel."]
        tests = {test: [each for found in phases.values() for each in found] for test, phases in self._by_test.items()}
        tests = dict(sorted(tests.items()))
        by_test = Counter(spoken(worst(found)) for found in tests.values())
        results: list[Result] = []
        for result in (each for found in tests.values() for each in found):
            if not (result["is_import"] and result in results):  # every worker of pytest-xdist imports every module
                results.append(result)
        by_kernel = Counter(spoken(kernel) for result in results for kernel in result["kernels"])
        lines = [f"{'verdict':<16}{'tests':>7}{'kernels':>9}"]
        lines += [f"{row:<16}{by_test[row]:>7}{by_kernel[row]:>9}" for row in _ROWS if by_test[row] or by_kernel[row]]
        lines.append(f"ran on: {', '.join(dict.fromkeys(result['ran_on'] for result in results))}")
        gaps = [f"{each['stretch']}: {gap}" for each in results if (gap := _gap(each))]
        traced = [f"{each['stretch']}: {spoken(each)}: {each['message']}" for each in results if each["files"]]
        lines += _listed("Not complete", gaps, every=every)
        return lines + _listed(f"With a trace and a page in {self._traces}", traced, every=every)


def _listed(title: str, entries: list[str], *, every: bool) -> list[str]:
    if not entries:
        return []
    shown = entries if every else entries[:_MOST_LISTED]
    lines = ["", f"{title} ({len(entries)}):", *(f"  {entry}" for entry in shown)]
    if len(shown) < len(entries):
        lines.append(f"  and {len(entries) - len(shown)} more, which -v lists")
    return lines


def _gap(result: Result) -> str | None:
    """What was left out, if anything was."""
    if result["complete"] or result["verdict"] == "unchecked":
        return None
    if result["verdict"] == "undecided":
        return f"undecided: {result['message']}"
    said = [each["message"] for kernel in result["kernels"] for each in kernel["omissions"]]
    said += [f"`{each['name']}`: {each['message']}" for each in result["kernels"] if each["verdict"] == "undecided"]
    return f"{spoken(result)}: {' '.join(dict.fromkeys(said)) or result['message']}"
