import pytest

from qdlab.languages.mlir import process


@pytest.fixture(autouse=True)
def _needs_mlir():
    if not process.is_installed():
        pytest.skip(process.MISSING)
