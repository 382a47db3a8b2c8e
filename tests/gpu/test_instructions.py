"""Every form of PTX's arithmetic on edge values: a card against the virtual GPU.

`python tests/gpu/run.py --record` also keeps the card's answers, which the last test then holds the virtual GPU to on
any machine.
"""

import gzip
import json
import os
import time

import ptx_forms
import pytest
from gpu import recordings
from ptx_forms import FORMS, HEADER

from qdlab.run.cuda import device, runner

pytestmark = pytest.mark.gpu
ANSWERS = recordings.FOLDER / "instructions.json.gz"
PER_FORM = 256
SINCE_SM_89 = ("e4m3", "e5m2")


def key(form):
    return " ".join(map(str, (form.spelled, *form.sources)))


def differences(answers):
    pytest.importorskip("msgspec")
    return [
        f"{form.spelled} {', '.join(map(hex, row))}: {ours:#x}, and {theirs:#x} on the card"
        for form, rows, results in ptx_forms.emulated([form for form in FORMS if key(form) in answers], PER_FORM)
        for row, ours, theirs in zip(rows, results, answers[key(form)], strict=True)
        if not ptx_forms.are_same(form, row, ours, theirs)
    ]


def test_the_card_gives_what_the_virtual_gpu_does():
    if (gpu := device.here()) is None or gpu.sm < 86 or not runner.has_cupy():
        pytest.skip("needs CuPy, and an NVIDIA GPU of sm_86 or later")
    forms = [form for form in FORMS if gpu.sm >= 89 or not any(each in form.spelled for each in SINCE_SM_89)]
    text = HEADER.replace("sm_89", f"sm_{min(gpu.sm, 89)}") + "".join(map(ptx_forms.kernel, map(name, forms), forms))
    with runner.session(text, time.monotonic() + 500) as run:
        launches = (ptx_forms.launch(name(form), ptx_forms.operands(form, PER_FORM)) for form in forms)
        answers = {
            key(form): ptx_forms.results(run(each).buffers[0].data) for form, each in zip(forms, launches, strict=True)
        }
    if os.environ.get("QDLAB_RECORD"):
        ANSWERS.write_bytes(gzip.compress(json.dumps({"card": gpu.name, "answers": answers}).encode(), mtime=0))
    assert not (wrong := differences(answers)), "\n".join(wrong[:200])


def name(form):
    return f"k{FORMS.index(form)}"


def test_the_virtual_gpu_gives_what_a_card_did():
    if not ANSWERS.exists():
        pytest.skip("needs the answers of an NVIDIA GPU; run tests/gpu/run.py --record on one")
    assert not (wrong := differences(json.loads(gzip.decompress(ANSWERS.read_bytes()))["answers"])), "\n".join(
        wrong[:200]
    )
