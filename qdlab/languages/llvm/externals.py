"""What a call of a function with no body does. One that is not here makes the verdict `undecided`, by its name."""

import re
from collections.abc import Callable
from typing import Final

from qdlab.languages.llvm import arithmetic, assembly, library, memory, syntax
from qdlab.languages.llvm.layout import is_word
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import ENTRY_RESULTS, Writer
from qdlab.run.cpu import control, objects, printing, races, threads
from qdlab.run.cpu.layout import WARP, Kind, Manner, Record, Stop

_Found = re.Match[str]
_Meaning = Callable[[Writer, Instruction, _Found], None]
_MEANINGS: Final[list[tuple[re.Pattern[str], _Meaning]]] = []
_NVVM: Final = r"@llvm\.nvvm\."


def _means(pattern: str) -> Callable[[_Meaning], _Meaning]:
    def enter(meaning: _Meaning) -> _Meaning:
        _MEANINGS.append((re.compile(pattern), meaning))
        return meaning

    return enter


def call(w: Writer, each: Instruction) -> None:
    for pattern, meaning in _MEANINGS:
        if found := pattern.fullmatch(each.callee):
            meaning(w, each, found)
            return
    if each.callee in library.LIBDEVICE:
        w.extra[library.LIBDEVICE[each.callee]] = None
        _pure(w, each, each.callee.replace("__nv_", "qd.libdevice."))
    elif name := library.native_name(each):
        w.extra[f"declare {each.type} {name}({', '.join(one.type for one in each.operands)})"] = None
        _pure(w, each, name)
    elif spelling := assembly.instruction_for(each.callee):
        assembly.intrinsic(w, each, spelling)
    elif syntax.ASSEMBLY.search(each.text):
        assembly.inline_assembly(w, each)
    else:
        w.stop(
            each, "limit", f"the program calls the external function `{each.callee}`{{at}}, whose meaning is not known"
        )


def _pure(w: Writer, each: Instruction, name: str) -> None:
    each = arithmetic.loosened(w, each)
    text = f"call {each.type} {name}({', '.join(map(str, each.operands))})"
    if each.result:
        arithmetic.finish(w, each, text, each.type)
    else:
        w.out.append(text)


# Hints


@_means(r"@llvm\.lifetime\.(start|end)\b.*")
def lifetime(w: Writer, each: Instruction, found: _Found) -> None:
    w.call(objects.set_in_scope, each.operands[-1], int(found[1] == "start"))


@_means(_NVVM + r"membar\..*")
def fence(w: Writer, each: Instruction, _: _Found) -> None:
    w.call(races.fence, w.site(each.line))


@_means(library.HINT.pattern)
def hint(w: Writer, each: Instruction, _: _Found) -> None:
    w.give(each, "0")


@_means(r"@llvm\.assume")
def assume(w: Writer, each: Instruction, _: _Found) -> None:
    site = w.site(each.line, "precondition", "assumes what is false{at}")
    w.call(control.require, site, each.operands[0], 0, 0)


@_means(r"@llvm\.threadlocal\.address\b.*")
def first_operand(w: Writer, each: Instruction, _: _Found) -> None:
    w.define(each, f"freeze {each.operands[0]}")


# The C library


@_means(library.COPY.pattern)
def copy(w: Writer, each: Instruction, _: _Found) -> None:
    target, source, size = each.operands[:3]
    routine = objects.copy_disjoint if "memcpy" in each.callee else objects.copy
    w.call(routine, w.site(each.line), target, source, w.word(size))
    w.give(each, w.word(target))


@_means(library.FILL.pattern)
def fill(w: Writer, each: Instruction, _: _Found) -> None:
    target, byte, size = each.operands[:3]
    w.call(objects.fill, w.site(each.line), target, w.word(byte), w.word(size))
    w.give(each, w.word(target))


@_means("@malloc")
def malloc(w: Writer, each: Instruction, _: _Found) -> None:
    w.give(each, w.call(objects.allocate, w.site(each.line), w.word(each.operands[0]), Kind.HEAP))


@_means("@calloc")
def calloc(w: Writer, each: Instruction, _: _Found) -> None:
    size, site = w.emit(f"mul i64 {', '.join(map(w.word, each.operands))}"), w.site(each.line)
    pointer = w.call(objects.allocate, site, size, Kind.HEAP)
    w.call(objects.fill, site, pointer, 0, size)
    w.give(each, pointer)


@_means("@realloc")
def realloc(w: Writer, each: Instruction, _: _Found) -> None:
    w.give(each, w.call(objects.reallocate, w.site(each.line), *map(w.word, each.operands)))


@_means("@free")
def free(w: Writer, each: Instruction, _: _Found) -> None:
    w.call(objects.free, w.site(each.line), each.operands[0])


@_means("@strlen")
def strlen(w: Writer, each: Instruction, _: _Found) -> None:
    w.give(each, w.call(objects.string_length, w.site(each.line), each.operands[0]))


@_means("@printf")
def printf(w: Writer, each: Instruction, _: _Found) -> None:
    (template, *arguments), site = each.operands, w.site(each.line)
    if not all(is_word(one.type) for one in arguments):
        w.stop(each, "limit", "the program prints{at} a value of more than 64 bits")
        return
    buffer = memory.allocate(w, each.line, 8 * len(arguments), Kind.HEAP)
    for at, one in enumerate(arguments):
        place = Operand("ptr", w.emit(f"getelementptr i64, {buffer}, i64 {at}"))
        w.call(objects.store, site, place, 8, Manner.PLAIN, w.word(one))
    w.give(each, w.call(printing.printf, site, template, buffer, 8))
    w.call(objects.free, site, buffer)


@_means("@vprintf")
def vprintf(w: Writer, each: Instruction, _: _Found) -> None:
    """CUDA's."""
    w.give(each, w.call(printing.printf, w.site(each.line), *each.operands, 4))


@_means("@puts")
def puts(w: Writer, each: Instruction, _: _Found) -> None:
    length = w.call(printing.print_string, w.site(each.line), each.operands[0])
    w.call(printing.output, w.site(each.line), Record.TEXT, ord("\n"))
    w.give(each, w.emit(f"add i64 {length}, 1"))


@_means("@putchar")
def putchar(w: Writer, each: Instruction, _: _Found) -> None:
    character = w.emit(f"and i64 {w.word(each.operands[0])}, 255")
    w.call(printing.output, w.site(each.line), Record.TEXT, character)
    w.give(each, character)


@_means("@exit")
def finish(w: Writer, each: Instruction, _: _Found) -> None:
    w.put_word(ENTRY_RESULTS, w.word(each.operands[0]))
    w.call(control.stop, Stop.FINISHED, 0, 0, 0)


@_means(r"@(?:abort|__assert_?fail|llvm\.(?:ubsan)?trap)")
def abort(w: Writer, each: Instruction, _: _Found) -> None:
    w.stop(each, "assertion", f"calls `{each.callee}`{{at}}")


# Threads


@_means(_NVVM + r"read\.ptx\.sreg\.(tid|ntid|ctaid|nctaid)\.([xyz])")
def register(w: Writer, each: Instruction, found: _Found) -> None:
    w.give(each, w.call(threads.register, threads.register_number(found[1], found[2])))


@_means(_NVVM + r"read\.ptx\.sreg\.(laneid|warpsize)")
def place_in_warp(w: Writer, each: Instruction, found: _Found) -> None:
    w.give(each, w.emit(f"urem i64 {w.call(threads.thread_number)}, {WARP}") if found[1] == "laneid" else str(WARP))


@_means(_NVVM + r"barrier\.cta\.(?:sync|red\.(popc|and|or))(\.aligned)?\.all")
def barrier(w: Writer, each: Instruction, found: _Found) -> None:
    """Where it is not `aligned`, threads may meet at different instructions that name the same barrier."""
    site, (number, *predicate) = w.site(each.line), map(w.word, each.operands)
    identity = site if found[2] else w.emit(f"xor i64 {number}, -1")
    votes = w.call(threads.barrier, site, identity, predicate[0] if predicate else 0)
    if found[1]:
        ayes, arrived = w.emit(f"lshr i64 {votes}, 32"), w.emit(f"and i64 {votes}, {(1 << 32) - 1}")
        holds = w.emit(f"icmp eq i64 {ayes}, {arrived}" if found[1] == "and" else f"icmp ne i64 {ayes}, 0")
        w.give(each, ayes if found[1] == "popc" else w.word(Operand("i1", holds)))


@_means(_NVVM + r"bar\.warp\.sync")
def warp_barrier(w: Writer, each: Instruction, _: _Found) -> None:
    w.call(threads.meet, w.site(each.line), w.word(each.operands[0]), 0)


@_means(_NVVM + "activemask")
def active_lanes(w: Writer, each: Instruction, _: _Found) -> None:
    site = w.site(each.line)
    w.give(each, w.call(threads.meet, site, threads.converged(site), 0))


@_means(_NVVM + r"vote\.(ballot|any|all|uni)\.sync")
def vote(w: Writer, each: Instruction, found: _Found) -> None:
    mask, predicate = each.operands
    votes = w.call(threads.ballot, w.site(each.line), w.word(mask), predicate)
    w.give(each, w.call(threads.vote_result, threads.VOTES.index(found[1]), votes))


@_means(_NVVM + r"shfl\.sync\.(up|down|bfly|idx)\.[if]32(p?)")
def shuffle(w: Writer, each: Instruction, found: _Found) -> None:
    (mask, value, offset, packed), kind = map(w.word, each.operands), each.operands[1].type
    source = w.call(threads.shuffle_source, threads.SHUFFLES.index(found[1]), offset, packed)
    word = w.call(threads.shuffle, w.site(each.line, "filler", threads.ABSENT_LANE), mask, value, source)
    if not found[2]:
        w.give(each, word)
        return
    pair = w.emit(f"insertvalue {each.type} zeroinitializer, {kind} {w.from_word(word, kind)}, 0")
    w.define(each, f"insertvalue {each.type} {pair}, i1 {w.emit(f'icmp sge i64 {source}, 0')}, 1")
