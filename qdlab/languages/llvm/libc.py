"""The C library's memory, strings and output. Passes rewrite these functions into each other, so all are executed."""

from typing import Final

from qdlab.languages.llvm import library, memory, poison
from qdlab.languages.llvm.allocators import allocated, product
from qdlab.languages.llvm.known import Found, means, words_of
from qdlab.languages.llvm.layout import is_word
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import ENTRY_RESULTS, Writer
from qdlab.run.cpu import control, objects, printing, shadows, strings
from qdlab.run.cpu.layout import Kind, Manner, Record, Stop
from qdlab.run.cpu.strings import UNBOUNDED

_FORMS: Final = "(?:_unlocked)?"
_FORTIFIED: Final = {
    **dict.fromkeys(("memcpy", "mempcpy", "memmove", "memset", "strncpy", "stpncpy", "strncat"), (3,)),
    **dict.fromkeys(("strcpy", "stpcpy", "strcat"), (2,)),
    "printf": (0,),
    "fprintf": (1,),
    "sprintf": (1, 2),
    "snprintf": (2, 3),
}
"""The places of the arguments that `_FORTIFY_SOURCE` adds."""


def unfortified(call: Instruction) -> Instruction:
    """The machine checks every access anyway."""
    name = call.callee.removeprefix("@__").removesuffix("_chk")
    if call.callee != f"@__{name}_chk" or name not in _FORTIFIED:
        return call
    kept = tuple(one for at, one in enumerate(call.operands) if at not in _FORTIFIED[name])
    return call._replace(callee=f"@{name}", operands=kept)


# Memory


def _require_addresses(w: Writer, each: Instruction, size: Operand, pointers: list[Operand]) -> str:
    """With a size of 0, the pointers may be anything. Gives that size."""
    poison.require(w, each.line, size, "uses poison as a size{at}")
    if (found := poison.anywhere(w, *(poison.of(w, one) for one in pointers))).value != poison.CLEAN:
        is_used = w.emit(f"and {found}, {w.emit(f'icmp ne {size}, 0')}")
        w.stop_if(each.line, is_used, "undefined", "uses poison as an address{at}")
    return w.word(size)


@means(rf"{library.COPY.pattern}|@(mempcpy)|@(bcopy)", "ppi.*")
def copy(w: Writer, each: Instruction, found: Found) -> None:
    target, source = each.operands[1::-1] if found[2] else each.operands[:2]
    size = _require_addresses(w, each, each.operands[2], [target, source])
    w.call(objects.copy_disjoint if "cpy" in each.callee else objects.copy, w.site(each.line), target, source, size)
    if each.result:
        w.give(each, w.add(w.word(target), size if found[1] else 0))


@means(library.FILL.pattern, "pii.*")
def fill(w: Writer, each: Instruction, _: Found) -> None:
    target, byte = each.operands[:2]
    size = _require_addresses(w, each, each.operands[2], [target])
    w.call(objects.fill, w.site(each.line), target, w.word(byte), size)
    if (shadow := poison.of(w, byte)).value != poison.CLEAN:
        w.call(shadows.fill_poison, target, size, shadow)
    w.give(each, w.word(target))


@means("@bzero", "pi")
def clear(w: Writer, each: Instruction, _: Found) -> None:
    target, size = words_of(w, each)
    w.call(objects.fill, w.site(each.line), target, 0, size)


@means(r"@llvm\.experimental\.memset\.pattern\..*")
def fill_with_pattern(w: Writer, each: Instruction, _: Found) -> None:
    target, pattern, count = each.operands[:3]
    place, size = Operand("ptr", w.scratch(pattern.type)), w.module.layout.size(pattern.type)
    w.out.append(f"store {pattern}, {place}, align 1")
    w.call(strings.repeat_bytes, w.site(each.line), target, place, size, _require_addresses(w, each, count, [target]))


@means("@(?:memcmp|bcmp|(str)ncmp)", "ppi")
@means("@(str)cmp", "pp")
def compare(w: Writer, each: Instruction, found: Found) -> None:
    left, right, most, *_ = *words_of(w, each), UNBOUNDED
    w.give(each, w.call(strings.compare_bytes, w.site(each.line), left, right, most, int(bool(found[1]))))


@means("@mem(r?)chr", "pii")
def find_in_memory(w: Writer, each: Instruction, found: Found) -> None:
    site, words = w.site(each.line), words_of(w, each)
    if found[1]:
        w.give(each, w.call(strings.find_last_byte, site, *words))
    else:
        w.give(each, w.call(strings.find_byte, site, *words, 0))


# Strings


def _length(w: Writer, each: Instruction, string: str, most: str | None = None) -> str:
    return w.call(strings.bounded_length, w.site(each.line), string, most or UNBOUNDED)


@means("@strlen", "p")
@means("@strnlen", "pi")
def length(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, _length(w, each, *words_of(w, each)))


@means("@str(r?)chr", "pi")
def find_in_string(w: Writer, each: Instruction, found: Found) -> None:
    site, (string, byte) = w.site(each.line), words_of(w, each)
    if found[1]:
        w.give(each, w.call(strings.find_last_byte, site, string, byte, w.add(_length(w, each, string), 1)))
    else:
        w.give(each, w.call(strings.find_byte, site, string, byte, UNBOUNDED, 1))


@means("@strstr", "pp")
def find_string(w: Writer, each: Instruction, _: Found) -> None:
    w.give(each, w.call(strings.find_string, w.site(each.line), *words_of(w, each)))


@means("@str(spn|cspn|pbrk)", "pp")
def span(w: Writer, each: Instruction, found: Found) -> None:
    string, letters = words_of(w, each)
    count = w.call(strings.span_of, w.site(each.line), string, letters, int(found[1] == "spn"))
    if found[1] == "pbrk":
        is_at_end = w.emit(f"icmp eq i64 {count}, {_length(w, each, string)}")
        count = w.emit(f"select i1 {is_at_end}, i64 0, i64 {w.add(string, count)}")
    w.give(each, count)


def _copy_string(w: Writer, each: Instruction, target: str, source: str, size: str, zeros: str | int) -> str:
    """Gives the end of what was copied."""
    site, end = w.site(each.line), w.add(target, size)
    w.call(objects.copy_disjoint, site, target, source, size)
    w.call(objects.fill, site, end, 0, zeros)
    return end


@means("@st([rp])cpy", "pp")
@means("@st([rp])ncpy", "ppi")
def copy_string(w: Writer, each: Instruction, found: Found) -> None:
    target, source, *most = words_of(w, each)
    size = _length(w, each, source, *most)
    end = _copy_string(w, each, target, source, size, w.emit(f"sub i64 {most[0]}, {size}") if most else 1)
    w.give(each, end if found[1] == "p" else target)


@means("@strcat", "pp")
@means("@strncat", "ppi")
def append_string(w: Writer, each: Instruction, _: Found) -> None:
    target, source, *most = words_of(w, each)
    _copy_string(w, each, w.add(target, _length(w, each, target)), source, _length(w, each, source, *most), 1)
    w.give(each, target)


@means("@strdup", "p")
@means("@strndup", "pi")
def duplicate_string(w: Writer, each: Instruction, _: Found) -> None:
    source, *most = words_of(w, each)
    size = _length(w, each, source, *most)
    target = allocated(w, each, w.add(size, 1))
    _copy_string(w, each, target, source, size, 1)
    w.give(each, target)


# Output. Every stream is the one output.


@means("@printf", "p.*")
@means("@(?:fprintf|sprintf)", "pp.*")
@means("@snprintf", "pip.*")
def printf(w: Writer, each: Instruction, _: Found) -> None:
    if not all(is_word(one.type) for one in each.operands):
        w.stop(each, "limit", "the program prints{at} a value of more than 64 bits")
        return
    place, site, words = {"@printf": 0, "@snprintf": 2}.get(each.callee, 1), w.site(each.line), words_of(w, each)
    template, *arguments = words[place:]
    buffer = memory.allocate(w, each.line, 8 * len(arguments), Kind.HEAP)
    for at, word in enumerate(arguments):
        w.call(objects.store, site, w.at_offset(buffer, 8 * at), 8, Manner.PLAIN, word)
    if each.callee.startswith("@s"):
        room = words[1] if each.callee == "@snprintf" else UNBOUNDED
        w.give(each, w.call(strings.format_into, site, words[0], room, template, buffer))
    else:
        w.give(each, w.call(printing.printf, site, template, buffer, 8))
    w.call(objects.free, site, buffer)


@means("@vprintf", "pp")
def vprintf(w: Writer, each: Instruction, _: Found) -> None:
    """CUDA's."""
    w.give(each, w.call(printing.printf, w.site(each.line), *each.operands, 4))


@means("@puts", "p")
@means(f"@fputs{_FORMS}", "pp")
def puts(w: Writer, each: Instruction, _: Found) -> None:
    size = w.call(printing.print_string, w.site(each.line), words_of(w, each)[0])
    if each.callee == "@puts":
        w.call(printing.output, w.site(each.line), Record.TEXT, ord("\n"))
    w.give(each, w.add(size, 1))


@means(f"@putchar{_FORMS}", "i")
@means(f"@f?putc{_FORMS}", "ip")
def putchar(w: Writer, each: Instruction, _: Found) -> None:
    character = w.emit(f"and i64 {words_of(w, each)[0]}, 255")
    w.call(printing.output, w.site(each.line), Record.TEXT, character)
    w.give(each, character)


@means(f"@fwrite{_FORMS}", "piip")
def write(w: Writer, each: Instruction, _: Found) -> None:
    pointer, size, count, _stream = words_of(w, each)
    w.call(strings.print_bytes, w.site(each.line), pointer, product(w, [size, count]))
    w.give(each, w.emit(f"select i1 {w.emit(f'icmp eq i64 {size}, 0')}, i64 0, i64 {count}"))


# The rest


@means("@(frexp|modf)f?", "[fd]p")
@means("@(sincos)f?", "[fd]pp")
def several_results(w: Writer, each: Instruction, found: Found) -> None:
    """The last of them go through pointers."""
    given, *places = each.operands
    pair = f"{{ {given.type}, {'i32' if found[1] == 'frexp' else given.type} }}"
    parts = list(w.members(Operand(pair, w.emit(f"call {pair} @llvm.{found[1]}({given})"))))
    for place, part in zip(places, parts[-len(places) :], strict=True):
        size = w.module.layout.size(part.type)
        w.call(objects.store, w.site(each.line), place, size, Manner.PLAIN, w.word(part))
    w.give(each, w.word(parts[0]))


@means("@(?:fflush|atexit|__cxa_atexit|__cxa_thread_atexit|__cxa_guard_abort|.*__rust_no_alloc_shim_is_unstable.*)")
def nothing(w: Writer, each: Instruction, _: Found) -> None:
    """A run ends with its entry, before any destructor of a global."""
    w.give(each, "0")


@means("@__cxa_guard_(acquire|release)", "p")
def guard(w: Writer, each: Instruction, found: Found) -> None:
    (flag,), site = words_of(w, each), w.site(each.line)
    if found[1] == "release":
        w.call(objects.store, site, flag, 1, Manner.PLAIN, 1)
    else:
        w.give(each, w.emit(f"xor i64 {w.call(objects.load, site, flag, 1, Manner.PLAIN)}, 1"))


@means("@exit", "i")
def finish(w: Writer, each: Instruction, _: Found) -> None:
    w.put_word(ENTRY_RESULTS, words_of(w, each)[0])
    w.call(control.stop, Stop.FINISHED, 0, 0, 0)
    w.give(each, "0")


@means(r"@(?:abort|__assert_?fail|__cxa_throw|llvm\.(?:ubsan|debug)?trap)")
def abort(w: Writer, each: Instruction, _: Found) -> None:
    w.stop(each, "assertion", f"calls `{each.callee}`{{at}}")
