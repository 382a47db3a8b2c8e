"""Traces for the views to draw. The steps are the real compiler's; the verdicts are set here."""

import tempfile
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
from msgspec.structs import replace
from programs import program

import qdlab
from qdlab import tracefile
from qdlab.ir import diff
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Listing, Location, Op, Role
from qdlab.trace import (
    Array,
    Changes,
    Divergence,
    Finding,
    Held,
    Kernel,
    Launch,
    Mismatch,
    Parting,
    Snapshot,
    Step,
    Trace,
    Turn,
    Value,
)

PROGRAM = """\
import numpy as np
import quadrants as qd

qd.init(qd.cpu)

@qd.kernel(graph=True)
def drain(level: qd.types.ndarray(qd.i32, 1), size: qd.types.ndarray(qd.i32, 0), go: qd.types.ndarray(qd.i32, 0)):
    while qd.graph.do_while(go):
        for i in range(size[()]):
            if level[i] > 0:
                level[i] = level[i] - size[()] * size[()]
        for _ in range(1):
            qd.atomic_sub(go[()], 1)

@qd.kernel
def double(x: qd.types.ndarray(qd.f32, 1)):
    for i in x:
        x[i] = x[i] + x[i]

level, size, go = qd.ndarray(qd.i32, 3), qd.ndarray(qd.i32, ()), qd.ndarray(qd.i32, ())
level.fill(20)
size.fill(3)
go.fill(2)
double(np.ones(4, np.float32))
drain(level, size, go)
print(level.to_numpy())
"""
ABSORB = program("""
    @qd.kernel
    def absorb(a: qd.types.ndarray(qd.f32, 1)):
        for i in a:
            a[i] = (a[i] + 1e8) - 1e8
    @qd.kernel
    def clear(a: qd.types.ndarray(qd.f32, 1)):
        a[0] = 0
    for value in (0, 3, 0):
        absorb(a := np.float32([0, value]))
    clear(a)
    print("<b>")
""")
OPEN = "%load_ext qdlab\nimport qdlab\ntrace = qdlab.load('blamed.qdtrace')\n"
"""A cell's first lines, on the server of the browser tests."""
MARKUP = "</script></text></pre><img src=x onerror=window.ran=1><b>&amp;\"'"


@cache
def _captured():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "drain.py")
        path.write_text(PROGRAM)
        return tracefile.dumps(qdlab.explore(path, no_check=True))


def unchecked():
    return tracefile.loads(_captured())


def removed_load(kernel):
    """The first step that replaces one load of memory by another, and the load that it removes."""
    for step in kernel.steps[3:]:
        changes = diff.changes(kernel.steps[step.parent].parts, step.parts)
        for _, was, _ in changes:
            if was and was.form.role & Role.READS and "global" in was.form.text and was.id in diff.successors(changes):
                return step, was
    raise AssertionError("the compiler no longer merges the sample's loads")


def blamed(side=32):
    """The second kernel is `miscompiled`, with a mismatch in a square array of that side."""
    trace = unchecked()
    innocent, kernel = trace.kernels
    innocent.verdict, innocent.message = "agrees", "Every step agrees."
    guilty, load = removed_load(kernel)
    for step in kernel.steps:
        step.check = "same" if step.number < guilty.number else "differs"
    expected = np.random.default_rng(0).random((side, side), np.float32)
    actual = expected.copy()
    actual[2:6, 3] += 1
    kernel.guilty, kernel.evidence, kernel.locations = guilty.number, (load.id,), (load.where,)
    kernel.mismatch = Mismatch(1, "heat", (2, 3), "0.25", "1.25", 4, Array.of(expected), Array.of(actual))
    kernel.workaround = "advanced_optimization=False"
    kernel.findings = [Finding("A later pass reads `size` again.", guilty.number + 1)]
    wave = np.sin(np.linspace(0, 6, side * side))
    values = [
        Value("heat", Array.of(expected), Array.of(actual)),
        Value("wave", Array.of(wave), Array.of(wave * wave)),
        Value("count", Array.of(np.array(2**62 + 1)), None),
        Value("cube", Array.of(np.arange(240, dtype=np.int16).reshape(8, 10, 3)), None),
    ]
    kernel.launches = [Launch(1, 0.0125, values)]
    trace.verdict = kernel.verdict = "miscompiled"
    trace.message = kernel.message = f"`{guilty.name}` removes a load of `size`."
    return trace


def trace_of(listings):
    steps = [
        Step(at, "simplify", "made up", f"pass{at}", "llvm", (listing,), at - 1 if at else None, Changes(replaced=1))
        for at, listing in enumerate(listings)
    ]
    return Trace("none", "0", "none", {}, [Kernel("k", "k", steps, {})], "cpu")


def token_graph():
    """The loop of `notebooks/dataflow.ipynb`, lowered."""
    cells = nbformat.read(Path(__file__).parents[2] / "notebooks" / "dataflow.ipynb", 4).cells
    source = next(cell.source for cell in cells if cell.source.startswith("%%qdmlir --target dataflow"))
    return qdlab.explore(source.partition("\n")[2], target="dataflow", no_check=True)


@cache
def compared():
    """`fast_math` changes the results of the second launch alone."""
    return qdlab.compare(ABSORB, init=("fast_math=False", None))


def long_diffs():
    """Three steps of 600 lines, `%7 = work7`. Each of the last two rewrites every 50th, and the last drops 30 too."""

    def listing(numbers, rewritten):
        kinds = ["rest" if at % 50 in rewritten else "work" for at in numbers]
        ops = [
            Op(at, Form(f"%{DEF} = {kind}{at}", kind), (), NOWHERE, 0, None)
            for at, kind in zip(numbers, kinds, strict=True)
        ]
        return Listing(ops, [str(at) for at in numbers])

    return trace_of([listing(range(600), ()), listing(range(600), (25,)), listing(range(30, 600), (25, 40))])


def _op(identity, text, *operands, role=0, line=1, parent=NOWHERE):
    form = Form(text.replace("%d", f"%{DEF}").replace("%u", f"%{USE}"), text, role)
    return Op(identity, form, operands, parent, 0, Location("k.py", line))


def diverged(side=16):
    """Made-up IR and values. Step 1 puts a constant in place of a load; step 2 changes nothing, and step 3 does."""

    def listing(bound):
        ops = [
            bound,
            _op(2, "for %u", bound.id, role=Role.LOOP, line=2),
            _op(3, "%d = pair", line=3),
            _op(4, "%d = tile", line=3),
            _op(5, "%d = ramp", line=3),
            _op(6, "store %u", 4, role=Role.WRITES, line=3),
            _op(7, "%d = lost", line=4),
            _op(8, "%d = never", line=5),
        ]
        return Listing(ops, [str(each.id) for each in ops])

    def snapshot(step, bound, count, stored):
        tile = np.zeros((side, side), np.float32)
        tile[3, 5] = stored
        pair, ramp = np.float32([np.nan, 0.5]), np.arange(side, dtype=np.int64)
        held = [Held(bound, (Array.of(np.array(count, np.int32)),)), Held(2, takes=(Array.of(np.array(count)),))]
        held += [Held(identity, (Array.of(each),)) for identity, each in ((3, pair), (4, tile), (5, ramp))]
        held.append(Held(6, takes=(Array.of(np.array(stored, np.float32)),)))
        if not step:
            held.append(Held(7, (Array.of(np.array(True)),)))
        return Snapshot(step, 1, [Turn(2, "loop", 1, (1,), count)], held, idle=(7, 8) if step else (8,))

    folded = listing(_op(9, "%d = const 2"))
    trace = trace_of([listing(_op(1, "%d = load")), folded, folded, listing(_op(10, "%d = const 1 + 1"))])
    trace.main, trace.sources = "k.py", {"k.py": "n = size[0]\nfor i in range(n):\n    y[i] = f(i)\n    g()\n    h()\n"}
    kernel = trace.kernel()
    effect = Parting(
        (1,), Location("k.py", 3), (6, 6), "1.5", "inf", [snapshot(0, 1, 3, 1.5), snapshot(1, 9, 2, np.inf)]
    )
    kernel.divergence = Divergence("store", 1, 1, effect, Parting((), Location("k.py", 1), (1, 9), "3", "2"), "y[1]")
    kernel.guilty, kernel.launch_count = 1, 1
    trace.verdict = kernel.verdict = "miscompiled"
    return trace


def fused(turn):
    """A store goes from the second loop, at that turn, to the first, at turn 1. It stores 7, then 8."""
    first, second = (_op(identity, f"for {identity}", role=Role.LOOP, line=identity) for identity in (1, 2))
    stores = [_op(3, "store", role=Role.WRITES, parent=loop) for loop in (2, 1)]
    trace = trace_of([Listing([first, second, stores[0]], ["", "", ""]), Listing([first, stores[1]], ["", ""])])
    turns = [Turn(1, "loop", 1, (1,), 5), Turn(2, "loop", turn, (turn,), 5)]
    taken = [(7, turn), (8,)]
    held = [Held(3, takes=tuple(Array.of(np.array(each)) for each in numbers)) for numbers in taken]
    snapshots = [Snapshot(0, 1, turns, held[:1]), Snapshot(1, 1, turns[:1], held[1:])]
    trace.kernel().divergence = Divergence("store", 1, 1, Parting((1,), None, (3, 3), "7", "8", snapshots))
    return trace


def gridded():
    """A launch that turns noise from 0 to 1 into 16 lines of 100 each way, in 512 x 512."""
    trace = unchecked()
    grid = np.zeros((512, 512), np.float32)
    grid[17::32] = grid[:, 17::32] = 100
    noise = np.random.default_rng(0).random(grid.shape, np.float32).round(1)
    trace.kernels[0].launches = [Launch(1, 0.1, [Value("grid", Array.of(noise), Array.of(grid))])]
    return trace


def marked_up():
    """A blamed trace with markup in every text that a view shows."""
    trace = blamed()
    main = MARKUP + ".py"
    forms, listings = {}, {}

    def marked(op):
        old = op.form
        form = forms.setdefault(old, Form(f"{old.text} {MARKUP}", old.kind, old.role, old.memory, old.level))
        return op._replace(form=form, where=op.where and Location(main, op.where.line))

    for kernel in trace.kernels:
        for step in kernel.steps:
            for part in set(step.parts) - listings.keys():
                listings[part] = Listing([marked(op) for op in part.ops], part.names)
            step.parts = tuple(listings[part] for part in step.parts)
            step.name = step.phase = step.command = MARKUP
        kernel.label += MARKUP
        kernel.message = kernel.workaround = MARKUP
        kernel.options = {MARKUP: MARKUP}
        kernel.aliases = dict.fromkeys(kernel.aliases, MARKUP)
        kernel.loops = [replace(loop, condition=MARKUP) for loop in kernel.loops]
        kernel.findings = [Finding(f"`{MARKUP}`")]
        for value in (value for launch in kernel.launches for value in launch.values):
            value.name = MARKUP
    trace.worst.mismatch.name = trace.worst.mismatch.actual = MARKUP
    trace.sources = {main: f"{MARKUP}\n" * 30}
    trace.main, trace.notes = main, [MARKUP]
    trace.message = trace.stdout = trace.stderr = trace.ran_on = trace.version = MARKUP + "\x1b[2J"
    return trace
