"""Rewrite a module so that it runs in the sandbox: every access checked, every loop counted, every global an object."""

import re
from collections.abc import Callable
from typing import Final

from qdlab.compilers.adapter import CannotRun
from qdlab.compilers.llvm import library, syntax, undefined
from qdlab.compilers.llvm.layout import bits, lanes
from qdlab.compilers.llvm.module import LAUNCH, Function, Module
from qdlab.compilers.llvm.syntax import Instruction, Operand
from qdlab.run import image
from qdlab.run.image import Image, Passed, Site, Variable

UNDEF: Final = "uses `undef` or `poison`{at}"
_REGISTER: Final = re.compile(r"@llvm\.nvvm\.read\.ptx\.sreg\.(tid|ntid|ctaid|nctaid)\.([xyz])")
_BARRIER: Final = re.compile(r"@llvm\.nvvm\.(?:barrier0|bar\.sync|barrier\.cta\.sync(?:\.aligned)?\.all)")
_SHUFFLE: Final = re.compile(r"@llvm\.nvvm\.shfl\.sync\.(up|down|bfly|idx)\.[if]32(p?)")
_FOR_A_TARGET: Final = re.compile(r"@llvm\.(?:nvvm|amdgcn|x86|aarch64|arm|riscv|wasm|eh|coro)\.")
_SERVED: Final = frozenset({*library.PRINTERS, "@strlen", "@exit"})
_ABORTS: Final = frozenset({"@abort", "@__assert_fail", "@__assertfail", "@llvm.trap", "@llvm.ubsantrap"})
_PROMISES: Final = syntax.FAST_MATH | {"nsw", "nuw", "exact", "disjoint", "nneg", "samesign"}
_AS_THEY_ARE: Final = (
    *("br", "select", "freeze", "fneg", "getelementptr"),
    *("extractvalue", "insertvalue", "extractelement", "insertelement", "shufflevector"),
)
_LARGEST_GLOBAL: Final = 1 << 30


class Writer:
    """Adds one module to an image. `side` is `host` or `device`; a module that has not been split is all `host`."""

    def __init__(
        self, module: Module, made: Image, side: str, first_line: int, wanted: set[str], *, strict: bool
    ) -> None:
        """Only what is `wanted` is kept. If `strict`, undefined values are noted and inexact floats can be jittered."""
        self.module, self._image, self._side, self._first_line, self._strict = module, made, side, first_line, strict
        self.out: list[str] = []
        self._extra: dict[str, None] = {}
        self._prologue: list[str] = []
        self._count = 0
        self._copies: dict[str, str] = {}
        self._rewrites: dict[str, Callable[[Instruction], None]] = {
            **dict.fromkeys(_AS_THEY_ARE, self._plain),
            **dict.fromkeys(("atomicrmw", "cmpxchg"), self._atomic),
            **dict.fromkeys(("unreachable", "resume"), self._unreachable),
            "fence": lambda _: None,
            "phi": self._phi,
            "switch": self._switch,
            "ret": self._return,
            "alloca": self._alloca,
            "load": self._load,
            "store": self._store,
            "call": self._call,
        }
        self._names = {name: self._own(name) for name in module.functions if name in wanted}
        variables = [each for each in module.globals.values() if each.name in wanted]
        for number, each in enumerate(variables, len(made.variables) + 1):
            self._names[each.name] = f"inttoptr (i64 {image.address(number)} to ptr)"
        self._names |= {alias: self._names.get(name, "null") for alias, name in module.aliases.items()}
        for each in variables:
            is_known = each.initial is not None
            size = (module.layout.size(each.type) if is_known else 0) or image.SHARED_BYTES * each.is_shared
            if size > _LARGEST_GLOBAL:
                raise CannotRun(f"`{each.name}` takes more than 1 GB")
            symbol = "" if each.is_blank or not is_known else f"qd.initial.{len(made.variables)}"
            if symbol:
                self._extra[f"@{symbol} = constant {each.type} {self._renamed(each.initial or '')}"] = None
            marks = each.is_constant and not each.is_copied, each.is_shared, each.is_copied, is_known or each.is_shared
            made.variables.append(Variable(each.name, side, size, symbol, *marks))

    def _own(self, name: str) -> str:
        function = self.module.functions[name]
        side = "device" if function.is_kernel and not function.blocks else self._side
        return f'@"{side}.{syntax.bare(name)}"'

    def _renamed(self, text: str) -> str:
        return syntax.SYMBOL.sub(lambda found: self._names.get(found[1], found[0]), text) if "@" in text else text

    def text(self) -> str:
        for function in (each for name, each in self.module.functions.items() if name in self._names):
            head = f"{function.result} {self._names[function.name]}"
            if function.blocks:
                self._function(function, head)
            elif function.is_kernel:
                self.out.append(f"declare {head}({', '.join(each.type for each in function.parameters)})")
            elif not function.name.startswith("@llvm."):  # for a call through a pointer
                site = self.site(function.line, "unknown", f"calls `{function.name}` through a pointer")
                self.out.append(f"define {head}() {{\ncall void @qd.require(i1 true, i64 {site})\nunreachable\n}}")
        types = [f"{name} = type {kind}" for name, kind in self.module.types.items()]
        return "\n".join([*types, image.DECLARATIONS, *self._extra, *self.out])

    def site(self, line: int, kind: str, text: str = "") -> int:
        self._image.sites.append(Site(self._first_line + line, kind, text))
        return len(self._image.sites) - 1

    def emit(self, text: str) -> str:
        self._count += 1
        self.out.append(f"%qd.{self._count} = {text}")
        return f"%qd.{self._count}"

    def _function(self, function: Function, head: str) -> None:
        names = [
            f"%qd.given.{at}" if each.value in function.by_value else each.value
            for at, each in enumerate(function.parameters)
        ]
        parameters = [f"{each.type} {name}" for each, name in zip(function.parameters, names, strict=True)]
        self.out.append(f"define {head}({', '.join(parameters + ['...'] * function.is_variadic)}) {{")
        site = self.site(function.line, "access")
        self._prologue = [f"%qd.frame = call i64 @qd.enter(i64 {site})"]
        for each, name in zip(function.parameters, names, strict=True):
            if kind := function.by_value.get(each.value):
                size, copy = self.module.layout.size(kind), f"%qd.copy.{name[1:]}"
                self._prologue.append(f"{copy} = call ptr @qd.alloca(i64 {size}, i64 {site})")
                self._prologue.append(f"call void @qd.copy(ptr {copy}, ptr {name}, i64 {size}, i64 {site})")
                self._copies[each.value] = copy
        start, seen = len(self.out) + 1, set[str]()
        for label, block in function.blocks.items():
            self.out.append(f"{label[1:]}:")
            seen.add(label)
            for each in block:
                if each.opcode != "phi" and not seen.isdisjoint(each.labels):
                    self.out.append(f"call void @qd.tick(i64 {self.site(each.line, 'loop')})")
                self._instruction(self._localised(each))
        self.out[start:start] = self._prologue
        self.out.append("}")
        self._copies.clear()

    def _localised(self, each: Instruction) -> Instruction:
        """With the sandbox's names for globals, and a value in place of `undef`."""
        operands = tuple(
            Operand(kind, self._undef(each, kind) if value in ("undef", "poison") else self._value(value))
            for kind, value in each.operands
        )
        return each._replace(operands=operands)

    def _value(self, value: str) -> str:
        return self._copies.get(value) or self._renamed(value)

    def _undef(self, each: Instruction, kind: str) -> str:
        if not self._strict or not 0 < bits(kind) <= 64 or library.HINT.fullmatch(each.callee):
            return "zeroinitializer"
        body, self.out = self.out, self._prologue  # a phi can have nothing before it
        junk = self.emit(f"call i64 @qd.poison(i1 true, i64 {self.site(each.line, 'undefined', UNDEF)})")
        value = self.from_word(junk, kind)
        self.out = body
        return value

    def from_word(self, word: str, kind: str) -> str:
        if kind == "ptr":
            return self.emit(f"inttoptr i64 {word} to ptr")
        value = self.convert(Operand("i64", word), f"i{bits(kind)}")
        return value if kind[0] == "i" else self.emit(f"bitcast i{bits(kind)} {value} to {kind}")

    def convert(self, given: Operand, kind: str) -> str:
        """Between integers, or between floats."""
        if given.type == kind:
            return given.value
        narrow, widen = ("trunc", "zext") if kind[0] == "i" else ("fptrunc", "fpext")
        return self.emit(f"{narrow if bits(kind) < bits(given.type) else widen} {given} to {kind}")

    def word(self, given: Operand) -> str:
        if given.type in syntax.FLOATS:
            return self.emit(f"bitcast double {self.convert(given, 'double')} to i64")
        return self.emit(f"ptrtoint {given} to i64") if given.type == "ptr" else self.convert(given, "i64")

    def _define(self, each: Instruction, text: str) -> None:
        self.out.append(f"{each.result} = {text}" if each.result else text)

    def _any(self, kind: str, holds: str) -> str:
        if count := lanes(kind)[0]:
            return self.emit(f"icmp ne i{count} {self.emit(f'bitcast <{count} x i1> {holds} to i{count}')}, 0")
        return holds

    def _instruction(self, each: Instruction) -> None:
        if each.opcode in syntax.BINARY or each.opcode in syntax.CASTS or each.opcode in ("icmp", "fcmp"):
            self._arithmetic(each)
        else:
            self._rewrites.get(each.opcode, self._unknown)(each)

    def _arithmetic(self, each: Instruction) -> None:
        for holds, deed in undefined.traps(each, self.emit):
            site = self.site(each.line, "undefined", deed)
            self.out.append(f"call void @qd.require(i1 {self._any(each.type, holds)}, i64 {site})")
        head = " ".join([each.opcode, *(flag for flag in each.flags if flag not in _PROMISES)])
        tail = f" to {each.type}" if each.opcode in syntax.CASTS else f", {each.operands[1].value}"
        text, kind = f"{head} {each.operands[0]}{tail}", "i1" if each.opcode == "icmp" else each.type
        if not self._strict or each.opcode not in undefined.POISONS:
            self._inexact(each, text, each.opcode in syntax.BINARY and not syntax.FAST_MATH.isdisjoint(each.flags))
            return
        start = len(self.out)
        result = value = self.emit(text)
        for holds, deed in undefined.POISONS[each.opcode](each, result, self.emit):
            site = self.site(each.line, "undefined", deed)
            junk = self.emit(f"call i64 @qd.poison(i1 {self._any(each.type, holds)}, i64 {site})")
            if each.type[0] == "i":
                value = self.emit(f"xor {kind} {value}, {self.from_word(junk, kind)}")
        if len(self.out) == start + 1:
            self.out.pop()
        self._define(each, text if value == result else f"bitcast {kind} {value} to {kind}")

    def _inexact(self, each: Instruction, text: str, is_open: bool) -> None:
        name = library.math_name(each.callee)
        is_computed = each.opcode in syntax.BINARY or (name and not name.startswith(library.BITWISE))
        if is_computed and each.type in syntax.FLOATS:  # the sign of a NaN would depend on who folds it
            value = Operand(each.type, self.emit(text))
            text = f"select i1 {self.emit(f'fcmp uno {value}, 0.0')}, {each.type} 0x7FF8000000000000, {value}"
        if self._strict and is_open and each.type in ("float", "double"):
            text = f"call {each.type} @qd.jitter.{each.type}({each.type} {self.emit(text)})"
        self._define(each, text)

    def _plain(self, each: Instruction) -> None:
        parts = [str(one).strip() for one in each.operands] + [f"label {label}" for label in each.labels]
        self._define(each, f"{each.opcode} {', '.join([each.type] * (each.opcode == 'getelementptr') + parts)}")

    def _phi(self, each: Instruction) -> None:
        pairs = [f"[ {one.value}, {label} ]" for one, label in zip(each.operands, each.labels, strict=True)]
        self._define(each, f"phi {each.type} {', '.join(pairs)}")

    def _switch(self, each: Instruction) -> None:
        cases = [f"{one}, label {label}" for one, label in zip(each.operands, each.labels, strict=True)]
        self.out.append(f"switch {cases[0]} [ {' '.join(cases[1:])} ]")

    def _return(self, each: Instruction) -> None:
        self.out += ["call void @qd.leave(i64 %qd.frame)", f"ret {each.operands[0] if each.operands else 'void'}"]

    def _stop(self, each: Instruction, kind: str, deed: str) -> None:
        self.out.append(f"call void @qd.require(i1 true, i64 {self.site(each.line, kind, deed)})")
        if each.result:
            self._define(each, f"freeze {each.type} zeroinitializer")

    def _unreachable(self, each: Instruction) -> None:
        self._stop(each, "undefined", "reaches `unreachable`{at}")
        self.out.append("unreachable")

    def _unknown(self, each: Instruction) -> None:
        if each.opcode != "landingpad":
            raise CannotRun(f"it does not execute `{each.opcode}`")
        self._stop(each, "unknown", "catches an exception{at}")

    def _alloca(self, each: Instruction) -> None:
        size = str(self.module.layout.size(each.type))
        size = self.emit(f"mul i64 {size}, {self.word(each.operands[0])}") if each.operands else size
        self._define(each, f"call ptr @qd.alloca(i64 {size}, i64 {self.site(each.line, 'access')})")

    def _checked(self, each: Instruction, verb: str, pointer: Operand, kind: str) -> str:
        size, site = self.module.layout.stored_size(kind), self.site(each.line, verb, kind)
        return self.emit(f"call ptr @qd.{verb}({pointer}, i64 {size}, i64 {site})")

    def _load(self, each: Instruction) -> None:
        self._define(each, f"load {each.type}, ptr {self._checked(each, 'read', each.operands[0], each.type)}, align 1")

    def _store(self, each: Instruction) -> None:
        value, pointer = each.operands
        self.out.append(f"store {value}, ptr {self._checked(each, 'write', pointer, value.type)}, align 1")

    def _atomic(self, each: Instruction) -> None:
        pointer, *values = each.operands
        self._checked(each, "read", pointer, values[0].type)
        real = self._checked(each, "write", pointer, values[0].type)
        head = " ".join([each.opcode, *(flag for flag in each.flags if flag != "weak")])
        orders = " monotonic" * len(values)
        self._define(each, f"{head} ptr {real}, {', '.join(map(str, values))}{orders}")

    def _call(self, each: Instruction) -> None:
        callee, declared = each.callee, self.module.functions.get(each.callee)
        arguments = ", ".join(map(str, each.operands))
        if declared and declared.is_kernel:
            self._stop(each, "unknown", f"calls the kernel `{callee}`{{at}} without `{LAUNCH}`")
        elif callee.startswith("%") or callee in self.module.defined or callee in self.module.aliases:
            self._define(each, f"call {each.type} {self._value(callee)}({arguments})")
        else:
            self._external(each, arguments)
        if each.labels:  # nothing that runs here throws, but the handler's phis need their edge
            self.out.append(f"br i1 true, label {each.labels[0]}, label {each.labels[1]}")

    def _external(self, each: Instruction, arguments: str) -> None:
        callee, operands = each.callee, each.operands
        if library.HINT.fullmatch(callee):
            self.out += [f"{each.result} = freeze {each.type} zeroinitializer"] if each.result else []
        elif callee == LAUNCH:
            self._launch(each)
        elif found := _REGISTER.fullmatch(callee):
            self._define(each, f"call i32 @qd.register(i64 {image.register(found[1], found[2])})")
        elif found := _SHUFFLE.fullmatch(callee):
            self._shuffle(each, found[1], gives_validity=bool(found[2]))
        elif callee == "@llvm.nvvm.read.ptx.sreg.laneid":
            self._define(each, f"trunc i64 {self.serve(each.line, 'lane')} to i32")
        elif callee == "@llvm.nvvm.read.ptx.sreg.warpsize":
            self._define(each, "freeze i32 32")
        elif library.COPY.fullmatch(callee) or library.FILL.fullmatch(callee):
            verb, site = "fill" if "memset" in callee else "copy", self.site(each.line, "access")
            source = f"i64 {self.word(operands[1])}" if verb == "fill" else operands[1]
            self.out.append(f"call void @qd.{verb}({operands[0]}, {source}, i64 {self.word(operands[2])}, i64 {site})")
            self.out += [f"{each.result} = freeze {operands[0]}"] if each.result else []
        elif callee in library.ALLOCATORS or callee == "@free":
            words = [f"i64 {self.word(one)}" for one in operands] + [f"i64 {self.site(each.line, 'access')}"]
            self._define(each, f"call {each.type} @qd.{callee[1:]}({', '.join(words)})")
        elif callee in _SERVED or _BARRIER.fullmatch(callee):
            answer = self.serve(each.line, callee[1:] if callee in _SERVED else "barrier", *operands)
            self.out += (
                [f"{each.result} = freeze {each.type} {self.from_word(answer, each.type)}"] if each.result else []
            )
        elif callee in _ABORTS:
            self._stop(each, "assertion", f"calls `{callee}`{{at}}")
        elif callee == "@llvm.assume":
            broken, site = (
                self.emit(f"xor {operands[0]}, true"),
                self.site(each.line, "undefined", "assumes what is false{at}"),
            )
            self.out.append(f"call void @qd.require(i1 {broken}, i64 {site})")
        elif callee.startswith("@llvm.threadlocal"):
            self._define(each, f"freeze {operands[0]}")
        elif callee in library.LIBDEVICE:
            self._extra[library.LIBDEVICE[callee]] = None
            self._inexact(each, f"call {each.type} {callee.replace('__nv_', 'qd.')}({arguments})", is_open=True)
        elif name := _native(each):
            self._extra[f"declare {each.type} {name}({', '.join(one.type for one in operands)})"] = None
            self._inexact(each, f"call {each.type} {name}({arguments})", library.math_name(callee) is not None)
        else:
            what = f"the external function `{callee}`" if callee else "inline assembly"
            self._stop(each, "unknown", f"calls {what}{{at}}, whose meaning is not known")

    def _shuffle(self, each: Instruction, kind: str, *, gives_validity: bool) -> None:
        _, value, *rest = each.operands
        posted = Operand("i32", self.emit(f"bitcast {value} to i32"))
        answer = self.serve(each.line, "shuffle", posted, *rest, text=kind)
        result = self.from_word(answer, value.type)
        if gives_validity:
            valid = self.emit(f"icmp ugt i64 {answer}, {(1 << 32) - 1}")
            pair = self.emit(f"insertvalue {each.type} zeroinitializer, {value.type} {result}, 0")
            result = self.emit(f"insertvalue {each.type} {pair}, i1 {valid}, 1")
        self._define(each, f"freeze {each.type} {result}")

    def serve(self, line: int, service: str, *operands: Operand, text: str = "") -> str:
        """Ask the sandbox's Python for something."""
        if len(operands) > image.MOST_ARGUMENTS or not all(0 < bits(one.type) <= 64 for one in operands):
            raise CannotRun(f"it cannot pass these arguments to `{service}`")
        for at, one in enumerate(operands):
            self.out.append(f"call void @qd.put(i64 {at}, i64 {self.word(one)})")
        return self.emit(f"call i64 @qd.serve(i64 {self.site(line, service, text)})")

    def _launch(self, each: Instruction) -> None:
        name, given = self.module.launched_by(each._replace(operands=self._as_written(each))), each.operands[3:]
        kernel = self.module.functions.get(name or "")
        fits = kernel and len(each.operands) == len(kernel.parameters) + 3 and all(map(_fits, given, kernel.parameters))
        if not kernel or not fits or any(one.type[0] != "i" for one in each.operands[1:3]):
            self._stop(each, "unknown", f"does not give `{LAUNCH}`{{at}} a kernel, a grid, a block and its arguments")
            return
        values = [
            Operand(to.type, self.convert(one, to.type)) for one, to in zip(given, kernel.parameters, strict=True)
        ]
        sizes = [Operand("i64", self.convert(one, "i64")) for one in each.operands[1:3]]
        pointers = [one if one.type == "ptr" else Operand("i64", "0") for one in values]
        count = Operand("i64", str(len(values)))
        self.serve(each.line, "launch", count, self.thread(kernel, values), *sizes, *pointers, text=kernel.name)

    def _as_written(self, each: Instruction) -> tuple[Operand, ...]:
        written = {self._own(name): name for name, function in self.module.functions.items() if function.is_kernel}
        return tuple(Operand(kind, written.get(value, value)) for kind, value in each.operands[:1])

    def thread(self, kernel: Function, values: list[Operand]) -> Operand:
        """Keep a launch's arguments, and give a function that calls the kernel with them."""
        self._count += 1
        name, loads = f"@qd.{self._side}.thread.{self._count}", list[str]()
        size = self.module.layout.size
        self._image.threads[name[1:]] = [
            Passed(f"{name[1:]}.{at}", size(kind), size(kernel.by_value[own]) if own in kernel.by_value else 0)
            for at, (kind, own) in enumerate(kernel.parameters)
        ]
        for at, value in enumerate(values):
            self._extra[f"{name}.{at} = global {value.type} zeroinitializer"] = None
            self.out.append(f"store {value}, ptr {name}.{at}")
            loads.append(f"%a{at} = load {value.type}, ptr {name}.{at}")
        call = self.call_of(kernel, [Operand(value.type, f"%a{at}") for at, value in enumerate(values)])
        self._extra["\n".join([f"define void {name}() {{", *loads, call, "ret void", "}"])] = None
        return Operand("ptr", name)

    def call_of(self, function: Function, values: list[Operand]) -> str:
        return f"call {function.result} {self._names[function.name]}({', '.join(map(str, values))})"


def _fits(given: Operand, parameter: Operand) -> bool:
    """C promotes the arguments of a variadic call, so any width will do."""
    kinds = {given.type, parameter.type}
    return len(kinds) == 1 or kinds <= syntax.FLOATS.keys() or all(kind[0] == "i" for kind in kinds)


def _native(call: Instruction) -> str | None:
    """The name under which the CPU has a function that touches no memory."""
    kinds = [call.type, *(one.type for one in call.operands)]
    if any("ptr" in kind or kind == "metadata" for kind in kinds) or _FOR_A_TARGET.match(call.callee):
        return None
    if call.callee.startswith("@llvm."):
        return call.callee.replace("llvm.fmuladd", "llvm.fma")
    if name := library.math_name(call.callee):
        return f"@{name}"
    return call.callee if call.callee in ("@rand", "@srand", "@abs", "@labs", "@ldexp", "@ldexpf") else None
