import gzip
import json
from pathlib import Path

import msgspec
import pytest
from programs import explore

import qdlab
from qdlab import tracefile
from qdlab.ir.model import Listing

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(scope="module")
def trace():
    return explore("""
        @qd.kernel
        def halve(a: qd.types.ndarray(qd.f32, 2)) -> qd.f32:
            for i, j in a:
                a[i, j] /= 2
            print("größe {", a.shape[0])
            return a[0, 1]
        halve(np.arange(6, dtype=np.float32).reshape(2, 3))
    """)


def flattened(trace):
    def plain(shared):
        if isinstance(shared, Listing):
            return shared.lines(), [(op.id, op.form.role, op.operands, op.parent, op.where) for op in shared.ops]
        return shared.data

    return msgspec.to_builtins(trace, enc_hook=plain)


def test_a_saved_trace_comes_back_whole(trace, tmp_path):
    qdlab.save(trace, tmp_path / "k.qdtrace")
    assert flattened(qdlab.load(tmp_path / "k.qdtrace")) == flattened(trace)
    assert [path.name for path in tmp_path.iterdir()] == ["k.qdtrace"]


def test_a_trace_that_changes_is_saved_as_it_now_is(trace):
    copy = tracefile.loads(tracefile.dumps(trace))
    tracefile.dumps(copy)
    del copy.kernel().steps[5:]
    assert flattened(tracefile.loads(tracefile.dumps(copy))) == flattened(copy)


def test_there_is_a_sample_of_each_format_version():
    assert sorted(path.name for path in SAMPLES.glob("*.qdtrace")) == [
        f"v{n + 1}.qdtrace" for n in range(tracefile.VERSION)
    ]


def test_version_1_opens():
    trace = qdlab.load(SAMPLES / "v1.qdtrace")
    kernel = trace.kernel()
    assert (trace.version, trace.verdict, trace.guilty.name, trace.guilty.phase) == (
        "1.3.0",
        "miscompiled",
        "simplify",
        "simplify_II",
    )
    assert trace.guilty.text == (SAMPLES / "v1.guilty.txt").read_text()
    assert (kernel.mismatch.expected_array.numpy().tolist(), kernel.loops[0].condition) == ([21, 10, 0, 0], "left")
    assert kernel.launches[0].values[2].after.numpy().tolist() == [21, 0, 0, 0]
    assert "graph.do_while(left)" in trace.sources[trace.main]


def edited(data, edit):
    file = json.loads(gzip.decompress(data))
    edit(file)
    return gzip.compress(json.dumps(file).encode())


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: b"", "is not a qdlab trace"),
        (lambda data: b"import os", "is not a qdlab trace"),
        (lambda data: gzip.compress(b'{"format": "other", "version": 1}'), "is not a qdlab trace"),
        (lambda data: edited(data, lambda file: file.update(version=99)), "format version 99.*upgrade qdlab"),
        (lambda data: edited(data, lambda file: file["ir"]["operands"].pop()), "is damaged"),
        (lambda data: edited(data, lambda file: file["trace"]["kernels"][0].update(guilty=9999)), "is damaged"),
        (lambda data: edited(data, lambda file: file["blobs"].clear()), "is damaged"),
    ],
)
def test_a_bad_file_gets_one_sentence(trace, tmp_path, damage, words):
    (tmp_path / "bad.qdtrace").write_bytes(damage(tracefile.dumps(trace)))
    with pytest.raises(qdlab.QdlabError, match=words):
        qdlab.load(tmp_path / "bad.qdtrace")


def test_a_file_that_unpacks_past_the_limit_is_refused(trace, monkeypatch):
    monkeypatch.setattr(tracefile, "LARGEST_UNPACKED", 1000)
    with pytest.raises(qdlab.QdlabError, match="unpacks to more than"):
        tracefile.loads(tracefile.dumps(trace))


def test_a_file_of_the_first_release_has_its_omissions_in_its_messages(trace):
    old = tracefile.loads(tracefile.dumps(trace))
    assert old.complete
    old.kernel().message += " Launches 1 to 3 of 10 were checked; the rest did not fit --budget."
    migrated = tracefile.loads(tracefile.dumps(old))
    assert not migrated.complete and migrated.kernel().omissions[0].message.startswith("Launches 1 to 3")
