"""What holds of a function's registers wherever it runs."""

import itertools

from qdlab.languages.ptx.lower.floats import FLUSHING
from qdlab.languages.ptx.model import Function, Register


def never_denormal(function: Function) -> set[Register]:
    flushed, others = set[Register](), {each for each in function.parameters if isinstance(each, Register)}
    for each in function.body:
        is_flushed = each.opcode in FLUSHING and "ftz" in each.modifiers and "f32" in each.modifiers
        (flushed if is_flushed else others).update(each.results())
    return flushed - others


def maybe_unwritten(function: Function) -> list[Register]:
    """Those that some path reads before it writes them. A set of registers is an integer, with a bit for each."""
    body, bits = function.body, dict[Register, int]()

    def as_set(registers: list[Register]) -> int:
        return sum(bits.setdefault(each, 1 << len(bits)) for each in set(registers))

    jumps = {at + 1 for at, each in enumerate(body) if each.opcode in ("bra", "brx", "ret", "exit", "trap")}
    starts = sorted({0, len(body), *function.labels.values(), *jumps})
    exposed, written, following = dict[int, int](), dict[int, int](), dict[int, list[int]]()
    for start, end in itertools.pairwise(starts):
        exposed[start] = written[start] = 0
        for each in body[start:end]:
            exposed[start] |= as_set(each.sources()) & ~written[start]
            written[start] |= 0 if each.guard else as_set(each.results())
        last = body[end - 1]
        places = function.targets(last) if last.opcode in ("bra", "brx") else []
        following[start] = [each for each in places if each is not None] + [end] * bool(last.guard or end not in jumps)
    live = exposed | {len(body): as_set([each for each in function.results if isinstance(each, Register)])}
    is_settled = False
    while not is_settled:
        is_settled = True
        for start in reversed(exposed):
            before = live[start]
            for each in following[start]:
                live[start] |= live[each] & ~written[start]
            is_settled &= live[start] == before
    return [each for each, bit in bits.items() if live[0] & bit and each not in function.parameters]
