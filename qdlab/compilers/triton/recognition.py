"""Tell a Triton program by its imports. This loads quickly, and runs none of them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Final

from qdlab.compilers.python import mentions

if TYPE_CHECKING:
    from qdlab.compilers.adapter import Program

_IMPORT: Final = re.compile(r"^[ \t]*(?:from (\.*)([\w.]*) )?import (?:\(([^)]*)|(.*))", re.MULTILINE)
_MOST_FILES: Final = 200


def _is_for_another(source: str) -> bool:
    return bool(mentions.QUADRANTS.search(source) or mentions.GPU_KERNEL.search(source))


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text("utf-8-sig", "replace")
    return ""


def _files(folder: Path, module: str) -> Iterator[Path]:
    for part in filter(None, module.split(".")):
        folder /= part
        yield from filter(os.path.isfile, (folder / "__init__.py", folder.with_suffix(".py")))


def _imported(source: str, here: Path, homes: list[Path]) -> Iterator[Path]:
    """The user's own files that the source imports."""
    for dots, package, in_brackets, plain in _IMPORT.findall(source):
        names = re.findall(r"(?:^|,)\s*([\w.]+)", in_brackets or plain)
        for home in [here.joinpath(*[".."] * (len(dots) - 1))] if dots else homes:
            for name in names:
                yield from _files(home, f"{package}.{name}")


def is_triton(program: "Program", source: str) -> bool:
    """The nearest mention of either compiler decides: in the source, in what a cell takes, or in a module beside it."""
    here = Path(program.path).parent if program.path else Path(program.home or os.getcwd())
    homes = [here, *map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))]
    if program.module:
        source = f"import {program.module}.__main__"
    if not (mentions.TRITON.search(source) or _is_for_another(source)) and program.notebook:
        source = "\n".join([source, *program.notebook.sources_behind(source)])
    pending, seen = [(source, here)], set[Path]()
    for text, folder in pending:
        if _is_for_another(text) or len(seen) > _MOST_FILES:
            return False
        if mentions.TRITON.search(text):
            return True
        for file in _imported(text, folder, homes):
            if file not in seen and file.parent.name not in ("torch", "numpy"):
                seen.add(file)
                pending.append((_text(file), file.parent))
    return False
