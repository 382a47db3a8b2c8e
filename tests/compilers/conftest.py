import pytest

from qdlab.compilers.llvm import engine as llvm
from qdlab.compilers.mlir import engine as mlir
from qdlab.run import cuda, device


@pytest.fixture
def cpu_card(monkeypatch, tmp_path_factory):
    """Puts `cpu_card.Card` where the GPU would be. Gives a list of replacements to make in the code that it runs."""
    import cpu_card

    faults = []

    def keeping(ask):
        def asking(self, *request):
            answer = ask(self, *request)
            if request[0] == "ptx" and answer[0]:
                text = request[-2]
                for old, new in faults:
                    assert old in text
                    text = text.replace(old, new)
                cpu_card.file_for(answer[0]).write_text(text)
            return answer

        return asking

    monkeypatch.setenv("CPU_CARD_FOLDER", str(tmp_path_factory.getbasetemp()))
    for engine in (llvm.Engine, mlir.Engine):
        monkeypatch.setattr(engine, "ask", keeping(engine.ask))
    monkeypatch.setattr(device, "here", lambda: device.Gpu("stand-in", 86, (12, 4)))
    monkeypatch.setattr(cuda, "has_cupy", lambda: True)
    monkeypatch.setattr(cuda, "LAYER", "cpu_card")
    return faults
