"""What the program's process tells qdlab. The IR and the tensors go through files in the run's folder."""

import contextlib
import gzip
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import msgspec

from qdlab.compilers.python.messages import Invocation
from qdlab.compilers.python.whereabouts import Position
from qdlab.run.recorded import Recorded

ELSEWHERE: Final = "triton-elsewhere"
"""In the run's folder: a line with the name of each kernel that a fork of the program has launched."""
FILE: Final = "step"
"""What locations call a text that qdlab has had Triton parse."""
FRONT_END: Final = "frontend"
TRANSLATION: Final = "mlir-to-llvmir"
LLVM_OPTIMISER: Final = "default<O3>"


@dataclass
class Settings:
    kernel: str | None
    skip: tuple[str, ...]
    options: dict[str, Any]
    """They replace those of every launch."""
    virtual_sm: int | None
    """The compute capability of the virtual GPU, or None to use the real one."""
    budget: int
    """Bytes for recorded launches; 0 if nothing will be checked."""
    records_all: bool
    tries_all_configurations: bool


@dataclass
class Request:
    invocation: Invocation
    settings: Settings


class Snapshot(msgspec.Struct):
    """The IR after a pass. One with no `language` says that the pass has begun."""

    name: str
    phase: str = ""
    language: str = ""
    text: str | None = None
    """None if the pass changed nothing."""
    seconds: float | None = None
    is_invalid: bool = False


def snapshots_file(folder: Path, compilation: int) -> Path:
    """It is kept to the end, since a later test may launch the kernel again."""
    return folder / f"triton-{compilation}.jsonl.gz"


def packed(snapshot: Snapshot) -> bytes:
    """To append to that file. It is whole by itself, so a crash of the compiler loses no earlier one."""
    return gzip.compress(msgspec.json.encode(snapshot) + b"\n", compresslevel=1)


def snapshots(folder: Path, compilation: int) -> Iterator[Snapshot]:
    with contextlib.suppress(FileNotFoundError, EOFError), gzip.open(snapshots_file(folder, compilation)) as file:
        yield from (msgspec.json.decode(line, type=Snapshot) for line in file)


def storages_folder(folder: Path, stretch: int) -> Path:
    """It has a file for each content of a storage, named by its digest."""
    return folder / f"triton-storages-{stretch}"


@dataclass
class Recipe:
    """What the passes need besides the first step."""

    sm: int
    options: dict[str, Any]
    is_gluon: bool = False
    first_phase: str = "ttir"
    skip: tuple[str, ...] = ()


@dataclass
class Compiling:
    compilation: int
    name: str
    recipe: Recipe
    specialisation: dict[str, str]
    """The values of its constant arguments."""


@dataclass
class Compiled:
    compilation: int
    seconds: float
    has_failed: bool


@dataclass
class Interpreted:
    """What the kernel's own Python leaves in the storages."""

    digests: list[str]
    places: dict[int, Position]
    """Of the last statement that stored to each."""


@dataclass
class Launching:
    compilation: int
    record: Recorded
    """Without its storages."""
    digests: list[str]
    interpreted: Interpreted | None = None


@dataclass
class Launched:
    digests: list[str]
    printed: str
    seconds: float


@dataclass
class Count:
    """Of one kernel's launches in a stretch."""

    launches: int = 0
    repeats: int = 0
    """Those that had the very arguments and results of a recorded one."""
    obstacle: str | None = None
    """Why one was not recorded, to follow `because`."""
    threads: int = 0
    shared: int = 0


@dataclass
class Counted:
    """Sent at the first launch that is not recorded, since the program may end with no `Settle`."""

    compilation: int
    count: Count


@dataclass
class Settle:
    """A stretch has ended: the program, or one test."""

    counts: dict[int, Count] = field(default_factory=dict[int, Count])


@dataclass
class Note:
    text: str
