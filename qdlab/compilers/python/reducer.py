"""The order in which a Python program is shrunk, and the lines that make the result show its fault."""

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from qdlab.compilers.python import edits
from qdlab.compilers.reproducer import Reproducer
from qdlab.compilers.shrinker import Shrinker
from qdlab.trace import Kernel, Trace


def _kernel(trace: Trace) -> Kernel:
    return trace.worst or trace.kernel()


def shrink(shrinker: Shrinker, essential: tuple[str, ...]) -> None:
    """Statements that begin with an `essential` text stay."""
    shrinker.keeps_result = _showing(shrinker, shrinker.reproducer) is not None
    name = _kernel(shrinker.trace).name

    def droppable(depth: int) -> list[int]:
        statements = edits.statements(ast.parse(shrinker.source), depth)
        return [statement.lineno for statement in statements if not _is_needed(statement, name, shrinker, essential)]

    def without(lines: Sequence[int]) -> bool:
        smaller = edits.without(shrinker.source, lines) if lines else None
        if smaller is None or edits.idle_loops(smaller) > edits.idle_loops(shrinker.source):
            return False
        tree = ast.parse(smaller)
        return bool(edits.launches(tree, name) or edits.launches(tree, name.partition(".")[0])) and shrinker.attempt(
            smaller
        )

    def tidy() -> None:
        smaller = shrinker.source
        while smaller and (lines := edits.unused(smaller)):
            smaller = edits.without(smaller, lines)
        if smaller != shrinker.source:
            shrinker.attempt(smaller)

    without(_beside_the_point(shrinker))
    before = None
    while before != shrinker.source:
        before, depth = shrinker.source, 0
        while tidy() or edits.statements(ast.parse(shrinker.source), depth):
            shrinker.drop(partial(droppable, depth), without)
            depth += 1
        shrinker.each(edits.fewer_parameters)
        shrinker.each(
            partial(edits.unwrapped, kernel=name) if shrinker.keeps_result else partial(edits.unwrapped, kernel="")
        )
        for edit in (edits.fewer_operands, edits.constant_values):
            shrinker.each(edit)
            tidy()
    shrinker.each(edits.smaller_sizes)


def _is_needed(statement: ast.stmt, kernel: str, shrinker: Shrinker, essential: tuple[str, ...]) -> bool:
    """What is not worth a try. If we cannot print the wrong result ourselves, the program's own prints must stay."""
    text = ast.unparse(statement)
    if isinstance(statement, ast.Expr) and text.startswith("print(") and not shrinker.keeps_result:
        return shrinker.result is not None
    is_the_kernel = isinstance(statement, ast.FunctionDef) and statement.name == kernel.partition(".")[0]
    return is_the_kernel or text.startswith(essential)


def _beside_the_point(shrinker: Shrinker) -> list[int]:
    """The kernel's statements that, by its IR, the wrong result does not depend on."""
    kernel = _kernel(shrinker.trace)
    first = next((step for step in kernel.steps if step.executed), None)
    if first is None:
        return []
    behind = {where.line for where in shrinker.lines_behind(kernel, first)}
    lines = {op.where.line for op in first.ops if op.where and op.where.file == shrinker.trace.main}
    simple = (
        node for node in ast.walk(ast.parse(shrinker.source)) if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)
    )
    # A constant's assignment leaves nothing in the IR, so names decide too.
    idle = [statement for statement in simple if statement.lineno in lines - behind]
    others = [
        node for node in ast.walk(ast.parse(shrinker.source)) if isinstance(node, ast.stmt) and node.lineno in behind
    ]
    needed = {name for statement in others for name in edits.used(statement)}
    while kept := [statement for statement in idle if needed & edits.bound(statement)]:
        idle = [statement for statement in idle if statement not in kept]
        needed |= {name for statement in kept for name in edits.used(statement)}
    return [statement.lineno for statement in idle]


def _printing(source: str, kernel: Kernel) -> Iterator[str]:
    """Ways in which the program might print the wrong element, with what it should be."""
    if (mismatch := kernel.mismatch) is None:
        return
    index = mismatch.subscript
    when = f" in launch {mismatch.launch}" if kernel.launch_count > 1 else ""

    def printed(value: str) -> ast.stmt:
        return ast.parse(
            f"print({mismatch.name + index + ':'!r}, {value}, {f'(should be {mismatch.expected}{when})'!r})"
        ).body[0]

    root, dot, rest = mismatch.name.partition(".")
    for reader in ("{0}{1}", "{0}.to_numpy(){1}", "{0}[None]", "{0}{1}.item()"):
        tree = ast.parse(source)
        function = next(
            (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name == kernel.name.partition(".")[0]),
            None,
        )
        parameters = [parameter.arg for parameter in function.args.args] if function else []
        launched = False
        for block in [
            node.body
            for node in ast.walk(tree)
            if isinstance(node, ast.Module | ast.FunctionDef | ast.For | ast.While | ast.If)
        ]:
            for at, statement in reversed(list(enumerate(block))):
                calls = edits.launches(statement, kernel.name) if isinstance(statement, ast.Expr | ast.Assign) else []
                if not calls:
                    continue
                launched, call = True, calls[-1]
                if mismatch.name == "return value":
                    block[at] = printed(reader.format(ast.unparse(call), index))
                    continue
                receiver = (
                    [call.func.value] if isinstance(call.func, ast.Attribute) and parameters[:1] == ["self"] else []
                )
                given = dict(zip(parameters, [*receiver, *call.args], strict=False)) | {
                    k.arg: k.value for k in call.keywords
                }
                holder, before = ast.unparse(given[root]) if root in given else root, list[ast.stmt]()
                if isinstance(given.get(root), ast.Call) and given[root] in call.args:  # an array made on the spot
                    before, holder = ast.parse(f"{root} = {holder}").body, root
                    call.args[call.args.index(given[root])] = ast.Name(root)
                block[at : at + 1] = [*before, statement, printed(reader.format(holder + dot + rest, index))]
        if not launched:
            tree.body.append(printed(reader.format(mismatch.name, index)))
        yield ast.unparse(tree) + "\n"


def _showing(shrinker: Shrinker, reproducer: Reproducer) -> str | None:
    """The program with a line that, by a real run, prints the wrong value."""
    trace = shrinker.trace if reproducer is shrinker.reproducer else shrinker.trial(reproducer)
    mismatch = trace and _kernel(trace).mismatch
    if not trace or not mismatch or not mismatch.name.replace(".", "").removeprefix("return ").isidentifier():
        return None
    for source in _printing(reproducer.source, _kernel(trace)):
        shown = shrinker.trial(reproducer.rewritten(source))
        said = (
            [line.partition(": ")[2].partition(" (should be ") for line in shown.stdout.splitlines()] if shown else []
        )
        if any(
            rest and _looks_like(value, mismatch.actual) and not _looks_like(value, mismatch.expected)
            for value, _, rest in said
        ):
            return source
    return None


def _looks_like(printed: str, value: str) -> bool:
    """Python prints an f32 with the digits of an f64."""
    try:
        return printed == value or (
            f"{float(printed):.7g}" == f"{float(value):.7g}" and not value.lstrip("-").isdecimal()
        )
    except ValueError:
        return False


def finished(shrinker: Shrinker, reproducer: Reproducer) -> Iterator[str]:
    trace = shrinker.trace
    culprit = f", by the pass {trace.guilty.name}" if trace.guilty else ""
    fault = trace.verdict.replace("backend", "miscompiled after the IR passes")
    heading = f"# {reproducer.compiler.name} {trace.version}: {_kernel(trace).name} is {fault}{culprit}.\n"
    if shrinker.keeps_result and (shown := _showing(shrinker, reproducer)):
        yield heading + shown
    elif not shrinker.keeps_result or reproducer is shrinker.history[0]:
        yield heading + reproducer.source
