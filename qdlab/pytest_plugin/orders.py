"""What pytest's process tells a checker."""

from pathlib import Path
from typing import Final, Literal, NamedTuple

from qdlab.options import Options
from qdlab.pytest_plugin.results import Expectation, Result

STRETCH: Final = "stretch"
"""In a checker's folder: the `Stretch` that is under way. It is a file, so that it is there after a crash."""


class Orders(NamedTuple):
    follower: str
    options: Options
    pid: int
    home: str
    traces: str
    """The folder for the faults."""
    folder: Path
    """The checker's own."""


class Stretch(NamedTuple):
    name: str = ""
    when: Literal["import", "call", "teardown"] = "import"
    """`call` includes the test's setup."""
    expectation: Expectation = Expectation()
    last_word: str | None = None
    """The file for the verdict, should pytest's process die."""

    def fails_with(self, result: Result) -> bool:
        if self.when == "call":
            return self.expectation.objection(result) is not None
        return not self.expectation.tolerates(result)
