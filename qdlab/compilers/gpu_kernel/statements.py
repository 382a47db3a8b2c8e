"""The statements of one function, or of the program's top level."""

import ast
from collections.abc import Sequence

from qdlab.compilers.gpu_kernel import numbers
from qdlab.compilers.gpu_kernel.code import NONE, Outside, Value, ir_type, unsupported
from qdlab.compilers.gpu_kernel.expressions import Expressions


class Body(Expressions):
    def function(self, node: ast.FunctionDef, kinds: Sequence[str], *, is_kernel: bool) -> None:
        self.code.line, self.is_top_level = node.lineno, False
        self.result = self.annotation(node.returns) if node.returns and not is_kernel else self.result
        names = [each.arg if each.arg.isascii() else f"arg{at}" for at, each in enumerate(node.args.args)]
        parameters = [Value(kind, f"%{name}") for kind, name in zip(kinds, names, strict=True)]
        for each, value in zip(node.args.args, parameters, strict=True):
            self.bind(each.arg, value)
        self.block(node.body)
        self.finish(parameters, node.lineno, "ptx_kernel " if is_kernel else "")

    def finish(self, parameters: Sequence[Value], line: int, convention: str = "") -> None:
        code, self.result = self.code, self.result or NONE
        if code.is_open:
            code.do("ret void" if self.result == NONE else "unreachable")
        head = f"define {convention}{ir_type(self.result)} {self.symbol}({', '.join(map(str, parameters))}) {{"
        self.unit.lines += [(head, line), ("entry.0:", line), *code.slots, *code.body, ("}", line)]

    def block(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            self.code.line = node.lineno
            if (compile_it := getattr(self, f"_on_{type(node).__name__.lower()}", None)) is None:
                raise unsupported(node)
            compile_it(node)

    def _on_pass(self, _: ast.Pass) -> None:
        pass

    def _on_expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.value(node.value)

    def _import(self, node: ast.stmt, module: str | None) -> None:
        if module not in ("gpu", "math") or not self.is_top_level:
            raise unsupported(node)
        if module == "math" and not self.unit.math:
            self.code.do(f"call void {self.unit.import_math(node.lineno)}()")

    def _on_import(self, node: ast.Import) -> None:
        for each in node.names:
            self._import(node, each.name)
            self.unit.imports[each.asname or each.name] = each.name

    def _on_importfrom(self, node: ast.ImportFrom) -> None:
        self._import(node, None if node.names[0].name == "*" else node.module)
        self.unit.imports |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}

    def _on_functiondef(self, node: ast.FunctionDef) -> None:
        given = node.args
        is_plain = not (given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs or given.defaults)
        if others := [each for each in node.decorator_list if self.dotted(each) != "gpu.kernel"]:
            raise unsupported(others[0])
        if not is_plain or not self.is_top_level or node.name in self.unit.definitions:
            raise Outside(node, "A function must be defined once, at the top level, with plain parameters")
        self.unit.definitions[node.name] = node, bool(node.decorator_list)

    def _on_global(self, node: ast.Global) -> None:
        self.declared_global.update(node.names)

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        else:
            self.store(self.place(target), value)

    def _on_assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        if (
            isinstance(first, ast.Tuple)
            and isinstance(node.value, ast.Tuple)
            and len(first.elts) == len(node.value.elts)
        ):
            pairs = list(zip(first.elts, [self.value(each) for each in node.value.elts], strict=True))
            if len(node.targets) > 1:
                raise unsupported(node)
        else:
            value = self.value(node.value)
            pairs = [(target, value) for target in node.targets]
        for target, value in pairs:
            self._assign(target, value)

    def _on_annassign(self, node: ast.AnnAssign) -> None:
        if node.value is None:
            raise unsupported(node)
        self._assign(node.target, self.value_as(node.value, self.annotation(node.annotation)))

    def _on_augassign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name) and self.assignable(node.target.id) is None:
            raise Outside(node, f"`{node.target.id}` is not a variable of this function; declare it `global`")
        place = self.place(node.target)
        self.store(place, numbers.binary(self.code, type(node.op), self.load(place), self.value(node.value)))

    def _on_return(self, node: ast.Return) -> None:
        if self.is_top_level:
            raise unsupported(node)
        value = self.value(node.value) if node.value else Value(NONE, "%")
        self.result = self.result or value.type
        value = numbers.fit(self.code, value, self.result)
        self.code.do("ret void" if self.result == NONE else f"ret {value}")

    def _on_if(self, node: ast.If) -> None:
        if self.is_top_level and ast.unparse(node.test) == "__name__ == '__main__'":
            return self.block(node.body)
        code = self.code
        then, otherwise, end = map(code.name, ("then", "else", "end"))
        code.do(f"br {self.truth(node.test)}, label %{then}, label %{otherwise}")
        for label, body in ((then, node.body), (otherwise, node.orelse)):
            code.start(label)
            self.block(body)
            code.jump(end)
        return code.start(end)

    def _loop_body(self, node: ast.For | ast.While, again: str, end: str) -> None:
        if node.orelse:
            raise Outside(node, "A loop with `else` is outside the subset")
        self.loops.append((again, end))
        self.block(node.body)
        self.loops.pop()

    def _on_while(self, node: ast.While) -> None:
        code = self.code
        test, body, end = map(code.name, ("while", "body", "done"))
        code.start(test)
        code.do(f"br {self.truth(node.test)}, label %{body}, label %{end}")
        code.start(body)
        self._loop_body(node, test, end)
        code.line = node.lineno
        code.jump(test)
        code.start(end)

    def _on_for(self, node: ast.For) -> None:
        count, item = self.sequence(node.iter)
        with self.code.counting(count) as (index, again, end):
            self._assign(node.target, item(index))
            self._loop_body(node, again, end)

    def _leave(self, node: ast.Break | ast.Continue) -> None:
        if not self.loops:
            raise Outside(node, f"`{ast.unparse(node)}` is outside a loop")
        self.code.jump(self.loops[-1][isinstance(node, ast.Break)])

    _on_break = _on_continue = _leave
