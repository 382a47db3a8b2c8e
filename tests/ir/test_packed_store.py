"""Large kernels stay packed until they are looked at."""

import pytest
from programs import explore

import qdlab
from qdlab import tracefile
from qdlab.ir import packed_store

KERNELS = """
    x = qd.field(qd.f32, 8)
    @qd.kernel
    def scale(by: qd.template()):
        for i in x:
            for j in qd.static(range(by)):
                if x[i] < j:
                    x[i] += by * j
    for by in range(2, 7):
        scale(by)
"""


def texts(trace):
    return [[(step.text, [op[0:1] + op[2:] for op in step.ops]) for step in kernel.steps] for kernel in trace.kernels]


def unpacked(trace):
    """The kernels whose first step is in memory, seen without loading it."""

    def is_loaded(listing):
        try:
            return bool(object.__getattribute__(listing, "ops"))
        except AttributeError:
            return False

    return [kernel.label for kernel in trace.kernels if is_loaded(kernel.steps[0].parts[0])]


@pytest.fixture(scope="module")
def whole():
    return explore(KERNELS)


@pytest.fixture
def cramped(monkeypatch):
    monkeypatch.setattr(packed_store, "LEAST_LINES", 100)
    monkeypatch.setattr(packed_store, "MOST_OPEN_LINES", 100)


def test_steps_come_back_from_the_shelf_as_they_were(whole, cramped):
    trace = explore(KERNELS)
    assert [kernel.verdict for kernel in trace.kernels] == ["agrees"] * 5
    assert unpacked(trace) == ["scale #4", "scale #5"]
    assert texts(trace) == texts(whole)
    assert trace.kernels[0].steps[0].text
    assert unpacked(trace) == ["scale", "scale #5"]
    assert texts(tracefile.loads(tracefile.dumps(trace))) == texts(whole)


def test_a_large_file_is_not_unpacked_all_at_once(whole, cramped, tmp_path):
    qdlab.save(whole, tmp_path / "k.qdtrace")
    trace = qdlab.load(tmp_path / "k.qdtrace")
    assert len(unpacked(trace)) <= 2
    assert texts(trace) == texts(whole)
    assert texts(tracefile.loads(tracefile.dumps(trace))) == texts(whole)
