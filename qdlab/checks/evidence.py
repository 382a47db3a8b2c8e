"""Cut a guilty step's diff to the changes that can reach the wrong result, and say what the chief one did."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from qdlab.execute.protocol import Diverging
from qdlab.ir import diff
from qdlab.ir.diff import Change
from qdlab.ir.model import DEF, Location, Op, Role, at_line, memory_of
from qdlab.languages import NAMES
from qdlab.run.cpu.layout import PORTS
from qdlab.run.values import ActiveCells
from qdlab.trace import Kernel, Step

_MOST_CHANGES: Final = 6
_WHOLESALE: Final = 40
_LAST_SUSPECT, _MERGED, _UNUSED, _MERGED_CONSTANT = 6, 8, 9, 10
"""Ranks of changes. The lower ones are places in the rules of `weight`."""
_ACCESS: Final = Role.READS | Role.WRITES
_JUMPS: Final = Role.BREAK | Role.CONTINUE | Role.RETURN | Role.JUMP


class Evidence(NamedTuple):
    action: str
    """To follow the pass's name: `removed the store to x at line 4`."""
    ops: tuple[int, ...]
    locations: tuple[Location, ...]


def storage_of(op: Op, by_id: dict[int, Op]) -> str | int:
    """What an access touches: a memory by its name, or a variable by its identity."""
    if memory := memory_of(op, by_id):
        return memory
    while op.operands and op.form.role & (_ACCESS | Role.POINTER):
        op = by_id[op.operands[0]]
        if not op.form.role & Role.POINTER:
            break
    return op.id


def _influences(by_id: dict[int, Op], seeds: Collection[int]) -> set[int]:
    """The seeds, and all that they depend on: through operands, memory and control."""
    writers: defaultdict[str | int, list[int]] = defaultdict(list)
    jumps: defaultdict[int, list[int]] = defaultdict(list)
    for op in by_id.values():
        if op.form.role & Role.WRITES:
            writers[storage_of(op, by_id)].append(op.id)
        loop = op
        while op.form.role & _JUMPS and loop.parent in by_id and not loop.form.role & Role.LOOP:
            loop = by_id[loop.parent]
        jumps[loop.id] += [op.id] if loop is not op else []
    found: set[int] = set()
    waiting = list(seeds)
    while waiting:
        if (op := by_id.get(waiting.pop())) is None or op.id in found:
            continue
        found.add(op.id)
        waiting += (*op.operands, op.parent, *jumps.get(op.id, ()))
        waiting += writers.pop(storage_of(op, by_id), []) if op.form.role & Role.READS else []
    return found


class _Diff:
    def __init__(self, kernel: Kernel, before: Step, after: Step, main: str) -> None:
        self.kernel, self.main = kernel, main
        self.old, self.new = {op.id: op for op in before.ops}, {op.id: op for op in after.ops}
        self.changes = diff.changes(before.parts, after.parts)
        self.successors = diff.successors(self.changes)
        self.diverging: Diverging = {}

    def lowered_to(self, before: Step, after: Step) -> str | None:
        """If nearly every operation is new, no single change says anything."""
        if before.language != after.language:
            return NAMES.get(after.language)
        added = [now.form.kind for _, _, now in self.changes if now]
        known = {op.form.kind.partition(".")[0] for op in self.old.values()}
        returns = [op.id for op in self.old.values() if op.form.role & Role.RETURN]
        is_whole = len(self.changes) > _WHOLESALE or (returns and self.new.keys().isdisjoint(returns))
        for dialect, count in Counter(kind.partition(".")[0] for kind in added if "." in kind).most_common(1):
            if dialect not in known and is_whole and 2 * count > len(added):
                return f"the `{dialect}` dialect"
        return None

    def only_one_gone(self, among: Collection[int]) -> Op | None:
        """Of the operations that compute something."""
        holders = {op.parent for op in self.old.values()}
        gone = [self.old[each] for each in among if each in self.old and each not in self.new and each not in holders]
        gone = [op for op in gone if not op.form.role & (Role.CONSTANT | Role.RETURN | Role.DECOR)]
        return gone[0] if len(gone) == 1 else None

    def relevant(self, result: str | None, ops: Collection[int]) -> set[int]:
        found: set[int] = set()
        for by_id in (self.old, self.new):
            writes = [op for op in by_id.values() if op.form.role & Role.WRITES and result is not None]
            seeds = [*ops, *(op.id for op in writes if self._name(op, by_id) == result)]
            if not seeds:
                seeds = [op.id for op in by_id.values() if op.form.role & Role.RETURN or op.form.kind == "print"]
            found |= _influences(by_id, seeds)
        return found

    def suspects(self) -> set[int]:
        """Where values first part: at a swapped operand, or else at a load whose stores have changed."""
        swapped: set[int] = set()
        loads: list[Op] = []
        diverging = self.diverging
        for was, now in ((self.old[identity], self.new[identity]) for identity in diverging):
            if not any(operand in diverging for operand in now.operands):
                others = {was.operands[at] for at in self._parting(was)} - set(now.operands)
                swapped |= others | {now.id} if others or was.form.text != now.form.text else set()
                loads += [was] if was.form.role & Role.READS else []
        storages = {storage_of(load, self.old) for load in loads}
        writes = [op for op in self.old.values() if op.form.role & Role.WRITES and storage_of(op, self.old) in storages]
        moved = {change.before.id for change in self.changes if change.before and change.kind == "moved"}
        return swapped or {op.id for op in writes} | moved.intersection(load.id for load in loads)

    def _parting(self, op: Op) -> list[int]:
        """The places of the operands that were seen to take other values. All of them, if none was."""
        places = range(len(op.operands))
        return [at for at in places if at < PORTS - 1 and at in self.diverging.get(op.id, ())] or list(places)

    def _around(self, op: Op, by_id: dict[int, Op], role: int) -> list[Op]:
        """The loops or the branches around an operation, the innermost first."""
        found: list[Op] = []
        while op.parent in by_id:
            op = by_id[op.parent]
            found += [op] if op.form.role & role else []
        return found

    def _left(self, was: Op, now: Op) -> Op | None:
        """A pass may build a loop anew, or fuse it with another. What is as deep in loops as it was has left none."""
        for role in (Role.LOOP, Role.BRANCH):
            before, after = self._around(was, self.old, role), self._around(now, self.new, role)
            if len(after) < len(before) and all(each.id != before[0].id for each in after):
                return before[0] if before[0].id in self.new else None
        return None

    def activators(self, result: str | None) -> set[int]:
        """If the result is a field's active cells, the pointers and writes to that field."""
        field = result.field if isinstance(result, ActiveCells) else None
        return {
            op.id
            for by_id in (self.old, self.new)
            for op in by_id.values()
            if field and op.form.role & (Role.POINTER | Role.WRITES) and self._name(op, by_id) == field
        }

    def _name(self, op: Op, by_id: dict[int, Op]) -> str | None:
        return self.kernel.aliases.get(memory_of(op, by_id) or "")

    def noun(self, op: Op, by_id: dict[int, Op]) -> str:
        role, name = op.form.role, self._name(op, by_id)
        if role & Role.CONSTANT:
            return f"the constant `{op.form.text.partition(DEF)[2].split(' = ')[-1].removeprefix('const ').strip()}`"
        if role & _ACCESS:
            access = {Role.READS: "load of", Role.WRITES: "store to"}.get(role & _ACCESS, "atomic update of")
            return f"the {access} " + (f"`{name}`" if name else "a variable")
        if role & (Role.LOOP | Role.BRANCH):
            return "the loop" if role & Role.LOOP else "the branch"
        return f"the pointer to `{name}`" if name else f"the `{op.form.kind}`"

    def phrase(self, op: Op, by_id: dict[int, Op]) -> str:
        return self.noun(op, by_id) + ("" if op.form.role & Role.CONSTANT else at_line(op.where, self.main))

    def action(self, change: Change) -> str:
        kind, was, now = change
        if was is None or now is None:
            if was is None:
                return f"added {self.phrase(now, self.new)}" if now else ""
            if (successor := self.new.get(self.successors.get(was.id, -1))) is None:
                return f"removed {self.phrase(was, self.old)}"
            # A conversion of the value that was folded says less than that value.
            while len(was.operands) == 1 and was.operands[0] not in self.new and not was.form.role & _ACCESS:
                if (inner := self.old[was.operands[0]]).form.role & Role.CONSTANT:
                    break
                was = inner
            alike = self.noun(successor, self.new) == self.noun(was, self.old) and not was.form.role & Role.CONSTANT
            other = (
                f"the one{at_line(successor.where, self.main)}"
                if alike and successor.where
                else self.phrase(successor, self.new)
            )
            if other == "the one" + at_line(was.where, self.main):
                other = "another"
            return f"replaced {self.phrase(was, self.old)} with {other}"
        if kind == "moved":
            left = self._left(was, now)
            return f"moved {self.phrase(was, self.old)}" + (f" out of {self.phrase(left, self.old)}" if left else "")
        # Places correspond only if no operand came or went. A loop's bounds may also move into and out of its text.
        for at in self._parting(was) if len(was.operands) == len(now.operands) else ():
            old, new = was.operands[at], now.operands[at]
            is_swap = old != new and (was.form.text == now.form.text or not was.form.role & Role.LOOP)
            is_swap = is_swap and not self.new[new].form.role & Role.LABEL
            if is_swap and self.phrase(self.old[old], self.old) != self.phrase(self.new[new], self.new):
                swap = f"{self.phrase(self.new[new], self.new)} in place of {self.phrase(self.old[old], self.old)}"
                return f"made {self.phrase(now, self.new)} use {swap}"
        return f"changed {self.phrase(now, self.new)}"

    def weight(self, change: Change, suspects: Collection[int]) -> tuple[bool, int]:
        """Smaller for the changes that more often break a program."""
        kind, was, now = change
        op = was or now
        assert op is not None
        successor = self.successors.get(op.id)
        access = op.form.role & _ACCESS
        if successor is not None and not access and op.form.text == self.new[successor].form.text:
            return True, _MERGED_CONSTANT if op.form.role & Role.CONSTANT else _MERGED
        rules = [
            kind == "moved" and access,
            kind == "removed" and access and successor is not None,
            kind == "removed" and op.form.role & (Role.WRITES | _JUMPS | Role.LOOP),
            kind == "removed" and successor is not None and not op.form.role & (Role.CONSTANT | Role.POINTER),
            kind == "replaced" and not (was and set(was.operands) & self.successors.keys()),
            kind == "moved",
            kind == "added" and op.form.role & Role.WRITES,
            successor is not None,
            kind != "removed",
        ]
        return op.id not in suspects and successor not in suspects, next(
            (at for at, holds in enumerate(rules) if holds), _UNUSED
        )


def _is_of_label(change: Change) -> bool:
    """A block's name, or the list of its predecessors, does nothing."""
    return any(op and op.form.role & Role.LABEL for op in (change.before, change.after))


def lines_behind(kernel: Kernel, step: Step, result: str | None) -> set[Location]:
    """The source lines that a result depends on, by one step's IR."""
    case = _Diff(kernel, step, step, "")
    return {
        where
        for identity in case.relevant(result, kernel.evidence if result is None else ())
        if (where := case.new[identity].where)
    }


def gather(
    kernel: Kernel, step: Step, main: str, result: str | None, ops: Sequence[int], diverging: Diverging
) -> Evidence:
    """`result` names what came out wrong, `ops` are what failed, and `diverging` were seen to take other values."""
    case = _Diff(kernel, kernel.steps[step.parent or 0], step, main)
    case.diverging, activators = diverging, case.activators(result)
    relevant, suspects = case.relevant(result, {*ops, *activators}), activators or case.suspects()
    if relevant.isdisjoint(suspects):  # values were seen to part there, by a way that the IR's names do not show
        relevant |= suspects
    if target := case.lowered_to(kernel.steps[step.parent or 0], step):
        places = {where for identity in ops if identity in case.new and (where := case.new[identity].where)}
        if (only := case.only_one_gone(relevant)) and only.where:
            return Evidence(f"lowered {case.phrase(only, case.old)} to {target}", (only.id, *ops), (only.where,))
        return Evidence(f"lowered the kernel to {target}", tuple(ops), tuple(sorted(places)))
    changes = [each for each in case.changes if (op := each.before or each.after) and op.id in relevant] or case.changes
    changes = [each for each in changes if not _is_of_label(each)] or changes
    changes = sorted(changes, key=lambda change: case.weight(change, suspects))
    if not changes:
        return Evidence("changed the kernel", (), ())
    chief = case.weight(changes[0], suspects)
    kept = [each for each in changes if case.weight(each, suspects)[0] == chief[0]][:_MOST_CHANGES]
    shown = [op for each in kept if (op := each.after or each.before)]
    shown += [case.new[successor] for op in shown if (successor := case.successors.get(op.id)) in case.new]
    # Naming one change among several like it would be a guess.
    weights = [(case.weight(each, suspects), each) for each in changes]
    rivals = {
        case.action(each)
        for (unseen, rank), each in weights
        if unseen == chief[0] and rank <= max(chief[1], _LAST_SUSPECT)
    }
    action = case.action(changes[0]) + (", among other changes" if len(rivals) > 1 else "")
    lines = sorted({op.where for op in shown if op.where and not op.form.role & Role.CONSTANT})
    return Evidence(action, tuple(dict.fromkeys([*(op.id for op in shown), *ops])), tuple(lines))
