"""Plant a fault in the recorded steps of a real kernel, and have it judged."""

import random

from msgspec.structs import replace
from programs import program

from qdlab.checks import verdict
from qdlab.compilers.adapter import Program
from qdlab.compilers.quadrants import capture
from qdlab.execute.protocol import Checks, Triaged
from qdlab.ir.model import Form, Listing
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Changes


def altered(step, identity, change):
    """`change` gives the operation's stand-in, or None to drop it."""
    parts = []
    for part in step.parts:
        pairs = [(change(op) if op.id == identity else op, name) for op, name in zip(part.ops, part.names, strict=True)]
        parts.append(Listing(*zip(*[pair for pair in pairs if pair[0]], strict=True)))
    return replace(step, parts=tuple(parts))


def drop(_):
    return None


def swap(op):
    return op._replace(operands=op.operands[::-1])


def become(kind):
    return lambda op: op._replace(form=Form(op.form.text.replace(op.form.kind, kind), kind, op.form.role))


def judge_planted(source, choose, change, *, lasting=True, seed=0, init="", real=None):
    """Plant in a random step. If `lasting`, it stays as long as the operation does, and the pipeline ends there.

    It then has no real run, unless `real` is given to make one from the true run's results.
    """
    planted = []

    def validate(kernel, executor):
        info, steps = executor.info, kernel.steps
        start = random.Random(seed).choice([n for n in info.steps[1:-15] if choose(steps[n])])
        identity = choose(steps[start]).id
        for number in info.steps[info.steps.index(start) :]:
            if identity not in {op.id for op in steps[number].ops} or (number > start and not lasting):
                break
            steps[number] = altered(steps[number], identity, change)
            last = number
        steps[start].changes = Changes(replaced=1)
        if lasting:
            info.steps, info.has_real_run = [n for n in info.steps if n <= last], real is not None
            true_run = executor.real
            executor.real = lambda launch: real(true_run(launch))
        else:
            steps[number].changes = Changes(replaced=1)
        planted.append(start)
        verdict.judge_kernel(kernel, executor)

    trace = capture.explore(
        Program("<source>", source=program(source, init)),
        Options(),
        Observer(),
        Checks(validate, lambda *_: Triaged(is_suspect=True)),
    )
    return trace.kernel(), planted[0]


def last_of(kind, line=None):
    def choose(step):
        return next(
            (op for op in reversed(step.ops) if op.form.kind == kind and line in (None, op.where and op.where.line)),
            None,
        )

    return choose
