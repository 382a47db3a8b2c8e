import json
import os
import subprocess
import sys

import pytest
from programs import program

from qdlab import QdlabError, cli, explore

SOURCE = program("""
    import sys
    @qd.kernel
    def maß(a: qd.types.ndarray(qd.i32, 1), at: qd.i32) -> qd.i32:
        if at >= 0:
            a[0] = a[at] * 2
        return a[0]
    print("größe", maß(np.arange(4, dtype=np.int32)[:3], int(sys.argv[1]) if sys.argv[1:] else 2))
""")


@pytest.fixture
def qdlab(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(SOURCE)
    return lambda *words: (cli.main(words), *capfd.readouterr())


def test_json_is_one_object_with_the_contracts_keys(qdlab):
    status, out, err = qdlab("k.py", "--json")
    summary = json.loads(out)
    assert (status, err, summary["verdict"], summary["guilty"]) == (0, "", "agrees", None)
    assert (summary["stdout"], summary["ran_on"], summary["kernels"][0]["name"]) == ("größe 4\n", "cpu", "maß")
    assert summary["steps"] > summary["changed"] >= summary["executed"] > 5
    assert set(summary["seconds"]) == {"capture", "check"}


def test_exit_statuses_and_the_programs_own_arguments(qdlab):
    assert qdlab("k.py", "--", "3")[0] == 1
    assert qdlab("k.py", "--no-check", "--", "3")[0] == 0
    assert qdlab("k.py", "--budget", "0.001")[0] == 3
    assert json.loads(qdlab("-m", "k", "--json", "--", "1")[1])["stdout"] == "größe 2\n"


def test_a_saved_trace_gives_the_same_answers(qdlab):
    printed = qdlab("k.py", "--print", "2", "--save", "k.qdtrace")[1]
    assert printed.startswith("kernel {\n")
    assert qdlab("k.qdtrace", "--print", "2") == (0, printed, "")
    assert "--args has no effect" in qdlab("k.qdtrace", "--args", "1")[2]
    assert "define void @" in qdlab("k.qdtrace", "--print", "last")[1]


def test_a_trace_is_known_by_its_content_and_a_tilde_is_home(qdlab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    printed = qdlab("~/k.py", "--print", "2", "--save=~/k.trace", "--html=~/k.html")[1]
    assert (tmp_path / "k.html").is_file()
    for name in ("k.trace", "plain", "trace.py", "k.mlir"):
        (tmp_path / name).write_bytes((tmp_path / "k.trace").read_bytes())
        assert qdlab(f"~/{name}", "--print", "2") == (0, printed, "")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("typo.py", "import quadrants as qd\nqd.init(qd.cpu"),
        ("name.py", program("@qd.kernel\ndef k():\n    print(absnet)\nk()")),
        ("interrupt.py", "import os, signal, time\nos.kill(PARENT, signal.SIGINT)\ntime.sleep(60)"),
        ("typo.mlir", "func.func @main( {"),
        ("typo.ll", "define i32 @main( {"),
    ],
)
def test_a_run_with_no_steps_keeps_older_files_and_says_so(qdlab, tmp_path, name, source):
    (tmp_path / name).write_text(source.replace("PARENT", str(os.getpid())))
    for kept in ("k.qdtrace", "k.html"):
        (tmp_path / kept).write_text("good")
    status, _, err = qdlab(name, "--save", "k.qdtrace", "--html", "k.html")
    assert status == (130 if name == "interrupt.py" else 1)
    for kept in ("k.qdtrace", "k.html"):
        assert (tmp_path / kept).read_text() == "good"
        assert f"{kept} is kept as it was, because this run has no steps." in err


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("crlf.py", lambda data: data.replace(b"\n", b"\r\n")),
        ("bom.py", lambda data: b"\xef\xbb\xbf" + data),
        ("tabs.py", lambda data: data.replace(b"    ", b"\t")),
        ("a földer/mÿ kernel.py", lambda data: data.rstrip()),
    ],
)
def test_files_as_people_save_them(qdlab, tmp_path, name, change):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(change(SOURCE.encode()))
    summary = json.loads(qdlab(name, "--json", "--", "3")[1])
    assert summary["message"] == "The kernel reads `a[3]` at line 8, outside its shape (3,)."


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["k.py", "--jsno"], "There is no option --jsno; did you mean --json?"),
        (["absent.py"], "Cannot read absent.py: No such file or directory."),
        (["k.py", "--save", "k.py"], "k.py is the program itself; choose another file to write."),
        (["k.py", "--save", "no/k.qdtrace"], "Cannot write no/k.qdtrace: its folder does not exist."),
        (["k.py", "--timeout", "-1"], "--timeout must be a positive number, not -1.0."),
        ([], "Give one FILE or -m MODULE; see qdlab --help."),
    ],
)
def test_a_wrong_call_gets_one_sentence_and_status_2(qdlab, words, said):
    assert qdlab(*words) == (2, "", f"qdlab: {said}\n")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_a_program_in_another_encoding_gets_pythons_own_message(encoding, tmp_path):
    (path := tmp_path / "k.py").write_text("import quadrants\n# café\n", encoding)
    theirs = subprocess.run([sys.executable, path.name], cwd=tmp_path, capture_output=True, text=True).stderr
    trace = explore(path)
    assert trace.verdict == "rejected" and theirs.partition(" in file")[0].splitlines()[-1] in trace.message


@pytest.mark.parametrize(
    "source",
    ["import quadrants\nx =\xa01\n", "define i32 @f() {\n\xa0ret i32 0\n}\n", "func.func @f() {\n\xa0return\n}\n"],
)
def test_a_non_breaking_space_is_named(source):
    assert "non-breaking space (U+00A0) (line 2)" in explore(source).message


def test_a_taichi_program_is_told_so():
    with pytest.raises(QdlabError, match="is a Taichi program"):
        explore("import taichi as ti\nti.init()\n")


def test_terminal_escapes_stay_text_in_steps_and_errors(tmp_path, capfd):
    (path := tmp_path / "k.py").write_text('import quadrants as qd\n@qd.kernel\ndef f():\n    print("\\x1b[2J")\nf()\n')
    cli.main([str(path), "--print", "3"])
    cli.main(["\x1b[2J.py"])
    assert all("\\x1b[2J" in each and "\x1b" not in each for each in capfd.readouterr())
