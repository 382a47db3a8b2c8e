"""Give each line of a new snapshot the identity that it had in the snapshot before.

A large kernel has millions of lines in all, and a pass changes few. So what is done for every line is done with `map`
and its kin, and Python's own loops run only over the lines that may have changed.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import compress, count, repeat
from operator import is_not, itemgetter, ne
from typing import Any, Final, NamedTuple, cast

from rapidfuzz.distance import LCSseq, Levenshtein

from qdlab.ir.model import NOWHERE, Form, Listing, Location, Op, Role

MOST_REMEMBERED: Final = 200_000
"""Distinct lines that a reader keeps taken apart."""
_NEW: Final = -1
_ABSENT: Final = Op(NOWHERE, Form("", ""), (), NOWHERE, 0, None)
_ID, _FORM, _PARENT = itemgetter(0), itemgetter(1), itemgetter(3)
_LARGEST_LCS: Final = 1 << 30  # cells of the bit matrix; past it, an alignment that needs only linear memory
_make_op: Final = cast("Callable[[Iterable[object]], Op]", partial(cast(Any, tuple).__new__, Op))
_Operands = dict[int, tuple[int, ...]]


class Draft(NamedTuple):
    """A snapshot as read from text. Operands and parents are positions in it."""

    forms: list[Form]
    names: list[str]
    operands: Sequence[tuple[int, ...]]
    parents: list[int]
    indents: list[int]


class Identities:
    """Hands out the identities of one kernel's operations."""

    def __init__(self, after: Iterable[Listing] = ()) -> None:
        """New identities begin past every one in `after`."""
        self._fresh = count(1 + max((op.id for listing in after for op in listing.ops), default=-1))
        self.donors: dict[int, int] = {}
        """For an operation that a pass made, the one from which it took its source line."""

    def first(self, draft: Draft, locations: Sequence[Location | None]) -> Listing:
        """A listing that continues no earlier one."""
        ids = [next(self._fresh) for _ in draft.forms]
        identity = [*ids, NOWHERE].__getitem__
        operands = [tuple(map(identity, uses)) for uses in draft.operands]
        columns = zip(ids, draft.forms, operands, map(identity, draft.parents), draft.indents, locations, strict=True)
        return Listing(list(map(_make_op, columns)), draft.names)

    def following(
        self, previous: Listing, draft: Draft, *, renumbered: bool, rewritten: Iterable[int] | None = None
    ) -> Listing:
        """The listing after `previous`. Unless `renumbered`, an equal name means the same operation.

        `rewritten`, if given, are all the lines whose text `previous` does not have.
        """
        old, lines = previous.ops, range(len(draft.forms))
        if renumbered:
            match, doubtful = _by_structure(previous, draft), lines
        else:
            match, doubtful = _by_name(previous, draft, lines if rewritten is None else rewritten)
        operands = {at: draft.operands[at] for at in doubtful}
        _match_leftovers(old, draft, match, operands)
        # Sharing the unchanged operations keeps hundreds of steps small, and lets a diff skip them.
        ops = list(map([*old, _ABSENT].__getitem__, match))
        ids = [*map(_ID, ops), NOWHERE]
        made = [at for at in doubtful if match[at] == _NEW]
        for at in made:
            ids[at] = next(self._fresh)
        locations = self._inherit(old, ops, operands, match, ids, made)
        identity = ids.__getitem__
        parents = list(map(identity, draft.parents))
        for at in compress(lines, map(ne, parents, map(_PARENT, ops))):
            operands[at] = draft.operands[at]
        forms, indents = draft.forms, draft.indents
        for at, uses in operands.items():
            was = ops[at]
            now = ids[at], forms[at], tuple(map(identity, uses)), parents[at], indents[at], locations.get(at, was.where)
            if now != was:
                ops[at] = _make_op(now)
        return Listing(ops, draft.names)

    def _inherit(
        self,
        old: Sequence[Op],
        matched: list[Op],
        operands: _Operands,
        match: list[int],
        ids: list[int],
        made: list[int],
    ) -> dict[int, Location | None]:
        """A new operation stands for the one that it replaced, else its user, else its neighbour."""
        locations: dict[int, Location | None] = dict.fromkeys(made)
        if not made:
            return locations
        gone = {old[at].id: old[at] for at in set(range(len(old))).difference(match)}
        user: dict[int, int] = {}
        replaced: dict[int, Op] = {}
        is_unrelated = locations.keys().isdisjoint
        for at, uses in operands.items():
            if is_unrelated(uses):
                continue
            before = matched[at].operands
            for slot, operand in enumerate(uses):
                user.setdefault(operand, at)
                if len(before) == len(uses) and before[slot] in gone:
                    replaced.setdefault(operand, gone[before[slot]])
        following, later = len(old), len(match)
        for at in reversed(made):
            following, later = match[at + 1] if at + 1 < later else following, at
            donor = replaced.get(at)
            if donor is None and at not in user and following:  # the removed one that stood where this one stands
                donor = gone.get(old[following - 1].id)
            if donor is not None:
                self.donors[ids[at]], locations[at] = donor.id, donor.where
                continue
            near = user.get(at, at + 1)
            if at < near < len(match):
                self.donors[ids[at]], locations[at] = ids[near], locations.get(near, matched[near].where)
        for at in made:
            if locations[at] is None and at:
                locations[at] = locations.get(at - 1, matched[at - 1].where)
        return locations


def _by_name(previous: Listing, draft: Draft, rewritten: Iterable[int]) -> tuple[list[int], Sequence[int]]:
    """Also gives the lines that may differ from their matches in more than their parents."""
    position = dict(zip(previous.names, count()))
    position.pop("", None)
    match = list(map(position.pop, draft.names, repeat(_NEW)))
    forms, lines = draft.forms, range(len(match))
    were = list(map(_FORM, map([*previous.ops, _ABSENT].__getitem__, match)))
    reformed = list(compress(lines, map(is_not, were, forms)))
    reused = [at for at in reformed if match[at] != _NEW and were[at].kind != forms[at].kind]
    for at in reused:
        match[at] = _NEW
    # If a name has passed to another operation, a line that uses it has changed though its text has not.
    return match, lines if reused else sorted({*rewritten, *reformed})


def _by_structure(previous: Listing, draft: Draft) -> list[int]:
    """Align the two listings, first on whole expressions and then, in the gaps, on looser likenesses."""
    position = dict(zip(map(_ID, previous.ops), count())).__getitem__
    old_forms = list(map(_FORM, previous.ops))
    old_operands = [tuple(map(position, op.operands)) for op in previous.ops]
    new_operands = list(draft.operands)
    if old_forms == draft.forms and old_operands == new_operands:
        return list(range(len(old_forms)))
    numbers: defaultdict[Hashable, int] = defaultdict(count().__next__)
    old_keys = _keys(old_forms, old_operands, numbers)
    new_keys = _keys(draft.forms, new_operands, numbers)
    match = [_NEW] * len(draft.forms)

    def align(olds: list[int], news: list[int], depth: int) -> None:
        if not olds or not news or depth == len(old_keys):
            return
        distance = LCSseq if len(olds) * len(news) <= _LARGEST_LCS else Levenshtein
        edits = distance.opcodes([old_keys[depth][at] for at in olds], [new_keys[depth][at] for at in news])
        old_end = new_end = 0
        for block in edits.as_matching_blocks():
            align(olds[old_end : block.a], news[new_end : block.b], depth + 1)
            old_end, new_end = block.a + block.size, block.b + block.size
            for old_at, new_at in zip(olds[block.a : old_end], news[block.b : new_end], strict=True):
                match[new_at] = old_at

    align(_placed(old_forms), _placed(draft.forms), 0)
    return match


def _placed(forms: list[Form]) -> list[int]:
    placed = {form: not form.role & (Role.CONSTANT | Role.DECOR) for form in set(forms)}
    return list(compress(count(), map(placed.__getitem__, forms)))


def _keys(forms: list[Form], operands: list[tuple[int, ...]], numbers: defaultdict[Hashable, int]) -> list[list[int]]:
    """Number each operation by its whole expression, by its operands' kinds, by its text, and by its kind."""
    # Offloading turns a loop into a task, and it is still that loop.
    loop = numbers["loop"]
    kind_of = {form: loop if form.role & Role.LOOP else numbers[form.kind] for form in dict.fromkeys(forms)}
    text_of = {form: loop if form.role & Role.LOOP else numbers[form] for form in kind_of}
    kinds, texts = list(map(kind_of.__getitem__, forms)), list(map(text_of.__getitem__, forms))
    whole, near = list(texts), list(texts)
    whole_of, text_at = whole.__getitem__, texts.__getitem__
    for at, text, uses in zip(count(), texts, operands):
        if uses and text != loop:
            whole[at] = numbers[text, *map(whole_of, uses)]
            near[at] = numbers[text, *map(text_at, uses)]
    return [whole, near, texts, kinds]


def _match_leftovers(old: Sequence[Op], draft: Draft, match: list[int], operands: _Operands) -> None:
    """Pair what has no name, what was moved, and what a pass made again just as it was."""
    unmatched = [at for at in operands if match[at] == _NEW]
    free = set(range(len(old))).difference(match) if unmatched else set[int]()
    if not free:
        return
    forms, old_form = draft.forms, dict(zip(map(_ID, old), map(_FORM, old), strict=True))
    shared = {forms[at] for at in unmatched} & {old[at].form for at in free}

    def likenesses(form: Form, values: Hashable, parent: int | None) -> tuple[Hashable, Hashable]:
        return (form, values, parent), (form, parent if form.role & (Role.DECOR | Role.SECTION) else values)

    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for at in sorted(free):
        if (op := old[at]).form in shared:
            values = tuple([old_form[use] if old_form[use].role & Role.CONSTANT else use for use in op.operands])
            for likeness in likenesses(op.form, values, op.parent):
                waiting[likeness].append(at)

    def identity(at: int) -> int | None:
        return NOWHERE if at == NOWHERE else None if match[at] == _NEW else old[match[at]].id

    for at in unmatched:
        if forms[at] not in shared:
            continue
        values = tuple([forms[use] if forms[use].role & Role.CONSTANT else identity(use) for use in operands[at]])
        for likeness in likenesses(forms[at], values, identity(draft.parents[at])):
            queue = waiting.get(likeness)
            while queue and queue[0] not in free:
                queue.popleft()
            if queue:
                match[at] = queue.popleft()
                free.remove(match[at])
                break
