import pytest

from qdlab.run.child import Child
from qdlab.run.cuda import device, line_info, runner


@pytest.fixture
def tamper(monkeypatch):
    """Takes a function that is given each request to a child process and its answer, and gives the answer to use."""

    def install(change):
        call = Child.call

        def changed(self, function, *arguments):
            return change((function.rpartition(".")[2], *arguments), call(self, function, *arguments))

        monkeypatch.setattr(Child, "call", changed)

    return install


@pytest.fixture
def cpu_card(monkeypatch, tamper, tmp_path_factory):
    """Puts `cpu_card` where the GPU would be. Gives a list of replacements to make in the code that it runs."""
    import cpu_card

    faults = []

    def keep(request, answer):
        if request[0] == "compile_or_explain" and answer[0]:
            text = request[1]
            for old, new in faults:
                assert old in text
                text = text.replace(old, new)
            cpu_card.file_for(line_info.traced(answer[0], [], [])[0]).write_text(text)
        return answer

    tamper(keep)
    monkeypatch.setenv("CPU_CARD_FOLDER", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setattr(device, "here", lambda: device.Gpu("stand-in", 86, (12, 4)))
    monkeypatch.setattr(runner, "has_cupy", lambda: True)
    monkeypatch.setattr(runner, "LAYER", "cpu_card")
    return faults
