"""Tell a fault of a cached kernel from a fault of the compiler."""

from qdlab.checks import wording
from qdlab.checks.blame import Blame
from qdlab.checks.compare import Difference
from qdlab.checks.reference import Reference
from qdlab.errors import CannotRun
from qdlab.trace import Changes, Step


def require_fresh(blame: Blame, reference: Reference, wrong: Difference) -> None:
    """The steps are right, and the real run is not."""
    kernel, cache = blame.kernel, blame.executor.info.cache
    if cache is None:
        return
    if (fresh := blame.executor.afresh(reference.launch)) is None:
        raise CannotRun(f"the real run differs, and its code came from `{cache}`, which may be stale")
    if reference.of_real(fresh).wrong:
        return
    last = blame.steps[-1]
    step = Step(len(kernel.steps), "lowering", "cache", cache, last.language, last.parts, last.number, Changes())
    kernel.steps.append(step)
    kernel.mismatch = wording.mismatch(wrong, reference.launch)
    seen = wording.contrast(kernel.mismatch, "compiled afresh", "from the cache")
    advice = "Clear the cache's folder, or set `offline_cache=False`."
    raise blame.accuse(step, "gave the program a stale kernel", f"{seen} {advice}")


def hides_the_fault(blame: Blame, reference: Reference) -> bool:
    """The real run is right, and the last step is not."""
    cache = blame.executor.info.cache
    fresh = blame.executor.afresh(reference.launch) if cache else None
    if fresh is None or not reference.of_real(fresh).wrong:
        return False
    blame.warn(f"The program ran a kernel from the cache (`{cache}`), which is right. Compiled afresh, it is wrong.")
    return True
