"""Make a program of a file, a folder or a pipe, whatever its name says that it holds."""

import os
import re
import sys
from pathlib import Path
from typing import Final

from qdlab import compilers
from qdlab.compilers.adapter import LARGEST, Program, decoded, too_large
from qdlab.errors import QdlabError

TRACE: Final = ".qdtrace"
STANDARD_INPUT: Final = "-"
_GZIP: Final = b"\x1f\x8b"
_SNIFFED: Final = 16 << 20
_LLVM_DUMP: Final = re.compile(r"\*\*\* IR Dump (?:After|Before|At Start).*\n")
_MLIR_DUMP: Final = re.compile(r"// (?:-----//|\*\*\*) IR Dump (?:After|Before) .*\n(?=[^/])")
_SAME_AS: Final = {".bc": ".ll", ".llir": ".ll", ".mlirbc": ".mlir"}
SUFFIXES: Final = (*compilers.SUFFIXES, *_SAME_AS, TRACE)


def _suffix_of(start: bytes, given: str) -> str | None:
    """None if the first bytes do not tell."""
    if start.startswith(_GZIP):
        return TRACE
    for suffix, compiler in compilers.BY_SUFFIX.items():
        if start.startswith(compiler.magic):
            return suffix
    if given == ".py":
        return None
    text = decoded(start)
    # A module that was cut from a log may still have its one heading.
    least = 2 if given in compilers.SUFFIXES else 1
    headings = (found for pattern in (_LLVM_DUMP, _MLIR_DUMP) for found in pattern.finditer(text))
    return compilers.LOG if all(next(headings, None) for _ in range(least)) else None


def _read(path: str, file: Path) -> tuple[bytes, bool]:
    """Its first bytes, or all that a pipe gives; and whether it is a pipe."""
    try:
        if path == STANDARD_INPUT:
            return sys.stdin.buffer.read(LARGEST + 1), True
        with file.open("rb") as stream:
            return (stream.read(_SNIFFED), False) if file.is_file() else (stream.read(LARGEST + 1), True)
    except OSError as error:
        raise QdlabError(f"Cannot read {path}: {error.strerror}.") from None


def program_in(path: str, argv: tuple[str, ...]) -> Program:
    file = Path(os.path.abspath(os.path.expanduser(path)))
    if path != STANDARD_INPUT and file.is_dir():
        if next(file.rglob("[0-9]*_*.mlir"), None) is None:
            raise QdlabError(f"{path} is a folder, and not one from --mlir-print-ir-tree-dir.")
        return Program(file.name, path=str(file), suffix=compilers.LOG)
    data, is_pipe = _read(path, file)
    given = _SAME_AS.get(file.suffix.lower(), file.suffix.lower())
    name = "<stdin>" if path == STANDARD_INPUT else "<pipe>" if is_pipe and not given else file.name
    suffix = _suffix_of(data[:_SNIFFED], given) or (given if given in SUFFIXES else None)
    if suffix is None and (is_pipe or not given):
        suffix = compilers.suffix_for(decoded(data[:_SNIFFED]))
    if suffix is None:
        raise QdlabError(f"qdlab opens {', '.join(SUFFIXES)} files and logs of passes, and {name} is none of them.")
    if suffix != TRACE and (len(data) if is_pipe else file.stat().st_size) > LARGEST:
        raise too_large(name)
    if not is_pipe:
        return Program(name, path=str(file), argv=argv, suffix=suffix)
    if not data.strip():
        raise QdlabError(f"Nothing came through {name}.")
    if suffix == ".py":
        return Program(f"<{name.strip('<>')}>", decoded(data), argv=argv)
    return Program(name, argv=argv, suffix=suffix, data=data)


def program_of_source(text: str, argv: tuple[str, ...]) -> Program:
    text = text.removeprefix("\ufeff")
    suffix = compilers.suffix_for(text)
    is_log = _suffix_of(text[:_SNIFFED].encode(errors="replace"), ".ll" if suffix == ".py" else suffix) == compilers.LOG
    return Program("<source>", text, argv=argv, suffix=compilers.LOG if is_log else suffix)
