import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from qdlab.languages.mlir import process

STAND_IN = """
import os, re, sys, time

flags = " ".join(sys.argv[1:])
if "--version" in flags:
    sys.exit(print("LLVM version 0.0.1"))
text = sys.stdin.read()
if "--dump-pass-pipeline" in flags:
    sys.exit()
for name, action in PASSES.items():
    if re.search(rf"[(,]{name}[,)]", flags):
        if isinstance(action, str):
            exec(action)
        else:
            assert action[0] in text
            text = text.replace(*action)
print(text)
"""


@pytest.fixture(autouse=True)
def _needs_mlir():
    if not process.is_installed():
        pytest.skip(process.MISSING)


@pytest.fixture
def programs():
    return Path(__file__).with_name("programs")


@pytest.fixture
def mlir_opt_22():
    return shutil.which("mlir-opt-22") or pytest.skip("needs mlir-opt-22, from Debian's mlir-22-tools")


@pytest.fixture
def own_opt(tmp_path):
    """Makes an `mlir-opt` whose passes are replacements of text, or Python statements. Others change nothing."""

    def make(**passes):
        program = tmp_path / "own opt"
        script = tmp_path / "passes.py"
        script.write_text(f"PASSES = {passes!r}\n{textwrap.dedent(STAND_IN)}")
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -I "{script}" "$@"\n')
        program.chmod(0o755)
        return program

    return make
