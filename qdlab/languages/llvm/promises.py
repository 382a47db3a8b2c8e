"""Take promises out of a module's text."""

import re
from typing import Final

from qdlab.languages.llvm import syntax
from qdlab.languages.runner import Weakening

_STRING: Final = r'("[^"]*")'
_UNCHECKED: Final = re.compile(
    _STRING + r"|, !(?!dbg)[\w.]+ !\d+|(?<=getelementptr)(?: (?:inbounds|nusw|nuw))+|(?<=[^,]) align \d+"
    r"| (?:noalias|nonnull|noundef|returned|readonly|readnone|writeonly|nocapture|willreturn|mustprogress|noreturn"
    r"|speculatable|norecurse|dead_on_unwind|writable|\w+cc)(?= )"
    r"| (?:memory|range|captures|nofpclass|dereferenceable\w*|initializes)\((?:[^()]|\([^()]*\))*\)"
)
_POISON_FLAGS: Final = re.compile(_STRING + r"| (?:nsw|nuw|exact|disjoint|nneg|samesign|nnan|ninf|fast)(?= )")
FLUSHES: Final = re.compile(r"preserve-sign|positive-zero")
FAST_MATH: Final = re.compile(rf'(?<!\S)(?:{"|".join(sorted(syntax.FAST_MATH))}) |"[\w-]*-fp-math"="true"')


def _without(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or "", text)


def without_unchecked(text: str) -> str:
    """Those that the machine does not check. An attribute group must not end up empty."""
    return _without(_UNCHECKED, re.sub(r"^(attributes #\d+ = \{)", r"\1 nounwind", text, flags=re.MULTILINE))


weakenings: Final = (
    Weakening(
        without_unchecked,
        " only because of a promise in the IR, such as `noalias`, `inbounds` or `!tbaa`, which the program may break",
    ),
)


def without_poison_flags(text: str) -> str:
    return re.sub(r"(call .*@llvm\.(?:abs|ctlz|cttz)\..*, i1 )true", r"\1false", _without(_POISON_FLAGS, text))


def without_fast_math(text: str) -> str:
    def strict(found: re.Match[str]) -> str:
        return found[0].replace("true", "false") if "=" in found[0] else ""

    return FLUSHES.sub("ieee", FAST_MATH.sub(strict, text))
