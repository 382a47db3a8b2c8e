"""Compile a program to one module, in which globals start as zero and `main` gives them their values."""

import ast
import math
from typing import Final

from qdlab.compilers.gpu_kernel import numbers
from qdlab.compilers.gpu_kernel.code import FLOAT, NONE, Outside, Value, ir_type
from qdlab.compilers.gpu_kernel.statements import Body

NAME = "gpu-kernel"
NOTE = "This program was compiled by qdlab's own small front end, not by Codon."

_DECLARATIONS: Final = (
    "declare void @qdlab_launch(ptr, i64, i64, ...)",
    "declare i32 @printf(ptr, ...)",
    "declare i32 @vprintf(ptr, ptr)",
    "declare ptr @malloc(i64)",
    "declare ptr @realloc(ptr, i64)",
)
_LITERALS: Final = {"e": math.e, "pi": math.pi, "tau": math.tau}
_CALLED: Final = {"inf": math.inf, "nan": math.nan}
_DEEPEST: Final = 40


class Unit:
    """The module that is being written."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, int]] = [(text, 0) for text in _DECLARATIONS]
        self.globals: dict[str, Value] = {}
        self.definitions: dict[str, tuple[ast.FunctionDef, bool]] = {}
        """Each function, and whether it is a kernel."""
        self.imports: dict[str, str] = {}
        self.math: dict[str, Value] = {}
        self._instances: dict[tuple[str, tuple[str, ...], bool], Body] = {}
        self._symbols = {"@main", "@printf", "@vprintf", "@malloc", "@realloc", "@qdlab_launch"}
        self._depth = 0

    def symbol(self, stem: str) -> str:
        stem = stem.encode("ascii", "replace").decode().replace("?", "_")
        names = (
            f"@{stem}.{count}" if count or stem[0] == "." else f"@{stem}" for count in range(len(self._symbols) + 1)
        )
        self._symbols.add(name := next(name for name in names if name not in self._symbols))
        return name

    def variable(self, name: str, kind: str, line: int) -> Value:
        made = Value(kind, self.symbol(f".{name}"))
        self.lines.append((f"{made.text} = private unnamed_addr global {ir_type(kind)} zeroinitializer", line))
        return made

    def string(self, text: str) -> str:
        data, name = text.encode(errors="replace") + b"\0", self.symbol(".str")
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        self.lines.append((f'{name} = private unnamed_addr constant [{len(data)} x i8] c"{escaped}"', 0))
        return name

    def import_math(self, line: int) -> str:
        """As in Codon's library: `pi` is a literal, `pi32` a cast of it, and `inf` what a function returns."""
        body = Body(self, self.symbol("import_math"), NONE)
        code = body.code
        code.line = line
        for name, number in (_LITERALS | _CALLED).items():
            value = numbers.real(number)
            if name in _CALLED:
                function = self.symbol(f"math_{name}")
                self.lines += [(text, line) for text in (f"define double {function}() {{", f"  ret {value}", "}")]
                value = code.get(FLOAT, f"call double {function}()")
            wide, narrow = self.variable(name, FLOAT, line), self.variable(f"{name}32", "float32", line)
            code.do(f"store {value}, ptr {wide.text}")
            body.store(narrow, numbers.cast(code, body.load(wide), "float32"))
            self.math |= {name: wide, f"{name}32": narrow}
        body.finish([], line)
        return body.symbol

    def instance(self, name: str, kinds: tuple[str, ...], *, on_device: bool) -> Body:
        """A function is compiled anew for each side and each set of argument types."""
        node, is_kernel = self.definitions[name]
        if (key := (name, kinds, on_device)) not in self._instances:
            if self._depth > _DEEPEST:
                raise Outside(node, f"Calls are nested more than {_DEEPEST} deep")
            self._instances[key] = body = Body(self, self.symbol(name), NONE if is_kernel else None)
            body.on_device, self._depth = on_device, self._depth + 1
            body.function(node, kinds, is_kernel=is_kernel)
            self._depth -= 1
        return self._instances[key]


def compile_source(source: str) -> tuple[str, list[int]]:
    """The IR, and for each of its lines the line of the source, or 0."""
    unit = Unit()
    main = Body(unit, "@main", NONE)
    try:
        main.block(ast.parse(source).body)
    except SyntaxError as error:
        raise Outside(error.lineno or 1, error.msg) from None
    except (RecursionError, MemoryError):
        raise Outside(main.code.line or 1, "The program is nested too deeply") from None
    main.finish([], 0)
    return "".join(f"{text}\n" for text, _ in unit.lines), [line for _, line in unit.lines]
