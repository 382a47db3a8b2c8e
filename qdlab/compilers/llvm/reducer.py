"""Shrink an LLVM module and its pipeline. The edits are on the text, and LLVM's verifier refuses the senseless ones."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Final

from qdlab.compilers.llvm import passes, pipeline
from qdlab.compilers.reproducer import Reproducer
from qdlab.compilers.shrinker import Shrinker
from qdlab.languages.llvm import source, syntax
from qdlab.languages.llvm.syntax import NAME

_RESULT: Final = re.compile(rf"  (%{NAME}) = ")
_LOCAL: Final = re.compile(f"%{NAME}")
_NUMBERED: Final = re.compile(r'"[^"]*"|(?<=%)(\d+)\b|^(\d+)(?=:)', re.MULTILINE)
_TERMINATOR: Final = re.compile(r"  (?:br|ret|switch|unreachable|resume|invoke|\])|   ")
_BRANCH: Final = re.compile(rf"  br i1 \S+, label (%{NAME}), label (%{NAME})")
_LABEL: Final = re.compile(rf"({NAME}):")
_INCOMING: Final = re.compile(rf"\[ (?:[^][]|\[[^]]*\])*?, (%{NAME}) \]")
_DECORATIONS: Final = (
    r"^(?:source_filename|!llvm\.(?:ident|module\.flags|errno\.tbaa)) = .*\n",
    r", !tbaa[\w.]* !\d+",
    r", !llvm\.loop !\d+",
    r" (?:dso_local|(?:local_)?unnamed_addr)\b",
    r" noundef\b",
    r'(?<=[ {]) ?"(?!target-cpu|target-features)[\w-]+"(?:="[^"]*")?(?=.*\}$)',
    r' "target-features"="[^"]*"',
    r" #\d+(?! =)\b",
)


def _tidied(text: str) -> str:
    """With no comments, and with names for numbers, which must not repeat or go down."""
    text = re.sub(r'("[^"]*")| *;.*', lambda found: found[1] or "", text)
    pieces = source.pieces(text)
    for key, piece in pieces.items():
        head, is_function, body = piece.partition(" {\n")
        if is_function and "\ndefine " in head:
            entry = sum(name[1:].isdecimal() for name in _LOCAL.findall(head))
            piece = f"{head} {{\n{entry}:\n{body}" if body.startswith(" ") else piece
            pieces[key] = _NUMBERED.sub(lambda found: f"v{found[0]}" if found.lastindex else found[0], piece)
    return "\n".join(pieces.values()) + "\n"


def _swept(lines: Sequence[str]) -> str:
    """Without the declarations, globals, types, attribute groups and metadata that nothing names."""
    kept = list(lines)
    while True:
        text = "\n".join(kept)
        defined = (re.match(rf"declare [^@]*(@{NAME})|attributes (#\d+)|([@%]{NAME}|!\d+) = ", line) for line in kept)
        names = [found and found[found.lastindex or 0] for found in defined]
        used = [
            line
            for line, name in zip(kept, names, strict=True)
            if not name or len(re.findall(rf"{re.escape(name)}(?![-\w.$])", text)) > line.count(name)
        ]
        if len(used) == len(kept):
            return re.sub(r"\n{3,}", "\n\n", text).strip("\n") + "\n"
        kept = used


def _function_at(lines: Sequence[str], at: int) -> range:
    start = next(row for row in range(at, -1, -1) if lines[row].startswith("define "))
    return range(start, lines.index("}", at))


def _instructions(text: str) -> list[int]:
    return [at for at, line in enumerate(text.split("\n")) if line.startswith("  ") and not _TERMINATOR.match(line)]


def _without_instructions(text: str, rows: Sequence[int]) -> str | None:
    """Those that use their results go too. None if a terminator would have to."""
    lines, doomed = text.split("\n"), list(rows)
    for row in doomed:
        if result := _RESULT.match(lines[row]):
            users = [at for at in _function_at(lines, row) if result[1] in _LOCAL.findall(lines[at])]
            if any(_TERMINATOR.match(lines[at]) for at in users):
                return None
            doomed += [at for at in users if at not in doomed]
    return _swept([line for at, line in enumerate(lines) if at not in doomed])


def _functions(text: str) -> list[int]:
    return [at for at, line in enumerate(text.split("\n")) if line.startswith("define ")]


def _without_functions(text: str, rows: Sequence[int]) -> str:
    lines = text.split("\n")
    gone = {at for row in rows for at in range(row, lines.index("}", row) + 1)}
    return _swept([line for at, line in enumerate(lines) if at not in gone])


def _bypassed(text: str) -> Iterator[str]:
    """An instruction goes, and its users take one of its operands, or zero."""
    lines = text.split("\n")
    for row in reversed(_instructions(text)):
        if result := _RESULT.match(lines[row]):
            function, each = _function_at(lines, row), syntax.instruction(row, lines[row])
            alike = [one.value for one in each.operands if one.type == each.type and one.value != result[1]]
            for value in dict.fromkeys([*alike, "zeroinitializer"]):
                use = re.compile(re.escape(result[1]) + r"(?![-\w.$])")
                body = [use.sub(lambda _, value=value: value, lines[at]) for at in function if at != row]
                yield _swept([*lines[: function.start], *body, *lines[function.stop :]])


def _pruned(lines: Sequence[str], function: range) -> list[str]:
    """Without the blocks that cannot be reached, and their values in phis."""
    blocks: dict[str, list[str]] = {}
    for line in lines[function.start + 1 : function.stop]:
        if label := _LABEL.match(line):
            blocks[f"%{label[1]}"] = []
        if blocks:
            blocks[next(reversed(blocks))].append(line)
    targets = {name: re.findall(rf"label (%{NAME})", "\n".join(block)) for name, block in blocks.items()}
    reached = list(blocks)[:1]
    for name in reached:
        reached += [target for target in dict.fromkeys(targets.get(name, ())) if target not in reached]
    body: list[str] = []
    for name in (name for name in blocks if name in reached):
        for line in blocks[name]:
            if " = phi " in line and (pairs := list(_INCOMING.finditer(line))):
                kept = [pair[0] for pair in pairs if pair[1] in reached and name in targets[pair[1]]]
                line = line[: pairs[0].start()] + ", ".join(kept)
            body.append(line)
    return [*lines[: function.start + 1], *body, *lines[function.stop :]]


def _straightened(text: str) -> Iterator[str]:
    """A branch always goes one way."""
    lines = text.split("\n")
    for row, line in enumerate(lines):
        for target in found.groups() if (found := _BRANCH.match(line)) else ():
            changed = [*lines[:row], f"  br label {target}", *lines[row + 1 :]]
            yield _swept(_pruned(changed, _function_at(changed, row)))


def _merged(text: str) -> Iterator[str]:
    """A block joins the one before it, if only that leads to it."""
    for found in re.finditer(rf"^  br label %({NAME})\n+\1:\n(?!.* = phi )", text, re.MULTILINE):
        lines = text[: found.start()].split("\n")
        before = next((label[1] for line in reversed(lines) if (label := _LABEL.match(line))), "")
        start, end = text.rfind("\ndefine ", 0, found.start()) + 1, text.index("\n}", found.end() - 1)
        body = text[start : found.start()] + text[found.end() : end]
        yield text[:start] + body.replace(f", %{found[1]} ]", f", %{before} ]") + text[end:]


def _undecorated(text: str) -> Iterator[str]:
    for pattern in _DECORATIONS:
        if (plain := re.sub(pattern, "", text, flags=re.MULTILINE)) != text:
            yield _swept(plain.split("\n"))


def _isolate(shrinker: Shrinker) -> None:
    """Start from what the guilty pass was given, and run only that."""
    kernel, guilty = shrinker.trace.worst, shrinker.trace.guilty
    assert kernel
    given = pipeline.chosen(shrinker.reproducer.options.passes, shrinker.source, "")
    entry = None if "ptx_kernel" in shrinker.source else kernel.name
    shrinker.attempt(_tidied(kernel.steps[0].text), passes=str(given), entry=shrinker.reproducer.options.entry or entry)
    if guilty and guilty.stage == "simplify":
        alone = given._replace(items=tuple(guilty.name.split("+")))
        shrinker.attempt(_tidied(kernel.steps[guilty.number - 1].text), passes=str(alone))


def shrink(shrinker: Shrinker) -> None:
    def given() -> pipeline.Pipeline:
        return pipeline.chosen(shrinker.reproducer.options.passes, shrinker.source, "")

    def without_passes(places: Sequence[int]) -> bool:
        kept = tuple(item for at, item in enumerate(given().items) if at not in places)
        return shrinker.attempt(shrinker.source, passes=str(given()._replace(items=kept)))

    _isolate(shrinker)
    before = None
    while before != (shrinker.source, given()):
        before = shrinker.source, given()
        shrinker.drop(lambda: range(len(given().items)), without_passes)
        for parts, without in ((_functions, _without_functions), (_instructions, _without_instructions)):
            shrinker.drop(
                lambda parts=parts: parts(shrinker.source),
                lambda rows, without=without: shrinker.attempt(without(shrinker.source, rows)),
            )
        for edits in (_undecorated, _straightened, _bypassed, _merged):
            shrinker.each(edits)


def finished(shrinker: Shrinker, reproducer: Reproducer) -> Iterator[str]:
    trace = shrinker.trial(reproducer, quick=False)
    if trace and trace.worst:
        given = pipeline.chosen(reproducer.options.passes, reproducer.source, "").without([passes.FOLD])
        command = shlex.join(["-S", f"-passes={','.join(given.items)}", *given.flags])
        heading = [f"; RUN: opt %s {command}"] if given.items else []
        if found := trace.worst.mismatch:
            element = found.name + found.subscript
            heading.append(f"; In @{trace.worst.name}, {element} is {found.expected} before and {found.actual} after.")
        yield "\n".join([*heading, re.sub(r"^; RUN:.*\n", "", reproducer.source, flags=re.MULTILINE)])
