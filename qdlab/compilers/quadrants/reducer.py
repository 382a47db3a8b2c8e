"""Shrink a Quadrants program, with qdlab's options written into it."""

import ast

from qdlab.compilers.python import reducer
from qdlab.compilers.python.reducer import finished as finished
from qdlab.compilers.python.standalone import init_calls
from qdlab.compilers.quadrants import overrides
from qdlab.compilers.shrinker import Shrinker
from qdlab.run.cuda.device import EMULATED


def shrink(shrinker: Shrinker) -> None:
    reproducer = shrinker.reproducer
    ran_on, init = shrinker.trace.ran_on, reproducer.options.get("init") or ""
    # A fault that the CPU shows too is quicker to reduce there, and its report needs no GPU.
    arches = ("cpu", "cuda") if ran_on == EMULATED else (ran_on.partition(" ")[0],)
    if not any(shrinker.attempt(_with_options(reproducer.source, init, arch), init=None) for arch in arches):
        return
    reducer.shrink(shrinker, ("import quadrants", "qd.init("))


def _with_options(source: str, init: str, arch: str) -> str:
    """With `--init`, and the device that it ran on, written into its `qd.init`."""
    tree = ast.parse(source)
    if not init_calls(tree):
        at = sum(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body)
        others = [node for node in tree.body[at:] if ast.unparse(node) != "import quadrants as qd"]
        tree.body[at:] = [*ast.parse("import quadrants as qd\nqd.init()").body, *others]
    extra = overrides.keywords(init)
    for call in init_calls(tree):
        replaced = {"arch", *(keyword.arg for keyword in extra)}
        call.keywords = [*(keyword for keyword in call.keywords if keyword.arg not in replaced), *extra]
        call.args[:1] = [ast.parse(f"{ast.unparse(call.func).removesuffix('.init')}.{arch}", mode="eval").body]
    return ast.unparse(tree) + "\n"
