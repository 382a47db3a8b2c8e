"""An executor for steps that are given as texts, from any source."""

import time
from collections.abc import Sequence

from qdlab.errors import QdlabError
from qdlab.execute.module import ModuleExecutor
from qdlab.languages.llvm import harness, syntax
from qdlab.languages.llvm import process as llvm_process
from qdlab.languages.llvm import runner as llvm_runner
from qdlab.languages.llvm import source as llvm_source
from qdlab.languages.llvm import steps as llvm_steps
from qdlab.languages.mlir import entry as mlir_entry
from qdlab.languages.mlir import runner as mlir_runner
from qdlab.languages.mlir import steps as mlir_steps
from qdlab.languages.mlir.messages import Refused
from qdlab.languages.runner import Runner
from qdlab.options import Options
from qdlab.trace import Step

Texts = Sequence[tuple[str, str]]
"""The name of each step's pass, and its text."""


def runner_of(first: Step, written: str, function: str, file: str, deadline: float, options: Options) -> Runner:
    """`written` is the text that the first step was made of."""
    if first.language == mlir_steps.LANGUAGE:
        return mlir_runner.Runner(first, written, function, file, deadline)
    entry = next(name for name in llvm_source.pieces(first.text) if syntax.bare(name) == function)
    return llvm_runner.Runner(first, entry, file, deadline, options.launch)


def executor_of(language: str, texts: Texts, options: Options, file: str = "<source>") -> ModuleExecutor:
    """It is ready to run, on `options.args` or on made-up arguments, until it is closed."""
    deadline, written = time.monotonic() + options.timeout, texts[0][1]
    try:
        if language == mlir_steps.LANGUAGE:
            steps = mlir_steps.read(file, texts, deadline)
            if (function := mlir_entry.choose(steps[0], written, options.entry)) is None:
                raise QdlabError(f"Nothing can be run: {mlir_entry.why_none(steps[0])}.")
        else:
            steps = llvm_steps.read(file, texts, deadline)
            entries = harness.entries(llvm_steps.modules_of(steps[0])[0], options.entry)
            if len(entries) != 1:
                raise QdlabError("Nothing can be run: choose the function to run with --entry.")
            function = syntax.bare(entries[0])
    except Refused as refusal:
        raise QdlabError(f"A step cannot be read: {refusal.diagnostics[0].message}.") from None
    except llvm_process.Refused as refusal:
        raise QdlabError(f"A step cannot be read: {llvm_process.reason(refusal)}.") from None
    executor = ModuleExecutor(steps, runner_of(steps[0], written, function, file, deadline, options))
    try:
        executor.prepare(options.args)
    except BaseException:
        executor.close()
        raise
    return executor
