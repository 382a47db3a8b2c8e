"""The warm child processes that hold a release of Triton, and no program."""

import dataclasses
import functools
import re
import time
from typing import Any, Final

from qdlab.compilers.triton.server import Binary, Refused
from qdlab.errors import CannotRun, OutOfTime
from qdlab.run.child import Child, Died, Pool
from qdlab.run.recorded import Recorded

_LEAST_PATIENCE: Final = 60.0
_SERVER: Final = "qdlab.compilers.triton.server."
_ERROR: Final = re.compile(r'^(?:loc\(.*?"(.*?)":(\d+):\d+.*?\)|(.*?):(\d+):\d+)?(?:: )?error: (.*)', re.MULTILINE)


@functools.cache
def _pool(_release: str | None) -> Pool[Child]:
    return Pool(Child)


def warm(release: str | None) -> None:
    _pool(release).warm()


def first_error(said: str, otherwise: str = "it gave no reason") -> tuple[str, str, int]:
    """The words, the file and the line of MLIR's first diagnostic. With no place, the line is 0."""
    if not (found := _ERROR.search(said)):
        return otherwise, "", 0
    return found[5].strip(), found[1] or found[3] or "", int(found[2] or found[4] or 0)


class Server:
    def __init__(self, release: str | None, deadline: float) -> None:
        self.deadline: float = deadline
        self.said = ""
        """What Triton printed in the latest call."""
        self._release = release

    def call(self, function: str, *arguments: object) -> Any:
        """Raises Refused, Died or TimeoutError."""
        with _pool(self._release).borrow(self.deadline) as child:
            try:
                child.call(_SERVER + "hold", self._release)
                return child.call(_SERVER + function, *arguments)
            finally:
                self.said = child.take_output()

    def identity(self) -> tuple[str, str]:
        """Triton's version and its folder."""
        return self.call("hold", self._release)

    def ask(self, function: str, *arguments: object, longest: float | None = None) -> Any:
        """Raises CannotRun."""
        deadline = self.deadline
        if longest is not None:
            self.deadline = min(deadline, time.monotonic() + longest)
        try:
            return self.call(function, *arguments)
        except Refused:
            words, _, line = first_error(self.said)
            place = f" at line {line}" if line else ""
            raise CannotRun(f"Triton refuses the step{place}: {words}") from None
        except Died as death:
            raise CannotRun(f"Triton {death.args[0]}") from None
        except TimeoutError:
            raise OutOfTime from None
        finally:
            self.deadline = deadline

    def launch(self, binary: Binary, record: Recorded) -> Recorded:
        """The same launch of other code, on the virtual GPU. Raises CannotRun."""
        longest, bare = _LEAST_PATIENCE + 10 * record.seconds, dataclasses.replace(record, after=None)
        return self.ask("launch", binary._replace(snapshots=[]), bare, longest=longest)

    def generic(self, text: str) -> str:
        """The step in MLIR's generic form. Each operation's location is its line in `text`."""
        return self.ask("generic", text)
