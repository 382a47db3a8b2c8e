"""Barriers, and the operations of a warp."""

from typing import Final

from qdlab.languages.ptx.lower import integers, specials
from qdlab.languages.ptx.lower.frame import Op, Unsupported, means
from qdlab.languages.ptx.model import B32, PRED, U32, Operand
from qdlab.run.cpu import threads
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.layout import WARP
from qdlab.run.cpu.threads import ALL_LANES

_REDUCTIONS: Final = {"add": 0, "or": 0, "xor": 0, "and": -1, "min": None, "max": None}


def _mask(op: Op, operand: Operand | None) -> Lane:
    op.waits()
    together = op.c.constant(threads.converged(op.site()))
    if operand is None:
        return together
    mask = op.bits(operand, B32).word()
    if mask.known == ALL_LANES or not op.target.mode.is_generated:
        return mask
    return (mask >> specials.lane(op.c, op.target)).resized("i1").select(mask, together)


def _synchronised(op: Op) -> Lane:
    """Takes the last operand, if it is the mask of a `.sync`. Before sm_70 there was none."""
    if not (op.flag("sync") and op.operands):
        return _mask(op, None)
    op.operands, last = op.operands[:-1], op.operands[-1]
    return _mask(op, last)


@means("bar barrier")
def barrier(op: Op) -> None:
    c, site = op.c, op.site()
    op.waits()
    if op.flag("warp"):
        op.arity(1)
        threads.meet(c, site, _synchronised(op), 0)
        return
    op.ignore("cta")
    is_aligned, action = op.flag("aligned") or op.opcode == "bar", op.one_of("sync", "arrive", "red")
    reduction = op.one_of("popc", "and", "or") if action == "red" else ""
    op.arity(*((3, 4) if reduction else (2,) if action == "arrive" else (1, 2)))
    number, *count = (op.bits(each, U32).word() for each in (op.operands[1:-1] if reduction else op.operands))
    value = op.bits(op.operands[-1], PRED).word() if reduction else 0
    if count:
        votes = threads.named_barrier(c, site, number, count[0], int(action != "arrive"), value)
    else:
        # Where it is not aligned, threads may meet at different instructions that name the same barrier.
        votes = threads.barrier(c, site, site if is_aligned and op.target.is_checked else ~number, value)
    ayes, arrived = (votes >> 32).resized("i32"), votes.resized("i32")
    if reduction:
        op.give({"popc": ayes, "and": ayes.equals(arrived), "or": ~ayes.equals(0)}[reduction])


@means("activemask")
def active_lanes(op: Op) -> None:
    op.arity(1)
    op.give(threads.meet(op.c, op.site(), _mask(op, None), 0).resized(op.type("b32").kind))


@means("vote")
def vote(op: Op) -> None:
    how, mask = op.one_of(*threads.VOTES), _synchronised(op)
    kind, (predicate,) = op.type("b32" if how == "ballot" else "pred"), op.sources(PRED)
    votes = threads.ballot(op.c, op.site(), mask, predicate)
    op.give(threads.vote_result(op.c, threads.VOTES.index(how), votes).resized(kind.kind))


@means("shfl")
def shuffle(op: Op) -> None:
    how, mask = threads.SHUFFLES.index(op.one_of(*threads.SHUFFLES)), _synchronised(op)
    value, offset, bounds = (each.word() for each in op.sources(op.type("b32"), B32, B32))
    source = threads.shuffle_source(op.c, how, offset, bounds)
    moved = threads.shuffle(op.c, op.site("filler", threads.ABSENT_LANE), mask, value, source)
    op.give(moved.resized("i32"), source >= 0)


@means("match")
def match(op: Op) -> None:
    how, mask = op.one_of("any", "all"), _synchronised(op)
    (value,) = op.sources(op.type("b32 b64"))
    found = threads.match(op.c, op.site(), mask, value.word())
    same, present = found.resized("i32"), (found >> 32).resized("i32")
    if how == "any":
        op.give(same)
    else:
        op.give(same.equals(present).select(same, 0), same.equals(present))


@means("redux")
def reduce(op: Op) -> None:
    c, name, mask = op.c, op.one_of(*_REDUCTIONS), _synchronised(op)
    kind = op.type("u32 s32 b32")
    if (kind is B32) != (name in ("and", "or", "xor")):
        raise Unsupported
    (own,) = op.sources(kind)
    lanes, identity = threads.meet(c, op.site(), mask, own.word()), _REDUCTIONS[name]
    total = c.variable(own if identity is None else own.like(identity))
    with c.repeat(WARP) as lane, c.when((lanes >> lane).resized("i1")):
        value = threads.from_lane(c, lane).resized("i32")
        if identity is None:
            total.set(integers.extreme(name, total.get(), value, signed=kind.is_signed))
        else:
            total.set(total.get().op(name, value))
    op.give(total.get())
