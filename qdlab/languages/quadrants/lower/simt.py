"""The `internal call`s of a GPU's threads (`runtime_module/runtime.cpp`, `codegen/cuda/codegen_cuda.cpp`)."""

from collections.abc import Callable
from functools import partial
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants.lower.arithmetic import bits_of, convert, from_bits
from qdlab.languages.quadrants.lower.datatypes import I64, U1, U32
from qdlab.languages.quadrants.lower.function import Function, Number
from qdlab.run.cpu import threads
from qdlab.run.cpu.layout import WARP
from qdlab.run.cpu.routine import Routine

_WHOLE_WARP: Final = str(threads.ALL_LANES)


def call(f: Function, routine: Routine, *arguments: object) -> str:
    given = ", ".join(f"{kind} {each}" for kind, each in zip(routine.parameters, arguments, strict=True))
    text = f"call {routine.result} @{routine.name}({given})"
    if routine.result != "void":
        return f.let(text)
    f.do(text)
    return "0"


def register(f: Function, name: str) -> str:
    """A statement outside the parallel loops runs on one thread of one block."""
    if f.threads is None:
        return "1" if name.startswith("n") else "0"
    return f.once(f"call i64 @{threads.register.name}(i64 {threads.register_number(name, 'x')})")


def _word(f: Function, op: Op, at: int) -> str:
    return convert(f, convert(f, f.scalar(op, at), U32), I64).text


def _truth(f: Function, op: Op, at: int) -> str:
    return convert(f, f.scalar(op, at), U1).text


def _place_in_grid(f: Function, _: Op, *, of_block: bool) -> str:
    if f.threads and not f.threads.knows_its_block:
        raise CannotRun("which block takes a part of a sparse field is not known")
    block = register(f, "ctaid")
    return block if of_block else f.add(f.multiply(block, register(f, "ntid")), register(f, "tid"))


def wait_for_block(f: Function, value: str = "0") -> str:
    if f.threads is None:
        return f.add(f.multiply(value, 1 << 32), 1)
    identity = f.let(f"select i1 {f.threads.must_all_meet}, i64 {f.op}, i64 -1")
    return call(f, threads.barrier, f.op, identity, value)


def _barrier(f: Function, _: Op) -> str:
    wait_for_block(f)
    return "0"


def _counting_barrier(reduction: str, f: Function, op: Op) -> str:
    votes = wait_for_block(f, convert(f, Number(U1, _truth(f, op, 0)), I64).text)
    ayes, arrived = f.let(f"lshr i64 {votes}, 32"), f.let(f"and i64 {votes}, {(1 << 32) - 1}")
    if reduction == "count":
        return ayes
    holds = f"icmp eq i64 {ayes}, {arrived}" if reduction == "and" else f"icmp ne i64 {ayes}, 0"
    return convert(f, f.number(U1, holds), I64).text


def _fence(f: Function, _: Op) -> str:
    f.do(f"call void @qd.fence(i64 {f.op})")
    return "0"


def _in_warp(f: Function, routine: Routine, *arguments: object) -> str:
    if f.threads is None:
        raise CannotRun("it is an operation of a warp, outside any parallel loop")
    return call(f, routine, f.op, *arguments)


def _meet(f: Function, op: Op) -> str:
    _in_warp(f, threads.meet, _word(f, op, 0) if op.operands else _WHOLE_WARP, 0)
    return "0"


def _vote(kind: str, f: Function, op: Op) -> str:
    mask = _word(f, op, 0) if len(op.operands) > 1 else _WHOLE_WARP
    votes = _in_warp(f, threads.ballot, mask, _truth(f, op, -1))
    return call(f, threads.vote_result, threads.VOTES.index(kind), votes)


def _match(f: Function, op: Op, *, needs_all: bool) -> str:
    found = _in_warp(f, threads.match, _word(f, op, 0), _word(f, op, 1))
    same, present = f.let(f"and i64 {found}, {_WHOLE_WARP}"), f.let(f"lshr i64 {found}, 32")
    return f.let(f"select i1 {f.let(f'icmp eq i64 {same}, {present}')}, i64 {same}, i64 0") if needs_all else same


def _shuffled(kind: str, f: Function, mask: str, value: Number, offset: str, bounds: object) -> Number:
    source = call(f, threads.shuffle_source, threads.SHUFFLES.index(kind), offset, bounds)
    return from_bits(f, _in_warp(f, threads.shuffle, mask, bits_of(f, value), source), value.scalar)


def _shuffle(kind: str, f: Function, op: Op) -> Number:
    return _shuffled(kind, f, _word(f, op, 0), f.scalar(op, 1), _word(f, op, 2), _word(f, op, 3))


def _subgroup_shuffle(kind: str, f: Function, op: Op) -> Number:
    return _shuffled(kind, f, _WHOLE_WARP, f.scalar(op, 0), _word(f, op, 1), 0 if kind == "up" else WARP - 1)


def _nth_set_bit(f: Function, op: Op) -> str:
    return call(f, threads.nth_set_bit, *(convert(f, f.scalar(op, at), U32).text for at in range(3)))


_SHUFFLES: Final = {"": "idx", "up_": "up", "down_": "down", "xor_": "bfly"}
_SUBGROUP_SHUFFLES: Final = {"Broadcast": "idx", "Shuffle": "idx", "ShuffleUp": "up", "ShuffleDown": "down"}
CALLS: Final[dict[str, Callable[[Function, Op], Number | str]]] = {
    "block_thread_idx": lambda f, _: register(f, "tid"),
    "linear_thread_idx": partial(_place_in_grid, of_block=False),
    "global_block_idx": partial(_place_in_grid, of_block=True),
    "subgroupInvocationId": lambda f, _: f.let(f"urem i64 {register(f, 'tid')}, {WARP}"),
    "block_barrier": _barrier,
    **{f"block_barrier_{name}_i32": partial(_counting_barrier, name) for name in ("and", "or", "count")},
    **dict.fromkeys(("block_mem_fence", "grid_mem_fence", "subgroupMemoryBarrier"), _fence),
    **dict.fromkeys(("warp_barrier", "subgroupBarrier"), _meet),
    "cuda_active_mask": lambda f, _: _in_warp(f, threads.meet, threads.converged(f.op), 0),
    **{f"cuda_{name}_sync_i32": partial(_vote, name) for name in ("all", "any", "uni")},
    **dict.fromkeys(("cuda_ballot_i32", "subgroupBallotU32", "subgroupBallotU64"), partial(_vote, "ballot")),
    **{f"cuda_match_{name}_sync_i32": partial(_match, needs_all=name == "all") for name in ("any", "all")},
    **{f"cuda_shfl_{name}sync_{to}32": partial(_shuffle, kind) for name, kind in _SHUFFLES.items() for to in "if"},
    **{f"subgroup{name}": partial(_subgroup_shuffle, kind) for name, kind in _SUBGROUP_SHUFFLES.items()},
    "cuda_fns_u32": _nth_set_bit,
}
"""A result that is text is an `i64`, and takes the statement's type."""
