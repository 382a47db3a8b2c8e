"""Take promises out of a module's text."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Final, NamedTuple

from qdlab.languages.llvm import behaviour, syntax
from qdlab.languages.llvm.module import Module
from qdlab.languages.runner import Edit, Weakening

_STRING: Final = r'("[^"]*")'
_UNCHECKED: Final = re.compile(
    _STRING + r"|, !(?!dbg)[\w.]+ !\d+|(?<=getelementptr)(?: (?:inbounds|nusw|nuw))+|(?<=[^,]) align \d+"
    r"| (?:noalias|nonnull|noundef|returned|readonly|readnone|writeonly|nocapture|willreturn|mustprogress|noreturn"
    r"|speculatable|norecurse|dead_on_unwind|writable|\w+cc)(?= )"
    r"| (?:memory|range|captures|nofpclass|dereferenceable\w*|initializes)\((?:[^()]|\([^()]*\))*\)"
)
_ALIASING: Final = re.compile(
    _STRING + r"|, !(?:tbaa(?:\.struct)?|alias\.scope|noalias(?:\.addrspace)?|invariant\.\w+|callees"
    r"|llvm\.access\.group|llvm\.mem\.parallel_loop_access) !\d+"
)
_USE_OF_MEMORY: Final = re.compile(
    _STRING + r"| (?:readonly|readnone|writeonly|nofree|norecurse)\b| (?:memory|captures)\([^()]*\)"
)
_BEHAVIOUR: Final = re.compile(
    _STRING + r"| (?:returned|noreturn|speculatable|dead_on_return)\b| initializes\((?:[^()]|\([^()]*\))*\)"
)
_OWNERSHIP: Final = re.compile(_STRING + r"| (?:noalias|writable|dead_on_unwind)\b")
_SHOWS_SIGN: Final = re.compile(
    r" (?:fdiv|frem) | bitcast [^\n]*(?:half|float|double)"
    r"| call [^\n@]*@(?!llvm\.(?:m(?:in|ax)|fabs|fmuladd|vector|masked|lifetime|assume|[su]m))"
)
"""What can turn the sign of a zero into more than that."""
_POISON_FLAGS: Final = re.compile(_STRING + r"| (?:nsw|nuw|exact|disjoint|nneg|samesign|nnan|ninf|fast)(?= )")
FLUSHES: Final = re.compile(r"preserve-sign|positive-zero")
FAST_MATH: Final = re.compile(rf'(?<!\S)(?:{"|".join(sorted(syntax.FAST_MATH))}) |"[\w-]*-fp-math"="true"')
_REASON: Final = " only because of a promise in the IR, such as {} or `!tbaa`, which the program may break"


def _without(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or "", text)


def without_unchecked(text: str) -> str:
    """Those that the machine does not check. An attribute group must not end up empty."""
    return _without(_UNCHECKED, re.sub(r"^(attributes #\d+ = \{)", r"\1 nounwind", text, flags=re.MULTILINE))


def _without_unfollowed(module: Module, entry: str, text: str) -> str:
    """Those that are not checked even where poison is followed exactly.

    What a declared function promises, it keeps. The entry's `noalias` is held against its arguments.
    """
    groups = dict(re.findall(r"^attributes (#\d+) = \{(.*)\}$", text, re.MULTILINE))
    proved = {name for name, each in module.defined.items() if behaviour.keeps_its_word(each)}

    def weakened(line: str) -> str:
        if not line.startswith((" ", "define")):
            return line
        line, callee = _without(_ALIASING, line), re.search(rf"([@%]{syntax.NAME})\(", line)
        if not callee or (callee[1] in module.functions and callee[1] not in module.defined):
            return line
        is_head = line.startswith("define")
        line = _without(_BEHAVIOUR, re.sub(r"#\d+(?= |,|$)", lambda group: groups.get(group[0], ""), line))
        line = line if is_head and callee[1] in proved else _without(_USE_OF_MEMORY, line)
        return line if is_head and callee[1] == entry else _without(_OWNERSHIP, line)

    return "\n".join(map(weakened, text.split("\n")))


weakenings: Final = (Weakening(without_unchecked, _REASON.format("`noalias`, `inbounds`")),)


def without_poison_flags(text: str) -> str:
    return re.sub(r"(call .*@llvm\.(?:abs|ctlz|cttz)\..*, i1 )true", r"\1false", _without(_POISON_FLAGS, text))


def without_fast_math(text: str, kept: Sequence[str] = ()) -> str:
    def strict(found: re.Match[str]) -> str:
        if "=" in found[0]:
            return found[0] if "nsz" in kept and "signed-zeros" in found[0] else found[0].replace("true", "false")
        return "".join(f"{flag} " for flag in kept if found[0] in ("fast ", f"{flag} "))

    return FLUSHES.sub("ieee", FAST_MATH.sub(strict, text))


class Edits(NamedTuple):
    weakenings: Sequence[Weakening]
    without_fast_math: Edit


ANY: Final = Edits(weakenings, without_fast_math)


def exact(module: Module, entry: str) -> Edits:
    """Where poison is followed exactly, `nnan` and `ninf` leave a pass no freedom that a run does not see."""
    kept = ["nnan", "ninf"]
    if not any(_SHOWS_SIGN.search(each.body) for each in module.defined.values()):
        kept.append("nsz")
    weakening = Weakening(partial(_without_unfollowed, module, entry), _REASON.format("`noalias`, `readonly`"))
    return Edits((weakening,), partial(without_fast_math, kept=kept))
