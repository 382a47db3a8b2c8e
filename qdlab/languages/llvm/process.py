"""The warm process that holds LLVM, which may abort on what it is given."""

from typing import Final

from qdlab.errors import Expected
from qdlab.run.child import Child, Died, Pool

SERVER: Final = "qdlab.languages.llvm.server."
_pool: Final = Pool(lambda: Child(SERVER + "bindings"))
borrow: Final = _pool.borrow
warm: Final = _pool.warm


class Refused(Expected):
    """LLVM's message about the IR."""


def reason(error: Refused | Died) -> str:
    """In one line."""
    if isinstance(error, Died):
        how, said = error.args
        return next((line[:300] for line in reversed(said.splitlines()) if "ERROR" in line), how.removeprefix("was "))
    return (str(error).partition("error: ")[2] or str(error)).strip().partition("\n")[0][:300]
