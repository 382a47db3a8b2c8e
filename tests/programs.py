"""Explore short Quadrants programs."""

import shutil
import textwrap
from unittest import mock

import pytest

import qdlab
from qdlab.checks import search
from qdlab.compilers.quadrants import releases


def program(body, init=""):
    """The body's first line is line 4."""
    return f"import numpy as np\nimport quadrants as qd\nqd.init(qd.cpu, {init})\n" + textwrap.dedent(body).lstrip("\n")


def explore(body, init="", **options):
    """Runs every step, however long the kernel."""
    with mock.patch.object(search, "CHEAP_LINES", 10**6):
        return qdlab.explore(program(body, init), **options)


def need_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


def need_release(version):
    try:
        releases.folder_for(version, lambda _: None)
    except qdlab.QdlabError as error:
        if "network" not in str(error):
            raise
        pytest.skip(f"Quadrants {version} cannot be fetched with no network")
    return version


def is_oddity(finding):
    """Kernels that try the edges of arithmetic get these."""
    return finding.message.startswith(("The kernel overflows", "The kernel makes a NaN", "The kernel widens"))


def assert_every_step_agrees(trace, kernels):
    """Every changed step of every kernel ran, and gave what the real run gave."""
    assert trace.failure is None, trace.failure
    assert {kernel.label: kernel.verdict for kernel in trace.kernels} == dict.fromkeys(kernels, "agrees"), trace.message
    for kernel in trace.kernels:
        assert "the real run give" in kernel.message, kernel.message
        assert not [each for each in kernel.findings if not is_oddity(each)]
        steps = [step for step in kernel.steps if step.language == "quadrants"][1:]
        first = next((step.number for step in steps if "auto_diff" in step.name), 0)
        assert {step.check for step in steps if step.number >= first} == {"same"}, kernel.label
