"""Word what the check for globals has found."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from qdlab.compilers.llvm import host_only_globals
from qdlab.compilers.llvm.host_only_globals import HostOnly
from qdlab.execute.protocol import StaticFault
from qdlab.ir.model import Op, at_line
from qdlab.languages.llvm import scalars
from qdlab.languages.llvm.layout import bits
from qdlab.languages.llvm.module import Module
from qdlab.trace import Mismatch, Step

Stale = Mapping[str, tuple[bytes, bytes]]
_MOST_NAMED: Final = 3


class Ptx(NamedTuple):
    name: str
    """What messages call it."""
    text: str
    is_foreign: bool


class HostOnlyFaults:
    def __init__(self, module: Module, step: Step, ptx: Ptx | None, main: str) -> None:
        """`module` and `step` are those before the split."""
        self._module, self._step, self._ptx, self._main = module, step, ptx, main
        self._is_foreign = ptx is not None and ptx.is_foreign

    def _declaration(self, each: HostOnly) -> str:
        line = self._ptx and host_only_globals.ptx_line(self._ptx.text, each.variable.name)
        return f" Line {line[0]} of {self._ptx.name} gives it no value: `{line[1]}`." if line and self._ptx else ""

    def _ops(self, each: HostOnly) -> list[Op]:
        return [self._step.ops[access.instruction.line] for access in (each.read, each.store)]

    def _story(self, each: HostOnly) -> str:
        read, store = (at_line(op.where, self._main) for op in self._ops(each))
        return (
            f"`{each.read.function}` reads it on the device{read}, and only the host stores it, in"
            f" `{each.store.function}`{store}.{self._declaration(each)}"
        )

    def faults(self, found: Sequence[HostOnly], stale: Stale | None, level: str) -> list[StaticFault]:
        """`stale` is what the split program's run saw, or None if it could not be run."""
        found = [each for each in found if not self._is_foreign or self._declaration(each)]
        if stale is None:
            guilty = [each for each in found if each.variable.is_blank and not each.may_be_sent]
        else:
            guilty = [each for each in found if each.variable.name in stale]
        faults: list[StaticFault] = []
        for each in (each for each in found if each.variable.is_blank or each in guilty):
            warning = f"`{each.variable.name}` never reaches the device. {self._story(each)}"
            fault = StaticFault(self._step.number + 1, warning, tuple(op.id for op in self._ops(each)))
            faults.append(self._proved(fault, guilty, stale, level) if each in guilty[:1] else fault)
        return faults

    def _proved(self, fault: StaticFault, guilty: list[HostOnly], stale: Stale | None, level: str) -> StaticFault:
        first = guilty[0]
        name, host, device = first.variable.name, first.host_value or "a computed value", "0"
        if stale is not None:
            name, host, device = _first_difference(self._module, name, first.variable.type, *stale[name])
        names = ", ".join(f"`{each.variable.name}`" for each in guilty[:_MOST_NAMED])
        if len(guilty) > _MOST_NAMED:
            names += f" and {len(guilty) - _MOST_NAMED} more"
        said = [f"`offload` leaves {names} behind: `{name}` is {host} on the host and {device} on the device."]
        said.append(self._story(first))
        if stale is None:
            said.append("This was read from the IR, not executed.")
        if level != "all" and not self._is_foreign:
            said.append("`--fold-globals all` brings it over.")
        return fault._replace(
            proof=" ".join(said),
            locations=tuple(sorted({op.where for op in self._ops(first) if op.where})),
            mismatch=Mismatch(1, name, (), host, device, 1),
        )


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
