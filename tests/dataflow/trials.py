"""Lower a program and run both sides of it, without the steps in between, so that hundreds take seconds."""

import contextlib
import random
import time

import numpy as np

from qdlab.compilers.mlir.dataflow import reading
from qdlab.dataflow import lowering, scalars
from qdlab.dataflow.actors import Buffer
from qdlab.dataflow.model import Graph, Node, graph_of
from qdlab.dataflow.one_shot import Proof
from qdlab.dataflow.simulator import simulate
from qdlab.languages.mlir import steps
from qdlab.languages.mlir.runner import Runner
from qdlab.run.cpu.variation import Variation


def _runner(text, name):
    deadline = time.monotonic() + 300
    (step,) = steps.read("test.mlir", [("parse", text)], deadline)
    return contextlib.closing(Runner(step, text, name, "", deadline))


def _lowered(runner):
    function = reading.function_of(runner.process, runner.written, runner.function)
    for _ in lowering.lower(function):
        pass
    return graph_of(function)


def graph(text, name):
    with _runner(text, name) as runner:
        return _lowered(runner)


def copy_of(graph):
    *nodes, complete = (
        Node(node.kind, list(node.operands), node.results, node.line, node.attributes, row=row)
        for row, node in enumerate([*graph.nodes, graph.complete])
    )
    return Graph(graph.parameters, nodes, complete)


def inputs_for_nest(seed):
    """Four sets, with the two shared predicates in each combination, and a dynamic trip count from 0 to 3."""
    rng = np.random.default_rng(seed)
    for turn, count in enumerate(rng.permutation(4)):
        low, high = sorted(rng.choice(np.arange(-9, 10, dtype="i4"), 2, replace=False))
        a, b = (low, high) if turn & 1 else (high, low)
        arrays = [rng.integers(-50, 50, size, "i4") for size in (8, 32)]
        yield [*arrays, np.array(a), np.array(b), np.array(count, "i8"), np.array(turn > 1)]


def tokens_for_nest(inputs):
    buffers = [Buffer(each.shape, each.view("u4").tolist()) for each in inputs[:2]]
    return [*buffers, *(int(each) % (1 << 32) for each in inputs[2:])]


def disagreement(text, seed, turns=range(4)):
    """What, if anything, is wrong with a nest's graph. The source is run as compiled code, by other means."""
    with _runner(text, "nest") as runner:
        lowered = _lowered(runner)
        if rejections := Proof(lowered).rejections():
            return f"rejected: {rejections}"
        if any(node.kind.startswith("scf.") or node.regions for node in lowered.nodes):
            return "scf is left"
        runner.bind(runner.written)
        for turn, inputs in (each for each in enumerate(inputs_for_nest(seed)) if each[0] in turns):
            source, order = runner.run(runner.written, inputs, Variation()), turn if turn < 3 else seed + turn
            tokens = tokens_for_nest(inputs)
            outcome = simulate(lowered, tokens, order, 1_000_000)
            if source.trap or source.overlap or outcome.stop:
                return f"stopped: {source.trap or source.overlap or outcome.stop}"
            got = outcome.witnesses[0], tokens[0].elements, tokens[1].elements
            expected = [source.values[name].ravel().tolist() for name in ("result", "m", "own")]
            if [[scalars.signed(each, 32) for each in side] for side in got] != expected:
                return f"differs on {inputs}"
    return None


def trial_of_breakage(published, breakage, seed):
    """The witnesses seen to fire other than once, those rejected, and whether a run left tokens or lacked them."""
    broken = copy_of(published)
    if not breakage(broken, random.Random(seed)):
        return None
    outcomes = [simulate(broken, tokens_for_nest(inputs), seed, 5000) for inputs in inputs_for_nest(seed)]
    miscounted = {n for n in (1, 2) if any(each.miscounts(n) for each in outcomes)}
    return (
        miscounted,
        set(Proof(broken).rejections()),
        any(each.stop and each.stop.kind == "tokens" for each in outcomes),
    )
