"""Turn a module's printed forms into steps whose operations keep their identities."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qdlab.compilers import assembly_reader
from qdlab.compilers.llvm import reader
from qdlab.compilers.llvm.module import Module
from qdlab.ir import diff
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import Listing, Location, Op
from qdlab.trace import Changes, Stage, Step


@dataclass
class Steps:
    steps: list[Step] = field(default_factory=list[Step])
    texts: list[tuple[str, ...]] = field(default_factory=list[tuple[str, ...]])
    """For each step, its one module, or the host's and the device's."""
    invalid: str = ""
    """What the verifier says about the last step."""
    _identities: Identities = field(default_factory=Identities)
    _modules: dict[str, Module] = field(default_factory=dict[str, Module])

    def modules(self, number: int) -> list[Module]:
        for text in self.texts[number]:
            if text not in self._modules:
                self._modules[text] = Module(text)
        return [self._modules[text] for text in self.texts[number]]

    def op(self, number: int, line: int) -> Op | None:
        ops = self.steps[number].parts[0].ops
        return ops[line] if 0 <= line < len(ops) else None

    def begin(self, name: str, stage: Stage, language: str, text: str, places: Mapping[int, Location]) -> None:
        """A step that shares no operation with the one before."""
        draft = assembly_reader.read(text, language) if language == "ptx" else reader.read(text)
        listing = self._identities.first(draft, [places.get(at) for at in range(len(draft.forms))])
        self._append(name, stage, language, (text,), listing, ())

    def add(self, name: str, text: str) -> None:
        (listing,) = before = self.steps[-1].parts
        if (text,) != self.texts[-1]:
            listing = self._identities.following(listing, reader.read(text), renumbered=True)
        self._append(name, "simplify", "llvm", (text,), listing, before)

    def add_split(self, host: str, device: str) -> None:
        """Each half continues its own functions. What both have keeps its identity on the host."""
        (module,), before = self.modules(-1), self.steps[-1].parts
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
        self._append("offload", "offload", "llvm", (host, device), listing, before)

    def _half(self, module: Module, names: set[str], draft: Draft) -> Listing:
        whole = self.steps[-1].parts[0]
        others = (each for name, each in module.functions.items() if name not in names)
        gone = {at for each in others for at in range(each.line, each.end + 1)}
        kept = [at for at in range(len(whole)) if at not in gone]
        listing = Listing([whole.ops[at] for at in kept], [whole.names[at] for at in kept])
        return self._identities.following(listing, draft, renumbered=True)

    def _append(
        self, name: str, stage: Stage, language: str, texts: tuple[str, ...], made: Listing, before: tuple[Listing, ...]
    ) -> None:
        number, changes = len(self.steps), Changes.of(diff.changes(before, (made,)))
        phase = "ptx" if language == "ptx" else stage
        self.steps.append(Step(number, stage, phase, name, language, (made,), number - 1 if number else None, changes))
        self.texts.append(texts)
