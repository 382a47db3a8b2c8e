"""What a test is expected to get, and what it got. Both are plain data, which pytest-xdist can send."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, NamedTuple, TypedDict

from qdlab.errors import QdlabError
from qdlab.trace import WORST_FIRST, Verdict

_PASSING: Final = ("agrees", "undecided", "rejected", "unchecked")
"""A compiler's refusal reaches the test as an exception, so a test that passes has expected it."""


class Result(TypedDict):
    stretch: str
    """A test's id, or that of the module or folder whose import launched the kernels."""
    is_import: bool
    verdict: Verdict
    complete: bool
    guilty: str | None
    message: str
    ran_on: str
    notes: list[str]
    kernels: list[dict[str, Any]]
    """As `--json` gives them."""
    files: dict[str, str]
    """The `trace` and the `page`, if they were written."""


class Expectation(NamedTuple):
    verdicts: tuple[str, ...] = ()
    """Empty if the test has no marker."""
    guilty: str | None = None
    strict: bool = False

    @classmethod
    def of_marker(cls, given: Sequence[Any], named: Mapping[str, Any], *, strict: bool) -> "Expectation":
        if unknown := sorted(named.keys() - {"verdict", "guilty", "reason"}):
            raise QdlabError(f"pytest.mark.qdlab takes verdicts, `guilty` and `reason`, not `{unknown[0]}`.")
        verdicts = (*given, named["verdict"]) if "verdict" in named else tuple(given)
        if not verdicts or any(verdict not in WORST_FIRST for verdict in verdicts):
            got = ", ".join(map(repr, verdicts)) or "none"
            raise QdlabError(f"pytest.mark.qdlab takes one or more of {', '.join(WORST_FIRST)}; it was given {got}.")
        guilty = named.get("guilty")
        return cls(verdicts, None if guilty is None else str(guilty), strict)

    @property
    def is_unchecked(self) -> bool:
        return self.verdicts == ("unchecked",)

    def tolerates(self, result: Result) -> bool:
        """For the kernels around a test: those of an import, and those of its teardown."""
        verdict = result["verdict"]
        return verdict in self.verdicts or (verdict in _PASSING and not (self.strict and verdict == "undecided"))

    def objection(self, result: Result | None) -> str | None:
        """Why the test's own kernels fail it. There is no `result` if it launched none."""
        wanted = " or ".join(f"`{verdict}`" for verdict in self.verdicts)
        if result is None:
            is_missed = self.verdicts and not self.is_unchecked
            return f"qdlab: expected {wanted}, but no kernel was launched." if is_missed else None
        if not self.verdicts:
            return None if self.tolerates(result) else account(result)
        if result["verdict"] not in self.verdicts:
            return f"qdlab: expected {wanted}.\n{account(result)}"
        if self.guilty and self.guilty not in (result["guilty"], *(result["guilty"] or "").split("+")):
            return f"qdlab: expected `{self.guilty}` to be guilty.\n{account(result)}"
        return None


def worst(results: Iterable[Result]) -> Result:
    return min(results, key=lambda result: (WORST_FIRST.index(result["verdict"]), result["complete"]))


def spoken(judged: Mapping[str, Any]) -> str:
    """For a result, or one of its kernels."""
    return "agrees, in part" if judged["verdict"] == "agrees" and not judged["complete"] else judged["verdict"]


def account(result: Result) -> str:
    when = f", while {result['stretch'] or 'conftest.py'} was imported" if result["is_import"] else ""
    head = f"qdlab: {spoken(result)}{when}: {result['message']}"
    files = [f"{kind}: {path}" for kind, path in result["files"].items()]
    return "\n".join([head, f"ran on: {result['ran_on']}", *result["notes"], *files])


def properties(found: list[Result]) -> list[tuple[str, object]]:
    """For JUnit XML."""
    first = worst(found)
    named = {
        "verdict": first["verdict"],
        "complete": json.dumps(all(result["complete"] for result in found)),
        "guilty": first["guilty"],
        "message": first["message"],
        "ran_on": first["ran_on"],
        **first["files"],
        "kernels": json.dumps([kernel for result in found for kernel in result["kernels"]]),
    }
    return [(f"qdlab.{name}", value) for name, value in named.items() if value is not None]
