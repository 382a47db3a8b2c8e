"""The steps of an LLVM module. After `offload`, one step holds the host's module and then the device's."""

from collections.abc import Mapping, Sequence
from typing import Final

from qdlab.ir.identity import Draft
from qdlab.ir.model import Listing
from qdlab.languages import steps
from qdlab.languages.llvm import process, reader, source
from qdlab.languages.llvm.module import Module
from qdlab.trace import Step

LANGUAGE: Final = "llvm"
_DEVICE: Final = "; ModuleID = 'device'\n"


def modules_of(step: Step) -> list[Module]:
    host, is_split, device = step.text.partition(f"\n\n{_DEVICE}")
    return [Module.of(f"{host}\n"), Module.of(_DEVICE + device)] if is_split else [Module.of(host)]


def read(file: str, texts: Sequence[tuple[str, str]], deadline: float) -> list[Step]:
    """From the name and the text of each step. Raises Refused."""
    made = Steps(file)
    with process.borrow(deadline) as child:
        for name, text in texts:
            printed = child.call(process.SERVER + "parse", text, file)
            if made.steps:
                made.add(printed, name)
            else:
                made.add_first(printed, {row: was + 1 for row, was in source.origins(text, printed).items()}, name)
    return made.steps


class Steps(steps.Steps):
    def __init__(self, file: str) -> None:
        super().__init__(file)
        self.text = ""
        """That of the latest step before the split."""

    def add_first(self, text: str, lines: Mapping[int, int], name: str) -> None:
        self.text = text
        self.begin(reader.read(text), lines, "frontend", "frontend", name, LANGUAGE)

    def add(self, text: str, name: str) -> None:
        (listing,) = self.steps[-1].parts
        if text != self.text:
            listing = self._identities.following(listing, reader.read(text), renumbered=True)
        self.text = text
        self.follow(listing, "simplify", "simplify", name)

    def add_split(self, host: str, device: str) -> None:
        """Each half continues its own functions. What both have keeps its identity on the host."""
        module = Module.of(self.text)
        first = self._half(module, module.host, reader.read(host))
        draft = reader.read(f"\n{device}")
        second, spare = (
            self._half(module, module.device, draft),
            self._identities.first(draft, [None] * len(draft.forms)),
        )
        taken = {op.id for op in first.ops}
        new = {op.id: other.id for op, other in zip(second.ops, spare.ops, strict=True) if op.id in taken}
        ops = [
            op._replace(
                id=new.get(op.id, op.id),
                operands=tuple(new.get(use, use) for use in op.operands),
                parent=new.get(op.parent, op.parent),
            )
            for op in second.ops
        ]
        listing = Listing([*first.ops, *ops], [*first.names, *second.names])
        self.follow(listing, "offload", "offload", "offload")

    def _half(self, module: Module, names: set[str], draft: Draft) -> Listing:
        whole = self.steps[-1].parts[0]
        others = (each for name, each in module.functions.items() if name not in names)
        gone = {at for each in others for at in range(each.line, each.end + 1)}
        kept = [at for at in range(len(whole)) if at not in gone]
        listing = Listing([whole.ops[at] for at in kept], [whole.names[at] for at in kept])
        return self._identities.following(listing, draft, renumbered=True)
