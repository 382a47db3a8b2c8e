"""Give each line of a new snapshot the identity that it had in the snapshot before."""

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Final, NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

from qdlab.ir.model import NOWHERE, Form, Listing, Location, Op, Role

_NEW: Final = -1
_LARGEST_LCS: Final = 1 << 30  # cells of the bit matrix; past it, an alignment that needs only linear memory


class Draft(NamedTuple):
    """A snapshot as read from text. Operands and parents are positions in it."""

    forms: list[Form]
    names: list[str]
    operands: list[tuple[int, ...]]
    parents: list[int]
    indents: list[int]


class Identities:
    """Hands out the identities of one kernel's operations."""

    def __init__(self) -> None:
        self._fresh = itertools.count()
        self.donors: dict[int, int] = {}
        """For an operation that a pass made, the one from which it took its source line."""

    def first(self, draft: Draft, locations: Sequence[Location | None]) -> Listing:
        """A listing that continues no earlier one."""
        ids = [next(self._fresh) for _ in draft.forms]
        return Listing(_assemble(draft, ids, locations), draft.names)

    def following(self, previous: Listing, draft: Draft, *, renumbered: bool) -> Listing:
        """The listing after `previous`. Unless `renumbered`, an equal name means the same operation."""
        old = previous.ops
        match = _by_structure(previous, draft) if renumbered else _by_name(previous, draft)
        _match_leftovers(old, draft, match)
        ids = [old[at].id if at != _NEW else next(self._fresh) for at in match]
        locations = [old[at].where if at != _NEW else None for at in match]
        self._inherit(old, draft, match, ids, locations)
        made = _assemble(draft, ids, locations)
        # Sharing the unchanged operations keeps hundreds of steps small, and lets a diff skip them.
        ops = [old[at] if at != _NEW and old[at] == op else op for op, at in zip(made, match, strict=True)]
        return Listing(ops, draft.names)

    def _inherit(
        self, old: Sequence[Op], draft: Draft, match: list[int], ids: list[int], locations: list[Location | None]
    ) -> None:
        """A new operation stands for the one that it replaced, else its user, else its neighbour."""
        made = {at for at, was in enumerate(match) if was == _NEW}
        if not made:
            return
        alive = set(ids)
        gone = {op.id: op for op in old if op.id not in alive}
        user: dict[int, int] = {}
        replaced: dict[int, Op] = {}
        for at, operands in enumerate(draft.operands):
            if made.isdisjoint(operands):
                continue
            before = old[match[at]].operands if match[at] != _NEW else ()
            for slot, operand in enumerate(operands):
                user.setdefault(operand, at)
                if len(before) == len(operands) and before[slot] in gone:
                    replaced.setdefault(operand, gone[before[slot]])
        for at in sorted(made, reverse=True):
            donor = replaced.get(at)
            if donor is None and at not in user:
                donor = _vacated(old, match, at, gone)
            if donor is not None:
                self.donors[ids[at]], locations[at] = donor.id, donor.where
                continue
            near = user.get(at, at + 1)
            if at < near < len(ids):
                self.donors[ids[at]], locations[at] = ids[near], locations[near]
        for at in sorted(made):
            if locations[at] is None and at:
                locations[at] = locations[at - 1]


def _vacated(old: Sequence[Op], match: list[int], at: int, gone: dict[int, Op]) -> Op | None:
    """The removed operation that stood where the new one at `at` stands."""
    following = next((match[later] for later in range(at + 1, len(match)) if match[later] != _NEW), len(old))
    return gone.get(old[following - 1].id) if following else None


def _assemble(draft: Draft, ids: list[int], locations: Sequence[Location | None]) -> list[Op]:
    identity = [*ids, NOWHERE].__getitem__
    operands = [tuple(map(identity, uses)) for uses in draft.operands]
    columns = zip(ids, draft.forms, operands, map(identity, draft.parents), draft.indents, locations, strict=True)
    return list(map(Op._make, columns))


def _by_name(previous: Listing, draft: Draft) -> list[int]:
    position = {name: at for at, name in enumerate(previous.names)}
    position.pop("", None)
    old = previous.ops
    match = [position.pop(name, _NEW) for name in draft.names]
    return [at if old[at].form.kind == form.kind else _NEW for at, form in zip(match, draft.forms, strict=True)]


def _by_structure(previous: Listing, draft: Draft) -> list[int]:
    """Align the two listings, first on whole expressions and then, in the gaps, on looser likenesses."""
    position = {op.id: at for at, op in enumerate(previous.ops)}
    old_forms = [op.form for op in previous.ops]
    old_operands = [tuple([position[use] for use in op.operands]) for op in previous.ops]
    if old_forms == draft.forms and old_operands == draft.operands:
        return list(range(len(old_forms)))
    numbers: dict[Hashable, int] = {}
    old_keys = _keys(old_forms, old_operands, numbers)
    new_keys = _keys(draft.forms, draft.operands, numbers)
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
    return [at for at, form in enumerate(forms) if not form.role & (Role.CONSTANT | Role.DECOR)]


def _keys(forms: list[Form], operands: list[tuple[int, ...]], numbers: dict[Hashable, int]) -> list[list[int]]:
    """Number each operation by its whole expression, by its operands' kinds, by its text, and by its kind."""

    def number(key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    # Offloading turns a loop into a task, and it is still that loop.
    kinds = [number("loop" if form.role & Role.LOOP else form.kind) for form in forms]
    texts = [kind if form.role & Role.LOOP else number(form) for form, kind in zip(forms, kinds, strict=True)]
    whole = list(texts)
    for at, uses in enumerate(operands):
        if uses and not forms[at].role & Role.LOOP:
            whole[at] = number((texts[at], *[whole[use] for use in uses]))
    near = [
        text if form.role & Role.LOOP else number((text, *[texts[use] for use in uses]))
        for form, text, uses in zip(forms, texts, operands, strict=True)
    ]
    return [whole, near, texts, kinds]


def _match_leftovers(old: Sequence[Op], draft: Draft, match: list[int]) -> None:
    """Pair what has no name, what was moved, and what a pass made again just as it was."""
    taken = set(match)
    free = [at for at in range(len(old)) if at not in taken]
    if not free or _NEW not in taken:
        return
    constants = {op.id: op.form for op in old if op.form.role & Role.CONSTANT}
    likenesses: list[Callable[[Form, Hashable, int | None], Hashable]] = [
        lambda form, operands, parent: (form, operands, parent),
        lambda form, operands, parent: (form, parent) if form.role & (Role.DECOR | Role.SECTION) else (form, operands),
    ]
    waiting: list[dict[Hashable, deque[int]]] = [{} for _ in likenesses]
    for at in free:
        op = old[at]
        values = tuple([constants.get(use, use) for use in op.operands])
        for queues, likeness in zip(waiting, likenesses, strict=True):
            queues.setdefault(likeness(op.form, values, op.parent), deque()).append(at)

    def identity(at: int) -> int | None:
        return NOWHERE if at == NOWHERE else None if match[at] == _NEW else old[match[at]].id

    forms = draft.forms
    for at in [at for at, was in enumerate(match) if was == _NEW]:
        values = tuple([forms[use] if forms[use].role & Role.CONSTANT else identity(use) for use in draft.operands[at]])
        for queues, likeness in zip(waiting, likenesses, strict=True):
            queue = queues.get(likeness(forms[at], values, identity(draft.parents[at])))
            while queue and queue[0] in taken:
                queue.popleft()
            if queue:
                match[at] = queue.popleft()
                taken.add(match[at])
                break
