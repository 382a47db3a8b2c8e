"""An executor for steps that are given as texts, from any source."""

import time
from collections.abc import Sequence

from qdlab.errors import QdlabError
from qdlab.execute.module import ModuleExecutor
from qdlab.languages.llvm import harness
from qdlab.languages.llvm import process as llvm_process
from qdlab.languages.llvm import runner as llvm_runner
from qdlab.languages.llvm import steps as llvm_steps
from qdlab.languages.mlir import entry as mlir_entry
from qdlab.languages.mlir import runner as mlir_runner
from qdlab.languages.mlir import steps as mlir_steps
from qdlab.languages.mlir.messages import Refused
from qdlab.options import Options

Texts = Sequence[tuple[str, str]]
"""The name of each step's pass, and its text."""


def executor_of(language: str, texts: Texts, options: Options, file: str = "<source>") -> ModuleExecutor:
    """It is ready to run, on `options.args` or on made-up arguments, until it is closed."""
    deadline, written = time.monotonic() + options.timeout, texts[0][1]
    try:
        if language == mlir_steps.LANGUAGE:
            steps = mlir_steps.read(file, texts, deadline)
            if (function := mlir_entry.choose(steps[0], written, options.entry)) is None:
                raise QdlabError(f"Nothing can be run: {mlir_entry.why_none(steps[0])}.")
            runner = mlir_runner.Runner(steps[0], written, function, file, deadline)
        else:
            steps = llvm_steps.read(file, texts, deadline)
            entries = harness.entries(llvm_steps.modules_of(steps[0])[0], options.entry)
            if len(entries) != 1:
                raise QdlabError("Nothing can be run: choose the function to run with --entry.")
            runner = llvm_runner.Runner(steps[0], entries[0], file, deadline, options.launch)
    except Refused as refusal:
        raise QdlabError(f"A step cannot be read: {refusal.diagnostics[0].message}.") from None
    except llvm_process.Refused as refusal:
        raise QdlabError(f"A step cannot be read: {llvm_process.reason(refusal)}.") from None
    executor = ModuleExecutor(steps, runner)
    try:
        executor.prepare(options.args)
    except BaseException:
        executor.close()
        raise
    return executor
