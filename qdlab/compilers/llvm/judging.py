"""What the generic checks cannot know: which globals were left behind, and when an LLVM pass had leave to differ."""

import contextlib
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.compilers.adapter import CannotRun
from qdlab.compilers.llvm import passes, results, scalars, stranded
from qdlab.compilers.llvm.engine import Crashed, Engine, Refused
from qdlab.compilers.llvm.executor import ModuleExecutor
from qdlab.compilers.llvm.instrument import UNDEF
from qdlab.compilers.llvm.layout import bits
from qdlab.compilers.llvm.module import Module
from qdlab.compilers.llvm.steps import Steps
from qdlab.compilers.llvm.stranded import Stranded
from qdlab.ir.model import Op, at_line
from qdlab.trace import Finding, Kernel, Mismatch

_UNCHECKED_PROMISES: Final = re.compile(
    r'("[^"]*")|, !(?!dbg)[\w.]+ !\d+|(?<=getelementptr)(?: (?:inbounds|nusw|nuw))+|(?<=[^,]) align \d+'
    r"| (?:noalias|nonnull|noundef|returned|readonly|readnone|writeonly|nocapture|willreturn|mustprogress|noreturn"
    r"|speculatable|norecurse|dead_on_unwind|writable|nnan|ninf|\w+cc)(?= )"
    r"| (?:memory|range|captures|nofpclass|dereferenceable\w*)\([^()]*\)|^\s*(?:tail )?call void @llvm\.lifetime.*"
    r"|(?<=, align )\d+",
    re.MULTILINE,
)
_MOST_NAMED: Final = 3


class Ptx(NamedTuple):
    name: str
    """What messages call it."""
    text: str
    is_foreign: bool


class LeftBehind:
    """The findings of the check for globals, worded for one kernel."""

    def __init__(self, steps: Steps, found: Sequence[Stranded], ptx: Ptx | None, main: str) -> None:
        self._steps, self._ptx, self._main = steps, ptx, main
        self._split = next(step.number for step in steps.steps if step.name == "offload")
        self._found = [each for each in found if not (ptx and ptx.is_foreign) or self._declaration(each)]

    def _declaration(self, each: Stranded) -> str:
        line = self._ptx and stranded.ptx_line(self._ptx.text, each.variable.name)
        return f" Line {line[0]} of {self._ptx.name} gives it no value: `{line[1]}`." if line and self._ptx else ""

    def _ops(self, each: Stranded) -> list[Op]:
        ops = (self._steps.op(self._split - 1, access.instruction.line) for access in (each.read, each.store))
        return [op for op in ops if op]

    def _story(self, each: Stranded) -> str:
        read, store = (at_line(op.where, self._main) for op in self._ops(each))
        return (
            f"`{each.read.function}` reads it on the device{read}, and only the host stores it, in"
            f" `{each.store.function}`{store}.{self._declaration(each)}"
        )

    def judge(self, kernel: Kernel, stale: dict[str, tuple[bytes, bytes]] | None, level: str) -> None:
        """`stale` is what the split program's run saw, or None if it could not be run."""
        if stale is None:
            guilty = [each for each in self._found if each.variable.is_blank and not each.may_be_sent]
        else:
            guilty = [each for each in self._found if each.variable.name in stale]
        is_open = kernel.verdict in ("agrees", "undecided") or kernel.guilty == self._split
        for each in self._found:
            if (each.variable.is_blank or each in guilty) and not (is_open and each in guilty[:1]):
                message = f"`{each.variable.name}` never reaches the device. {self._story(each)}"
                kernel.findings.append(Finding(message, self._split, tuple(op.id for op in self._ops(each))))
        if guilty and is_open:
            self._convict(kernel, guilty, stale, level)

    def _convict(
        self, kernel: Kernel, guilty: list[Stranded], stale: dict[str, tuple[bytes, bytes]] | None, level: str
    ) -> None:
        first, module = guilty[0], self._steps.modules(self._split - 1)[0]
        name, host, device = first.variable.name, first.host_value or "a computed value", "0"
        if stale is not None:
            name, host, device = _first_difference(module, name, first.variable.type, *stale[name])
        names = ", ".join(f"`{each.variable.name}`" for each in guilty[:_MOST_NAMED])
        more = f" and {len(guilty) - _MOST_NAMED} more" * (len(guilty) > _MOST_NAMED)
        said = [f"`offload` leaves {names}{more} behind: `{name}` is {host} on the host and {device} on the device."]
        said.append(self._story(first))
        if stale is None:
            said.append("This was read from the IR, not executed.")
        if level != "all" and not (self._ptx and self._ptx.is_foreign):
            said.append("`--fold-globals all` brings it over.")
        step, ops = kernel.steps[self._split], self._ops(first)
        kernel.verdict, kernel.guilty, kernel.message = "miscompiled", step.number, " ".join(said)
        step.check = "differs" if step.check == "same" else step.check
        alive = {op.id for op in step.ops}
        kernel.evidence = tuple(op.id for op in ops if op.id in alive)
        kernel.locations = tuple(sorted({op.where for op in ops if op.where}))
        kernel.mismatch = kernel.mismatch or Mismatch(1, name, (), host, device, 1)


def _first_difference(module: Module, name: str, kind: str, host: bytes, device: bytes) -> tuple[str, str, str]:
    """The first scalar that differs, and its two values."""
    if not bits(kind):
        for at, (offset, member) in enumerate(module.layout.members(kind)):
            part = slice(offset, offset + module.layout.size(member))
            if host[part] != device[part]:
                return _first_difference(module, f"{name}[{at}]", member, host[part], device[part])
        return name, host.hex()[:32], device.hex()[:32]
    one, other = (scalars.shown(kind, int.from_bytes(each, "little") % (1 << bits(kind))) for each in (host, device))
    return name, one, other


def excuse(kernel: Kernel, executor: ModuleExecutor, engine: Engine) -> None:
    """Withdraw the blame from one of LLVM's passes if the program as written may have allowed what it did."""
    if kernel.verdict != "miscompiled" or kernel.guilty is None or executor.steps.invalid:
        return
    step = kernel.steps[kernel.guilty]
    if step.name in (passes.FOLD, "offload"):
        return
    launches = executor.subject.launches
    launch = (
        kernel.mismatch.launch
        if kernel.mismatch
        else next((n for n in launches if executor.plain(step.number, n).stop), 1)
    )
    sites = [site for site in executor.undefined_sites(launch) if site.text != UNDEF]
    module, changes = executor.steps.modules(0)[0], f"`{step.name}` changes the results"
    if sites and not executor.subject.invented_inputs:
        fault = executor.fault(0, sites[0])
        kernel.verdict, kernel.evidence = "user-error", fault.ops
        kernel.message = f"The kernel {fault.message}, which is undefined. That is why {changes}."
        kernel.locations = tuple(op.where for op in kernel.steps[0].ops if op.id in fault.ops and op.where)
    elif sites := executor.undefined_sites(launch):
        _doubt(kernel, f"{changes}, but the program as written {executor.fault(0, sites[0]).message}")
    elif any(module.defined[name].is_internal for name in executor.uncalled):
        _doubt(kernel, f"{changes}, but may take an internal function that nothing calls for dead")
    elif step.name == "lower-atomic" or any(
        each.opcode == "ptrtoint" for one in module.defined.values() for each in one
    ):
        _doubt(kernel, f"{changes}, which may depend on addresses or on atomicity")
    elif _is_right_without_promises(executor, engine, step.number, launch):
        promises = "such as `noalias`, `inbounds`, `!tbaa` or an alignment"
        _doubt(kernel, f"{changes} only because of a promise in the IR, {promises}, which the program may break")
    elif executor.subject.fast_math:
        _doubt(kernel, f"{changes}, which the fast-math flags in the IR may allow")
    else:
        return
    kernel.guilty = None


def excuse_backend(kernel: Kernel, executor: ModuleExecutor) -> None:
    """LLVM optimises the kernels on their way to PTX, and may rely on whatever the program promises."""
    if kernel.verdict != "backend" or kernel.mismatch is None:
        return
    launch, module = kernel.mismatch.launch, executor.steps.modules(0)[0]
    arrays = [id(each) for each in executor.sets[launch - 1] if each.ndim]
    code = (each for name in module.device & module.defined.keys() for each in module.defined[name])
    if sites := [site for site in executor.undefined_sites(launch) if site.text != UNDEF]:
        _doubt(kernel, f"the GPU's results differ, but the program as written {executor.fault(0, sites[0]).message}")
    elif "noalias" in module.text and (len(set(arrays)) < len(arrays) or executor.entry not in module.kernels):
        _doubt(kernel, "the GPU's results differ, which may be because the program breaks a `noalias`")
    elif any(each.opcode == "ptrtoint" for each in code):
        _doubt(kernel, "the GPU's results differ, which may depend on addresses")


def _doubt(kernel: Kernel, reason: str) -> None:
    kernel.verdict, kernel.message = "undecided", f"qdlab cannot judge it: {reason}."


def _is_right_without_promises(executor: ModuleExecutor, engine: Engine, guilty: int, launch: int) -> bool:
    """Run the same passes on the program with the promises taken out that the sandbox does not check."""

    def weakened(found: re.Match[str]) -> str:
        return found[1] or "1" * found[0].isdecimal()

    steps, original = executor.steps, executor.steps.texts[0][0]
    text = re.sub(r"^(attributes #\d+ = \{)", r"\1 nounwind", original, flags=re.MULTILINE)
    weak = re.sub(r"(@llvm\.(?:abs|ctlz|cttz)\..*, i1 )true", r"\1false", _UNCHECKED_PROMISES.sub(weakened, text))
    if weak == text:
        return False
    with contextlib.suppress(Refused, Crashed, CannotRun, TimeoutError):
        for step in steps.steps[1 : guilty + 1]:
            weak = weak if step.name == passes.FOLD else engine.ask("apply", weak, step.name)[0]
        values = executor.values_of(weak, launch)
        return values is not None and results.same(values, executor.values(executor.plain(0, launch), launch))
    return False
