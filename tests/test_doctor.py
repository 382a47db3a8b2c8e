import json

from qdlab import cli, doctor
from qdlab.run.cuda import device


def test_each_missing_part_has_the_command_that_adds_it(monkeypatch, capsys):
    monkeypatch.setenv("QDLAB_NVDISASM", "no-such-program")
    monkeypatch.setattr(doctor, "_c_compiler", lambda: None)
    monkeypatch.setattr(doctor, "_version", lambda *names: None if "cupy" in names[0] else "1.0")
    monkeypatch.setattr(device, "here", lambda: device.Gpu("NVIDIA L4", 89, (12, 4), has_plain_name=False))
    assert cli.main(["doctor", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["gpu"], found["driver"], found["cupy"]) == ("NVIDIA L4 (sm_89)", "for CUDA 12.4", None)
    assert found.keys() >= {"python", "quadrants", "torch-mlir", "extension", "nvidia-smi", "cached_releases", "ok"}
    assert not found["missing"].keys() & {"gpu", "driver", "torch-mlir"}
    lines = {line[:16].strip(): line for line in doctor.text(found).splitlines()}
    assert lines["cupy"].endswith("pip install 'qdlab[cuda12]'")
    assert lines["disassembler"].endswith("pip install 'qdlab[ptx]'")
    assert "link the one to the other" in lines["libcuda.so"]
    assert lines["c compiler"].endswith("apt install gcc")


def test_headers_of_cuda_13_beside_cupy_for_cuda_12_are_a_fault(monkeypatch):
    monkeypatch.setattr(doctor, "_version", lambda *names: "13.0.96")
    found = doctor.examine()
    assert not found["ok"]
    assert found["message"].endswith("pip uninstall nvidia-cuda-runtime")
