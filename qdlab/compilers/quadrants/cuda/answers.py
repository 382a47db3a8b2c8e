"""The files through which the run on the CPU answers for a compile-only run. `worker/answers.py` uses them."""

from pathlib import Path
from typing import Final

ANSWERS: Final = "answers"
_ENDED: Final = "answers.ended"


def end(folder: str) -> None:
    """No more answers will come."""
    Path(folder, _ENDED).touch()


def have_ended(folder: str) -> bool:
    return Path(folder, _ENDED).exists()
