"""What a call of a function with no body does. Here are the intrinsics; `libc` and `vectors` have more of the table."""

import re
from typing import Final

from qdlab.languages.llvm import (
    arithmetic,
    assembly,
    attributes,
    contracts,
    declared,
    known,
    libc,
    library,
    poison,
    predication,
    syntax,
    vectors,
)
from qdlab.languages.llvm.known import Found, means
from qdlab.languages.llvm.layout import is_vector, lanes
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, like
from qdlab.run.cpu import control, objects, races, shadows, threads
from qdlab.run.cpu.layout import WARP, Manner

_TOPICS: Final = (libc, predication)
"""Importing them enters their meanings."""
_NVVM: Final = r"@llvm\.nvvm\."
_EMPTY_ASSEMBLY: Final = re.compile(r'void asm (?:\w+ )*"", "(?![^"]*=)')


def call(w: Writer, each: Instruction) -> None:
    each = libc.unfortified(each)
    if entry := known.meaning_of(each):
        meaning, found = entry
        meaning(w, each, found)
    elif variant := _vector_form(w, each):
        _lane_by_lane(w, each, variant)
    elif each.callee in library.LIBDEVICE:
        w.extra[library.LIBDEVICE[each.callee]] = None
        _pure(w, each, each.callee.replace("__nv_", "qd.libdevice."))
    elif name := library.native_name(each):
        if not name.startswith("@llvm."):
            w.extra[f"declare {each.type} {name}({', '.join(one.type for one in each.operands)})"] = None
        _pure(w, each, name)
    elif w.is_exact and library.X86.fullmatch(each.callee) and each.result and "ptr" not in each.text:
        _on_this_cpu(w, each)
    elif spelling := assembly.instruction_for(each.callee):
        assembly.intrinsic(w, each, spelling)
    elif w.is_exact and _EMPTY_ASSEMBLY.search(each.text):  # it only holds the optimiser back
        return
    elif syntax.ASSEMBLY.search(each.text):
        assembly.inline_assembly(w, each)
    else:
        declared.call(w, each)


def _pure(w: Writer, each: Instruction, name: str) -> None:
    poison.inherit(w, each, each.type)
    each = arithmetic.loosened(w, each)
    text = f"call {each.type} {name}({', '.join(map(str, each.operands))})"
    if each.result:
        arithmetic.finish(w, each, text, each.type)
    else:
        w.out.append(text)


def _on_this_cpu(w: Writer, each: Instruction) -> None:
    """Which lanes of the result a lane affects is not known, so poison goes in as any value."""
    given = [poison.frozen(w, one, poison.of(w, one)) for one in each.operands]
    if (found := poison.anywhere(w, *(poison.of(w, one) for one in each.operands))).value != poison.CLEAN:
        is_tainted = Operand("i1", w.emit(f"and {found}, {w.call(shadows.taints)}"))
        poison.add(w, each.result, poison.fitted(w, is_tainted, poison.type_of(w, each.type)))
    w.extra[f"declare {each.type} {each.callee}({', '.join(one.type for one in given)})"] = None
    w.define(each, f"call {each.type} {each.callee}({', '.join(map(str, given))})")


def _vector_form(w: Writer, each: Instruction) -> library.VectorForm | None:
    """The attribute that names it goes with the last scalar call."""
    outside = w.image.outside
    if not outside or each.callee.startswith("@llvm."):
        return None
    stated = library.vector_forms(outside.written.text) | library.vector_forms(w.module.text)
    if each.callee in stated or each.callee in outside.written.functions:
        return stated.get(each.callee)
    return library.vector_form(each, outside.reached)


def _lane_by_lane(w: Writer, each: Instruction, variant: library.VectorForm) -> None:
    """A vectoriser takes these for pure, so a lane that the mask leaves out may be computed too."""
    count, element = lanes(each.type)
    if not is_vector(each.type) or not re.fullmatch("[vu]+", variant.parameters):
        declared.call(w, each)
        return
    columns = [
        vectors.lanes_of(w, one) if letter == "v" else [one] * count
        for letter, one in zip(variant.parameters, each.operands, strict=False)
    ]
    results: list[Operand] = []
    for operands in zip(*columns, strict=True):
        results.append(Operand(element, f"%{w.fresh()}"))
        call(w, each._replace(result=results[-1].value, type=element, callee=variant.scalar, operands=operands))
    if w.tracks:
        kind = like(each.type, "i1")
        poison.add(w, each.result, Operand(kind, w.joined(kind, [poison.of(w, one) for one in results])))
    w.define(each, f"freeze {each.type} {w.joined(each.type, results)}")


# Hints


@means(r"@llvm\.lifetime\.(start|end)\b.*")
def lifetime(w: Writer, each: Instruction, found: Found) -> None:
    w.call(objects.set_in_scope, each.operands[-1], int(found[1] == "start"))


@means(_NVVM + r"membar\..*")
def fence(w: Writer, each: Instruction, _: Found) -> None:
    w.call(races.fence, w.site(each.line))


@means(library.HINT.pattern)
def hint(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, "0")


@means(r"@(?:__nvvm_reflect|llvm\.nvvm\.reflect)")
def reflect(w: Writer, each: Instruction, _: Found) -> None:
    """libdevice asks the code generator about its settings, and none is set."""
    w.give(each, "0")


@means(r"@llvm\.assume")
def assume(w: Writer, each: Instruction, _: Found) -> None:
    site = w.site(each.line, "precondition", "assumes what is false{at}")
    w.call(control.require, site, each.operands[0], 0, 0)
    for name, operands in attributes.of(each.printed).bundles if w.is_exact else ():
        given = [Operand(kind, w.renamed(value)) for kind, value in operands]
        if name == "align":
            offset = w.word(given[2]) if given[2:] else 0
            low_bits = w.emit(f"sub i64 {w.word(given[1])}, 1")
            rest = w.emit(f"and i64 {w.emit(f'sub i64 {w.word(given[0])}, {offset}')}, {low_bits}")
            w.call(control.require, site, w.emit(f"icmp eq i64 {rest}, 0"), 0, 0)
        elif name == "nonnull":
            w.call(control.require, site, w.emit(f"icmp ne {given[0]}, null"), 0, 0)
        elif name == "dereferenceable":
            w.call(shadows.require_room, site, given[0], w.word(given[1]), 0)
        elif name == "noundef":
            contracts.passed(w, each.line, given[0], [name])


@means(r"@llvm\.experimental\.guard")
def guard(w: Writer, each: Instruction, _: Found) -> None:
    poison.require(w, each.line, each.operands[0], "branches on poison{at}")
    w.call(control.require, w.site(each.line, "limit", "the program fails a guard{at}"), each.operands[0], 0, 0)


@means(r"@llvm\.(?:threadlocal\.address|(?:launder|strip)\.invariant\.group|ssa\.copy|(?:ptr\.)?annotation|expect)\b.*")
def first_operand(w: Writer, each: Instruction, _: Found) -> None:
    poison.inherit(w, each, each.type, each.operands[:1])
    w.define(each, f"freeze {each.operands[0]}")


@means(r"@llvm\.(is\.constant|allow\.\w+\.check|experimental\.widenable\.condition)\b.*")
def optimisers_choice(w: Writer, each: Instruction, found: Found) -> None:
    is_other = w.call(shadows.chooses_otherwise)
    w.define(each, f"xor i1 {is_other}, {'false' if found[1] == 'is.constant' else 'true'}")


@means(r"@llvm\.objectsize\..*")
def object_size(w: Writer, each: Instruction, _: Found) -> None:
    """The optimiser may know it, or not."""
    unknown, size = 0 if each.operands[1].value == "true" else -1, w.call(shadows.room_at, each.operands[0])
    w.give(each, w.emit(f"select i1 {w.call(shadows.chooses_otherwise)}, i64 {size}, i64 {unknown}"))


# Pointers


@means(r"@llvm\.ptrmask\..*")
def mask_pointer(w: Writer, each: Instruction, _: Found) -> None:
    (pointer, mask), words = each.operands, like(each.type, "i64")
    poison.inherit(w, each, each.type)
    masked = w.emit(f"and {words} {w.emit(f'ptrtoint {pointer} to {words}')}, {mask.value}")
    w.define(each, f"inttoptr {words} {masked} to {each.type}")


@means(r"@llvm\.load\.relative\..*")
def load_relative(w: Writer, each: Instruction, _: Found) -> None:
    """Its table holds the low halves of distances, which are too little to find an object by. So we read its text."""
    table = w.module.globals.get([*syntax.symbols(each.text), ""][1])
    targets = [syntax.symbols(entry) for entry in syntax.split(table.initial[1:-1])] if table and table.initial else []
    if not targets or not all(targets) or "getelementptr" in str(table and table.initial):
        w.stop(each, "limit", "the program reads relative pointers{at} that are not to whole globals")
        return
    offset, pointer = w.word(each.operands[1]), "null"
    w.call(objects.load, w.site(each.line), w.at_offset(each.operands[0], offset), 4, Manner.PLAIN)
    for at, (name, *_table) in enumerate(targets):
        pointer = w.emit(f"select i1 {w.emit(f'icmp eq i64 {offset}, {4 * at}')}, ptr {w.names[name]}, ptr {pointer}")
    poison.inherit(w, each, "ptr")
    w.define(each, f"freeze ptr {pointer}")


# Threads


@means(_NVVM + r"read\.ptx\.sreg\.(tid|ntid|ctaid|nctaid)\.([xyz])")
def register(w: Writer, each: Instruction, found: Found) -> None:
    w.give(each, w.call(threads.register, threads.register_number(found[1], found[2])))


@means(_NVVM + r"read\.ptx\.sreg\.(laneid|warpsize)")
def place_in_warp(w: Writer, each: Instruction, found: Found) -> None:
    w.give(each, w.emit(f"urem i64 {w.call(threads.thread_number)}, {WARP}") if found[1] == "laneid" else str(WARP))


@means(_NVVM + r"barrier\.cta\.(?:sync|red\.(popc|and|or))(\.aligned)?\.all")
def barrier(w: Writer, each: Instruction, found: Found) -> None:
    """Where it is not `aligned`, threads may meet at different instructions that name the same barrier."""
    site, (number, *predicate) = w.site(each.line), map(w.word, each.operands)
    identity = site if found[2] else w.emit(f"xor i64 {number}, -1")
    votes = w.call(threads.barrier, site, identity, predicate[0] if predicate else 0)
    if found[1]:
        ayes, arrived = w.emit(f"lshr i64 {votes}, 32"), w.emit(f"and i64 {votes}, {(1 << 32) - 1}")
        holds = w.emit(f"icmp eq i64 {ayes}, {arrived}" if found[1] == "and" else f"icmp ne i64 {ayes}, 0")
        w.give(each, ayes if found[1] == "popc" else w.word(Operand("i1", holds)))


@means(_NVVM + r"bar\.warp\.sync")
def warp_barrier(w: Writer, each: Instruction, _: Found) -> None:
    w.call(threads.meet, w.site(each.line), w.word(each.operands[0]), 0)


@means(_NVVM + "activemask")
def active_lanes(w: Writer, each: Instruction, _: Found) -> None:
    site = w.site(each.line)
    w.give(each, w.call(threads.meet, site, threads.converged(site), 0))


@means(_NVVM + r"vote\.(ballot|any|all|uni)\.sync")
def vote(w: Writer, each: Instruction, found: Found) -> None:
    mask, predicate = each.operands
    votes = w.call(threads.ballot, w.site(each.line), w.word(mask), predicate)
    w.give(each, w.call(threads.vote_result, threads.VOTES.index(found[1]), votes))


@means(_NVVM + r"shfl\.sync\.(up|down|bfly|idx)\.[if]32(p?)")
def shuffle(w: Writer, each: Instruction, found: Found) -> None:
    (mask, value, offset, packed), kind = map(w.word, each.operands), each.operands[1].type
    source = w.call(threads.shuffle_source, threads.SHUFFLES.index(found[1]), offset, packed)
    word = w.call(threads.shuffle, w.site(each.line, "filler", threads.ABSENT_LANE), mask, value, source)
    if not found[2]:
        w.give(each, word)
        return
    pair = w.emit(f"insertvalue {each.type} zeroinitializer, {kind} {w.from_word(word, kind)}, 0")
    w.define(each, f"insertvalue {each.type} {pair}, i1 {w.emit(f'icmp sge i64 {source}, 0')}, 1")
