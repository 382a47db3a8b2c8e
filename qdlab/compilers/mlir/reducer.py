"""Shrink an MLIR module and its pipeline. The edits are on the text, and MLIR's verifier refuses the senseless ones."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple

from qdlab.compilers.mlir import pipeline
from qdlab.compilers.reproducer import Reproducer
from qdlab.compilers.shrinker import Shrinker

_STRING_OR_COMMENT: Final = re.compile(r'("(?:[^"\\\n]|\\.)*")|//.*')
_VALUE: Final = re.compile(r"%[\w$.-]+")
_STARTS: Final = re.compile(r'\s*(?:%[\w$.:, %-]+=\s|[#!][\w.]+ *=|"?\w+\.\w|\^\w|(?:module|return|call)\b)')
_ENDS_A_BLOCK: Final = re.compile(r"\s*(?:\^|(?:\w+\.)?(?:return|yield|condition|terminator|br|cond_br)\b)")


class _Operation(NamedTuple):
    start: int
    end: int
    depth: int


def _operations(lines: Sequence[str]) -> list[_Operation]:
    """Each operation's lines, regions included, in order."""
    depths = [0]
    for line in lines:
        code = _STRING_OR_COMMENT.sub("", line)
        depths.append(depths[-1] + sum(map(code.count, "{([")) - sum(map(code.count, "})]")))
    starts = [at for at, line in enumerate(lines) if _STARTS.match(line)]
    found: list[_Operation] = []
    for start in starts:
        depth = depths[start]
        later = range(start + 1, len(lines))
        ends = (at for at in later if depths[at] <= depth and (_STARTS.match(lines[at]) or depths[at + 1] < depth))
        closes = (at for at in later if depths[at] == depth and lines[at].lstrip().startswith("}"))
        found.append(_Operation(start, min(next(ends, len(lines)), next(closes, len(lines))), depth))
    return found


def _results(line: str) -> list[str]:
    return _VALUE.findall(line.partition("=")[0]) if line.lstrip().startswith("%") else []


def _scope_end(operations: Sequence[_Operation], inner: _Operation, default: int) -> int:
    return min((each.end for each in operations if each.start < inner.start < each.end), default=default)


def _without(source: str, starts: Sequence[int]) -> str | None:
    """Drop some operations, and then those that use their results. None if a terminator would have to go."""
    lines = source.splitlines()
    operations = _operations(lines)
    doomed = [each for each in operations if each.start in starts]
    gone: set[int] = set()
    for operation in doomed:
        gone.update(range(operation.start, operation.end))
        names, end = set(_results(lines[operation.start])), _scope_end(operations, operation, len(lines))
        for at in range(operation.end, end) if names else ():
            if at not in gone and not names.isdisjoint(_VALUE.findall(lines[at])):
                user = [each for each in operations if each.start <= at < each.end][-1]
                if _ENDS_A_BLOCK.match(lines[user.start]):
                    return None
                if user not in doomed:
                    doomed.append(user)
    return "".join(line + "\n" for at, line in enumerate(lines) if at not in gone)


def _bypassed(source: str) -> Iterator[str]:
    """An operation goes, and its users take one of its operands."""
    lines = source.splitlines()
    operations = _operations(lines)
    for operation in reversed(operations):
        results, end = _results(lines[operation.start]), _scope_end(operations, operation, len(lines))
        if len(results) == 1:
            pattern = re.compile(re.escape(results[0]) + r"(?![\w$.-])")
            for operand in dict.fromkeys(re.findall(r"%[\w$.-]+(?:#\d+)?", lines[operation.start].partition("=")[2])):
                users = [pattern.sub(operand, line) for line in lines[operation.end : end]]
                yield "\n".join([*lines[: operation.start], *users, *lines[end:], ""])


def shrink(shrinker: Shrinker) -> None:
    guilty = shrinker.trace.guilty
    flags = [word for word in shlex.split(guilty.command if guilty else "") if word.startswith("--pass-pipeline=")]
    plain = [_STRING_OR_COMMENT.sub(r"\1", line).rstrip() for line in shrinker.source.splitlines()]
    entry = shrinker.trace.worst and shrinker.trace.worst.name
    shrinker.attempt("".join(line + "\n" for line in plain if line), entry=entry)
    if flags:
        shrinker.attempt(shrinker.source, passes=flags[0].partition("=")[2])

    def passes() -> range:
        return range(len(pipeline.parse(shrinker.reproducer.options.passes or "")))

    def without_passes(places: Sequence[int]) -> bool:
        kept = [
            each for at, each in enumerate(pipeline.parse(shrinker.reproducer.options.passes or "")) if at not in places
        ]
        return bool(kept) and shrinker.attempt(shrinker.source, passes=pipeline.text_of(kept))

    def droppable(depth: int) -> list[int]:
        lines = shrinker.source.splitlines()
        return [
            each.start
            for each in _operations(lines)
            if each.depth == depth and not _ENDS_A_BLOCK.match(lines[each.start])
        ]

    before = None
    while before != (shrinker.source, shrinker.reproducer.options.passes):
        before = shrinker.source, shrinker.reproducer.options.passes
        shrinker.drop(passes, without_passes)
        for depth in sorted({each.depth for each in _operations(shrinker.source.splitlines())}):
            shrinker.drop(partial(droppable, depth), lambda starts: shrinker.attempt(_without(shrinker.source, starts)))
        shrinker.each(_bypassed)


def finished(shrinker: Shrinker, reproducer: Reproducer) -> Iterator[str]:
    trace = shrinker.trial(reproducer, quick=False)
    if trace and trace.worst:
        heading = (
            [f"// RUN: mlir-opt %s --pass-pipeline={shlex.quote(reproducer.options.passes)}"]
            if reproducer.options.passes
            else []
        )
        if found := trace.worst.mismatch:
            element = found.name + found.subscript
            heading.append(
                f"// In @{trace.worst.name}, {element} is {found.expected} before the passes and {found.actual} after."
            )
        yield "\n".join([*heading, reproducer.source])
