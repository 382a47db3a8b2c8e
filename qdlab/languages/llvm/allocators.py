"""The allocators of C, C++, Rust and Numba. Each allocation is an object on the machine's heap."""

import re

from qdlab.languages.llvm import attributes
from qdlab.languages.llvm.known import Found, means, words_of
from qdlab.languages.llvm.outside import Effects
from qdlab.languages.llvm.syntax import Instruction
from qdlab.languages.llvm.writer import Writer
from qdlab.run.cpu import objects
from qdlab.run.cpu.layout import Kind, Manner

_MEMINFO_BYTES, _MEMINFO_DATA, _MEMINFO_SIZE = 48, 24, 32
"""Numba's record of an allocation. Its count of references comes first."""


def allocated(w: Writer, each: Instruction, size: str) -> str:
    return w.call(objects.allocate, w.site(each.line), size, Kind.HEAP)


def zeroed_memory(w: Writer, each: Instruction, size: str) -> str:
    pointer = allocated(w, each, size)
    w.call(objects.fill, w.site(each.line), pointer, 0, size)
    return pointer


def product(w: Writer, factors: list[str]) -> str:
    """Too large for any allocation, if it overflows."""
    if len(factors) == 1:
        return factors[0]
    return w.emit(f"call i64 @llvm.umul.fix.sat(i64 {factors[0]}, i64 {factors[1]}, i32 0)")


@means(r"@(?:malloc|valloc|__cxa_allocate_exception|_Zn[wa]m\w*)", "i.*")
def malloc(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, allocated(w, each, words_of(w, each)[0]))


@means("@(?:aligned_alloc|memalign)", "ii")
def aligned_alloc(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, allocated(w, each, words_of(w, each)[1]))


@means("@posix_memalign", "pii")
def posix_memalign(w: Writer, each: Instruction, _: Found) -> None:
    place, _alignment, size = words_of(w, each)
    w.call(objects.store, w.site(each.line), place, 8, Manner.PLAIN, allocated(w, each, size))
    w.give(each, "0")


@means("@calloc", "ii")
def calloc(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, zeroed_memory(w, each, product(w, words_of(w, each))))


@means("@realloc", "pi")
def realloc(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, w.call(objects.reallocate, w.site(each.line), *words_of(w, each)))


@means(r"@(?:free|_Zd[la]Pv\w*)", "p.*")
def free(w: Writer, each: Instruction, _: Found) -> None:
    w.call(objects.free, w.site(each.line), words_of(w, each)[0])
    w.give(each, "0")


def as_allocator(w: Writer, each: Instruction, effects: Effects) -> None:
    """Any other, such as Rust's, says by its attributes what it does."""
    words, site = words_of(w, each), w.site(each.line)
    kinds = re.findall(r"\w+", attributes.argument(effects.function, "allockind") or "")
    sizes = [words[int(at)] for at in re.findall(r"\d+", attributes.argument(effects.function, "allocsize") or "")]
    old = [word for at, word in enumerate(words) if "allocptr" in effects.of_parameter(at)]
    if "free" in kinds and old:
        w.call(objects.free, site, old[0])
        w.give(each, "0")
    elif "realloc" in kinds and old and sizes:
        w.give(each, w.call(objects.reallocate, site, old[0], product(w, sizes)))
    elif "alloc" in kinds and sizes:
        w.give(each, (zeroed_memory if "zeroed" in kinds else allocated)(w, each, product(w, sizes)))
    else:
        w.stop(each, "limit", f"the program calls the allocator `{each.callee}`{{at}}, whose attributes say too little")


@means("@_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_createERmm", "ppi")
def new_string(w: Writer, each: Instruction, _: Found) -> None:
    """libstdc++'s, which inline code frees with `delete`."""
    capacity = w.call(objects.load, w.site(each.line), words_of(w, each)[1], 8, Manner.PLAIN)
    w.give(each, allocated(w, each, w.add(capacity, 1)))


@means(r"@NRT_MemInfo_alloc(?:_safe)?(?:_aligned)?(?:_external)?", "i.*")
def new_meminfo(w: Writer, each: Instruction, _: Found) -> None:
    size, record = words_of(w, each)[0], zeroed_memory(w, each, str(_MEMINFO_BYTES))
    for offset, word in ((0, "1"), (_MEMINFO_DATA, allocated(w, each, size)), (_MEMINFO_SIZE, size)):
        w.call(objects.store, w.site(each.line), w.add(record, offset), 8, Manner.PLAIN, word)
    w.give(each, record)


@means("@NRT_MemInfo_call_dtor", "p")
def destroy_meminfo(w: Writer, each: Instruction, _: Found) -> None:
    (record,), site = words_of(w, each), w.site(each.line)
    w.call(objects.free, site, w.call(objects.load, site, w.add(record, _MEMINFO_DATA), 8, Manner.PLAIN))
    w.call(objects.free, site, record)
