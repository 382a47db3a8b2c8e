from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qdlab.run.cpu.journal.request import Journal


@dataclass(frozen=True)
class Variation:
    """A run that differs from the plain one only in what the language leaves open."""

    order: int = 0
    """0 runs parallel loops and threads forwards, 1 backwards, and any other number in a shuffled order."""
    poison: int = 0
    """0 gives undefined values what the hardware would; 1 and 2 give them others."""
    focus: int = -1
    """The one site whose undefined values `poison` changes. -1 for all."""
    stale: bool = False
    """A read that races with an earlier write gets the value from before that write."""
    jitter: int = 0
    """If not 0, inexact float results are moved at random by up to this many units in the last place."""
    seed: int = 0
    own_streams: bool = False
    """Each parallel iteration draws random numbers of its own, so that they do not depend on the order."""
    watches_races: bool = True
    most_work: int | None = None
    """The run is endless past this many loop iterations."""
    journal: "Journal | None" = None
    """What to record. The code must then be lowered so as to keep one."""

    @property
    def is_plain(self) -> bool:
        return not (self.order or self.poison or self.stale or self.jitter or self.journal)


def patience(work: int) -> int:
    """The most work for another run of a program that took this much."""
    return 64 * work + 1_000_000
