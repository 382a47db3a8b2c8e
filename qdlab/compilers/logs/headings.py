"""Find the dumps in a log. Their IR is not read yet, so this takes little time and no memory."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Final, Literal

from qdlab.compilers.adapter import LARGEST, UTF_16, Program, decoded, too_large
from qdlab.errors import QdlabError
from qdlab.languages.llvm import dumps as llvm

_MARK: Final = re.compile(rb"IR D(?:ump|eleted) (?:After|Before|At Start)|\*\*\* IR Pass ")
_PREFIX: Final = re.compile(rb"(?:%b)?(.{0,200}?) ?(?:// (?:-----//|\*\*\*)|(?:[;#] )?\*\*\*) IR " % BOM_UTF8)
_MLIR: Final = re.compile(r"// (?:-----//|\*\*\*) IR Dump (Before|After) (.*?) (?://-----|\*\*\*)")
_MLIR_UNIT: Final = re.compile(r""" \('([\w.]+)' operation(?:: @"?(.*?)"?)?\)$""")
_MLIR_FLAG: Final = re.compile(r"(?: \(|: )([\w.-]+)(?:\)|\{.*\}|)$")
_MLIR_ROOT: Final = re.compile(rb"^[^#!\s/].*", re.MULTILINE)
_MLIR_MODULE: Final = re.compile(rb'"?(?:builtin\.)?module\b')
_DEFINED: Final = re.compile(rb'\s*(?:;.*\n)*define [^@\n]*@"?([^"(]+)')
_LLVM_MODULE: Final = re.compile(
    rb"\s*; ModuleID = ('.*')(?:\s+(?:source_filename|target datalayout).*)*(?:\s+(target .*))?"
)
_MACHINE_CODE: Final = re.compile(rb"\s*# Machine code")
_SYMBOL: Final = re.compile(r'sym_name = "([^"]*)"|^\s*[\w.]+(?: [\w"<>]+)* @(?:"([^"]*)"|([\w$.-]+))')
"""That an operation defines, from its first line."""


@dataclass(slots=True)
class Dump:
    language: Literal["mlir", "llvm", "machine"]
    when: Literal["start", "before", "after"]
    name: str
    """The pass. Empty for one that transforms nothing."""
    units: tuple[str, ...]
    """The functions that the pass ran on. None are named if it ran on the module."""
    shows: Literal["module", "functions", "loop", "no change", "nothing"]
    body: memoryview
    origin: bytes = b""
    """Which module it is of, if it says."""
    has_failed: bool = False

    def text(self) -> str:
        return decoded(bytes(self.body))


def symbol_of(line: str) -> str | None:
    found = _SYMBOL.search(line)
    return found and (found[1] or found[2] or found[3])


def _of_mlir(found: re.Match[str], body: memoryview) -> Dump:
    title, unit = found[2], _MLIR_UNIT.search(found[2])
    title = title[: unit.start()] if unit else title
    has_failed = " Failed" in title
    flag = _MLIR_FLAG.search(title := title.replace(" Failed", ""))
    root = _MLIR_ROOT.search(body)
    line = root[0].decode(errors="replace") if root else ""
    is_module = root is not None and _MLIR_MODULE.match(root[0]) is not None
    symbol = (unit[2] if unit and unit[1] != "builtin.module" else None) if is_module else symbol_of(line) or line[:40]
    return Dump(
        language="mlir",
        when="before" if found[1] == "Before" else "after",
        name=flag[1] if flag else title,
        units=(symbol,) if symbol else (),
        shows="module" if is_module else "functions",
        body=body,
        has_failed=has_failed,
    )


def _of_llvm(heading: llvm.Heading, body: memoryview, latest: tuple[str, ...]) -> Dump:
    """`latest` are the functions of the dump before. Some headings do not name theirs."""
    module, function = _LLVM_MODULE.match(body), _DEFINED.match(body)
    units = tuple(heading.functions)
    if not units and function and heading.unit != "[module]":
        units = (function[1].decode(errors="replace"),)
    elif not units and heading.unit != "[module]" and (heading.is_loop or not module):
        units = latest
    dump = Dump("llvm", heading.when, heading.name, units, "nothing", body)
    if heading.fate == "unchanged":
        dump.shows = "no change"
    elif module:
        dump.shows, dump.origin = "module", module[1].strip() + (module[2] or b"").strip()
    elif function:
        dump.shows = "functions"
    elif re.match(rb"\s*; (?:Preheader|Loop):", body):
        dump.shows = "loop"
    return dump


def _without_prefixes(data: bytes) -> bytes:
    """A CI service or a test runner begins every line alike, but for the digits of a time or a count."""
    if not (mark := _MARK.search(data)):
        return data
    start, after = data.rfind(b"\n", 0, mark.start()) + 1, data.find(b"\n", mark.end()) + 1
    if not (prefix := _PREFIX.match(data, start, mark.end())) or not prefix[1].strip():
        return data
    alike = re.compile(b"(?m)^(?:%b)?%b ?" % (BOM_UTF8, rb"\d+".join(map(re.escape, re.split(rb"\d+", prefix[1])))))
    return alike.sub(b"", data) if alike.match(data, after) else data


def dumps_in(data: bytes) -> Iterator[Dump]:
    data = _without_prefixes(data.decode("utf-16", "replace").encode() if data.startswith(UTF_16) else data)
    view, latest = memoryview(data), tuple[str, ...]()
    lowered: set[tuple[str, ...]] = set()
    starts = list(dict.fromkeys(data.rfind(b"\n", 0, mark.start()) + 1 for mark in _MARK.finditer(data)))
    for start, end in zip(starts, [*starts[1:], len(data)], strict=False):
        if (stop := data.find(b"\n", start, end)) < 0:
            continue
        line, body = data[start:stop].decode(errors="replace").rstrip(), view[stop + 1 : end]
        if found := _MLIR.search(line):
            yield _of_mlir(found, body)
        elif line.startswith("# ***"):
            yield Dump("machine", "after", "", (), "nothing", body)
        elif heading := llvm.heading(line):
            dump = _of_llvm(heading, body, latest)
            latest = dump.units or latest
            lowered = set[tuple[str, ...]]() if dump.when == "start" else lowered
            if _MACHINE_CODE.match(body) or dump.units in lowered:  # as -print-changed has it
                lowered.add(dump.units)
                dump.language = "machine"
            yield dump


def _place_in_tree(file: Path) -> tuple[list[int], str]:
    """A file's name counts the passes on each operation around it. `2_x` follows `1_5_x`, which ran within it."""
    return [int(count) for count in takewhile(str.isdecimal, file.name.split("_"))], str(file)


def read(program: Program) -> list[Dump]:
    if not (program.path and Path(program.path).is_dir()):
        return list(dumps_in(program.contents()))
    files = sorted((file for file in Path(program.path).rglob("[0-9]*_*.mlir") if file.is_file()), key=_place_in_tree)
    if sum(file.stat().st_size for file in files) > LARGEST:
        raise too_large(program.name)
    try:
        return [dump for file in files for dump in dumps_in(file.read_bytes())]
    except OSError as error:
        raise QdlabError(f"Cannot read {error.filename}: {error.strerror}.") from None
