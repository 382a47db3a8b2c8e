"""Run one of LLVM's passes. This runs in the process that holds LLVM."""

from typing import Any, Final

from qdlab.compilers.llvm import passes
from qdlab.languages.llvm import server

_latest: Final[dict[str, Any]] = {}
"""The module that the last pass left, by its text."""


def version() -> str:
    return ".".join(map(str, server.bindings().llvm_version_info))


def apply(text: str, name: str) -> tuple[str, str]:
    """The module after one pass, and what the verifier has against it."""
    llvm, title = server.bindings(), text.partition("\n")[0].removeprefix("; ModuleID = ").strip("'")
    module = _latest.get(text) or server.opened(text, title)
    _latest.clear()
    builder = server.pass_builder(module, 2)
    manager = llvm.create_new_module_pass_manager()
    getattr(manager, f"add_{passes.METHODS[name]}_pass")()
    manager.run(module, builder)
    after = server.printed(module)
    _latest[after] = module
    try:
        module.verify()
    except RuntimeError as error:
        return after, str(error)
    return after, ""
