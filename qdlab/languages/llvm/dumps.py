"""The headings that LLVM prints around its passes, and the names that `opt` gives those passes."""

import functools
import re
from pathlib import Path
from typing import Final, Literal, NamedTuple

HEADING: Final = r"^(?:; )?\*\*\* IR (?:Dump|Deleted|Pass) [^\n]*\*\*\*"
_PARTS: Final = re.compile(
    r"\*\*\* IR (?P<verb>Dump|Deleted|Pass) (?P<when>Before |After |At )?(?:(?P<number>\d+)-)?(?P<name>.*?)"
    r"(?: on (?P<unit>.*?))?(?: (?P<fate>omitted because no change|\(?invalidated\)?|ignored|filtered out))? \*\*\*"
)
MODULE_START: Final = "; ModuleID = "
_IR: Final = re.compile(
    r"\s*+((?:; ModuleID = .*\n)?(?:define .*\{\n(?:[^}\n].*+\n|\n)*+\}\n|\n"
    r"|(?:; (?!ModuleID)|[@%!$](?:\S+|\"[^\"]*\") = |declare |attributes #|target |source_filename|module asm).*+\n)*+)"
)
_LEGACY: Final = re.compile(r".* \(([\w-]+)\)")
_WORD_START: Final = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_NO_PASS: Final = re.compile(
    r"(?:Require|Invalidate)Analysis|.*(?:PassManager|PassAdaptor|AnalysisManagerProxy)"
    r"|(?:DevirtSCCRepeated|ModuleInlinerWrapper|Verifier|PrintModule|PrintFunction|BitcodeWriter)Pass"
)


class Heading(NamedTuple):
    when: Literal["start", "before", "after"]
    name: str
    """As in `loop-vectorize`. Empty for what transforms nothing, such as a pass manager."""
    unit: str
    """As LLVM describes it: `[module]`, `f`, `(f, g)` or `loop %l in function f`."""
    fate: Literal["shown", "unchanged", "hidden"]
    number: int

    @property
    def is_loop(self) -> bool:
        return self.unit.startswith(("loop %", "Loop at depth", "Parallel Loop at", "<possibly invalidated loop>"))

    @property
    def functions(self) -> list[str]:
        return functions_of(self.unit)


def functions_of(unit: str) -> list[str]:
    """Without their `@`. None are named for a module, or before LLVM 18 for a loop."""
    if " in function " in unit:
        return [unit.rpartition(" in function ")[2]]
    if unit.startswith("(") and unit.endswith(")"):
        return unit[1:-1].split(", ")
    return [] if not unit or unit == "[module]" or "oop at depth " in unit or unit.startswith("loop %") else [unit]


@functools.cache
def _irregular() -> dict[str, str]:
    lines = Path(__file__).with_name("pass_names.txt").read_text().splitlines()
    return dict(line.split() for line in lines)


@functools.cache
def flag_of(name: str) -> str:
    """From the name of a pass's class, or the legacy pass manager's `Description (flag)`."""
    name = name.removeprefix("llvm::").removeprefix("{anonymous}::").removeprefix("(anonymous namespace)::")
    if _NO_PASS.match(name) or name.endswith("(verify)"):
        return ""
    if legacy := _LEGACY.fullmatch(name):
        return legacy[1]
    return _irregular().get(name) or _WORD_START.sub("-", name.removesuffix("Pass")).lower().replace(" ", "-")


def ir_at_start(text: str) -> str:
    """The whole functions, and the other whole lines of IR, up to the first line that is something else."""
    found = _IR.match(text)
    return found[1].rstrip("\n") + "\n" if found and found[1] else ""


def heading(line: str) -> Heading | None:
    if (found := _PARTS.search(line)) is None:
        return None
    when, fate = (found["when"] or "").strip(), found["fate"] or ""
    if when == "At" and found["name"] == "Start":
        return Heading("start", "", "[module]", "shown", 0)
    shown = "hidden" if fate == "filtered out" or found["verb"] != "Dump" else "shown"
    return Heading(
        when="before" if when == "Before" else "after",
        name="" if fate == "ignored" else flag_of(found["name"]),
        unit=found["unit"] or "",
        fate="unchanged" if fate in ("omitted because no change", "ignored") else shown,
        number=int(found["number"] or 0),
    )
