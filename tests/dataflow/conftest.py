import pytest

from qdlab.compilers.mlir import engine


@pytest.fixture(autouse=True)
def _needs_mlir():
    if not engine.is_installed():
        pytest.skip(engine.MISSING)
