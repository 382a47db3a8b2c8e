"""`opt`'s pipeline syntax, and its command line as a `RUN` line or a bug report has it."""

import re
import shlex
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from qdlab.compilers import run_lines
from qdlab.compilers.llvm import passes
from qdlab.errors import QdlabError

_ABOUT_OUTPUT: Final = re.compile(r"S|o|f|disable-output|disable-verify|verify.*|print.*|debug.*|stats|time-passes.*")
_REACHES_FILES: Final = re.compile(r"[/%]|load|plugin|output|file|path|dir\b|dump|dot-|view-|remarks")
_WRITES_FILES: Final = re.compile("print|dot-|view-|verify|insert-gcov")
_NAME: Final = re.compile(r"(?:^|(?<=[,(]))([\w-]+)(?:<[^()]*?>)?(?=$|[,)])")


class Pipeline(NamedTuple):
    items: tuple[str, ...]
    """Its outermost entries."""
    flags: tuple[str, ...] = ()
    """The others of a command line, such as `-force-vector-width=4`."""

    def __str__(self) -> str:
        text = ",".join(self.items)
        return shlex.join([f"-passes={text}", *self.flags]) if self.flags else text

    @property
    def names(self) -> list[str]:
        return _NAME.findall(",".join(self.items))

    def harmless(self) -> "Pipeline":
        """A file from a stranger must not make `opt` load or write anything."""
        flags = tuple(flag for flag in self.flags if not _REACHES_FILES.search(flag))
        items = tuple(item for item in self.items if "/" not in item)
        return Pipeline(items, flags).without([name for name in self.names if _WRITES_FILES.match(name)])

    def without(self, names: Collection[str]) -> "Pipeline":
        text = _NAME.sub(lambda found: "" if found[1] in names else found[0], ",".join(self.items))
        count = 1
        while count:
            text, count = re.subn(r"[\w-]+(?:<[^()]*?>)?\(,*\)|(?<=[,(]),|,(?=\))", "", text)
        return self._replace(items=items_of(text))


def items_of(text: str) -> tuple[str, ...]:
    items, depth = [""], 0
    for letter in "".join(text.split()):
        depth += (letter in "(<") - (letter in ")>")
        if depth < 0:
            break
        if letter == "," and not depth:
            items.append("")
        else:
            items[-1] += letter
    if depth:
        raise QdlabError(f"--passes cannot be read: its brackets do not match, in {text!r}.")
    return tuple(filter(None, items))


def _of_words(words: Sequence[str]) -> Pipeline:
    joined: list[str] = []
    for word in words:
        if word.startswith("-") or not joined:
            joined.append(word)
        elif "=" not in joined[-1] and not word.endswith((".ll", ".bc")) and word not in ("<", "%s"):
            joined[-1] += f"={word}"
    items, flags, bare = list[str](), list[str](), list[str]()
    for word in joined:
        name, _, value = word.lstrip("-").partition("=")
        if name in ("passes", "p"):
            items += items_of(value)
        elif re.fullmatch("O[0-3sz]", name):
            items.append(f"default<{name}>")
        elif word.startswith("-") and not _ABOUT_OUTPUT.fullmatch(name):
            flags.append(word)
            bare += [] if value else [word]
    if not items:  # the spelling of LLVM 12 and older
        return Pipeline(tuple(word.lstrip("-") for word in bare), tuple(word for word in flags if word not in bare))
    return Pipeline(tuple(items), tuple(flags))


def of_run_line(text: str) -> Pipeline | None:
    try:
        found = _of_words(run_lines.flags(text, r"(?:\S*/)?opt(?:-\d+)?"))
    except QdlabError:
        return None
    return found.harmless() if found.harmless().items else None


def chosen(given: str | None, text: str, file: str) -> Pipeline:
    if given is None:
        return Pipeline(passes.DEFAULT)
    if given.strip() == run_lines.RUN:
        if (found := of_run_line(text)) is None:
            raise run_lines.missing(file)
        return found
    if re.match(r"\s*(?:opt\S* +(?:\S+ +)?)?'?-", given):
        return _of_words(run_lines.words(given))
    return Pipeline(items_of(given.strip("'\" ")))
