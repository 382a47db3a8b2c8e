"""One of the modules in a file, on its way through the passes."""

from dataclasses import dataclass, field

from qdlab.compilers.mlir.pipeline import Pass
from qdlab.execute.protocol import Fault
from qdlab.languages.mlir.steps import Steps
from qdlab.trace import Failure, Kernel


@dataclass
class Module:
    text: str
    steps: Steps
    function: str | None
    kernel: Kernel
    passes: list[Pass] = field(default_factory=list[Pass])
    """Those that have run, each of which made a step."""
    given: str = ""
    """The text that the first of them was given."""
    start: int = 0
    """The step that shows it."""
    invalid: Fault | None = None
    """What the verifier says about the last step."""
    failure: Failure | None = None
