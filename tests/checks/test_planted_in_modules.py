"""A fault planted among legal changes of a random module is blamed on its step, and nothing else ever is."""

import random

import numpy as np
import pytest
import random_modules

import qdlab
from qdlab.checks.verdict import judge_texts
from qdlab.options import Options


def drawn(seed):
    draw = random.Random(seed)
    data = [draw.getrandbits(32) for _ in range(random_modules.LENGTH)]
    return draw, data, [np.zeros(len(data), np.int32), np.array(data, np.uint32).view(np.int32)]


@pytest.mark.parametrize("language", ["mlir", "llvm"])
@pytest.mark.parametrize("seed", range(20))
def test_the_planted_step_is_blamed_if_it_matters(seed, language):
    draw, data, arguments = drawn(seed)
    loops, planted = [random_modules.loop(draw)], draw.randrange(1, 6)
    for number in range(1, 6):
        change = random_modules.planted_change if number == planted else random_modules.legal_change
        loops.append(change(loops[-1], draw))
    texts = [(f"pass{number}", getattr(loop, language)()) for number, loop in enumerate(loops)]
    kernel = judge_texts(language, texts, Options(args=arguments))
    if loops[0].results(data) == loops[-1].results(data):
        assert (kernel.verdict, kernel.guilty) == ("agrees", None), kernel.message
    else:
        assert (kernel.verdict, kernel.guilty) == ("miscompiled", planted), kernel.message
        assert kernel.steps[planted].check == ("differs" if loops[planted].results(data) else "undefined")


@pytest.mark.parametrize("language", ["mlir", "llvm"])
@pytest.mark.parametrize("seed", range(100, 104))
def test_the_real_pipeline_agrees_and_gives_what_python_does(seed, language):
    draw, data, arguments = drawn(seed)
    loop = random_modules.loop(draw)
    trace = qdlab.explore(getattr(loop, language)(), args=arguments)
    assert trace.verdict == "agrees", trace.message
    carried, out = loop.results(data)
    assert qdlab.results(trace)["result"].view(np.uint32) == carried
    assert arguments[0].view(np.uint32).tolist() == out
