"""One captured kernel: its steps as they arrive, and its recorded launches."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from qdlab.compilers.python.sources import Sources
from qdlab.compilers.quadrants import timing
from qdlab.compilers.quadrants.messages import Compiled, Launched, Launching
from qdlab.compilers.quadrants.operators import Operators
from qdlab.compilers.quadrants.pipeline import Dumps
from qdlab.compilers.quadrants.steps import LANGUAGE, Steps
from qdlab.ir import packed_store, scopes
from qdlab.ir.model import Listing
from qdlab.ir.packing import Packer
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.trace import HostLoop, Kernel
from qdlab.tracefile import with_bases


@dataclass
class Record:
    before: Launching
    after: Launched | None = None
    is_passed: bool = False
    """Whether it has been checked, and the verdict needs nothing of it."""
    is_telling: bool = False
    """Whether it has been checked, and the verdict does."""
    forward: "tuple[Compiling, Record] | None" = None
    """For a gradient kernel, the launch that this one undoes."""
    awaits_gradient: bool = False

    @property
    def is_unseen(self) -> bool:
        return self.after is not None and not (self.is_passed or self.is_telling)


class Recording:
    def __init__(self, compiling: Compiling, sources: Sources, operators: Operators, label: str, main: str) -> None:
        self.main = main
        self.sources = sources
        self.compiling = compiling
        self.dumps = Dumps(compiling)
        self.steps = Steps(compiling, sources, operators)
        self.records: dict[int, Record] = {}
        """Those that are held."""
        self.passed = self.suspects = self.too_large = 0
        """Counts of launches. Those that passed need no longer be held."""
        self.traits: frozenset[str] = frozenset()
        """Of the launches that are held for the verdict."""
        self.is_out_of_time = False
        self.cache: str | None = None
        self.compiled = self.is_abandoned = False
        self.read = False
        self.mismatch: str | None = None
        """How this Quadrants differs from those that qdlab can follow. If it does, nothing is checked."""
        self.modules: list[str] = []
        """For CUDA, what its first launch loaded."""
        self.profile: dict[timing.Calls, float] = {}
        self.is_untested = False
        """Whether the release is one whose passes have to be held against the profile."""
        self.optimised = ""
        """On the CPU, its LLVM IR after LLVM's passes, until that has become a step."""
        self._building_seconds: float | None = None
        self.is_virtual = False
        """Whether it ran on the virtual GPU."""
        self.gap: str | None = None
        """A sentence, if it was meant for CUDA and ran on the CPU."""
        self._packer = Packer()
        self._waiting: list[tuple[Listing, Listing | None]] = []
        self._seen = self._lines = self._step_count = 0
        self._snapshots = self.dumps.snapshots()
        parameters = compiling.parameters
        self.kernel = Kernel(
            name=compiling.name,
            label=label,
            steps=self.steps.steps,
            options=compiling.options,
            loops=[HostLoop(parameters[condition].name, parent) for condition, parent in compiling.loops],
            aliases={f"arg{index}": parameter.name for index, parameter in parameters.items()},
        )
        self._name_fields()

    def revisit(self, label: str) -> None:
        """Keep the steps, and forget the launches and their verdict."""
        steps = self.kernel.steps
        del steps[self._step_count :]  # the checks may have added one
        steps[:] = [replace(step, check="not-run", executed=False) for step in steps]
        self.kernel = Kernel(
            name=self.kernel.name,
            label=label,
            steps=steps,
            options=self.kernel.options,
            loops=self.kernel.loops,
            aliases=self.kernel.aliases,
            compile_seconds=self.kernel.compile_seconds,
        )
        self.passed = self.suspects = self.too_large = 0
        self.records, self.traits, self.is_out_of_time = {}, frozenset(), False

    def _name_fields(self) -> None:
        self.kernel.aliases |= {f"S{place}": field.name for field in self.compiling.fields for place in field.places}

    def finish(self, compiled: Compiled) -> None:
        self.compiled = self.dumps.finished = True
        self.kernel.compile_seconds = compiled.seconds
        self.compiling.nodes, self.compiling.fields = compiled.nodes, compiled.fields
        self.compiling.callees, self.cache = compiled.callees, compiled.cache
        self.profile, self._building_seconds = timing.read(compiled.profile), compiled.building_seconds
        self._name_fields()

    @property
    def first_step_is_settled(self) -> bool:
        """Whether it can be lowered now, though the compiler has more to say. Calls and comparands come later."""
        steps, compiling = self.kernel.steps, self.compiling
        if compiling.autodiff != "none" or compiling.checkpoints or not steps or steps[-1].stage != "lowering":
            return False
        return not any(op.form.kind == "call" or "atomic cas" in op.form.text for op in steps[1].ops)

    def keep(self, identities: Collection[int]) -> None:
        """Let go of all the records but these."""
        for number, record in list(self.records.items()):
            if id(record) not in identities:
                del self.records[number]
                if record.is_telling:  # the verdict cannot speak of it now
                    self.too_large, self.traits = self.too_large + 1, frozenset()

    def read_one(self) -> bool:
        """Make a step of the next snapshot. False if there is none yet, or none left."""
        try:
            snapshot = next(self._snapshots)
        except StopIteration:
            if not self.read:
                self._review()
                shutil.rmtree(self.compiling.folder, ignore_errors=True)
                self._shelve()
            self.read = True
            return False
        if snapshot is not None:
            self.steps.add(snapshot)
            self._pack()
        return snapshot is not None

    def _review(self) -> None:
        if self.compiled:
            self.dumps.review(self.profile if self.is_untested else None)
            self.optimised = self.dumps.optimised()
        if self.dumps.departure:
            self.mismatch = (
                f"this Quadrants does not run the passes that qdlab knows ({self.dumps.departure}), "
                "so the steps may have the wrong names"
            )

    def _pack(self) -> None:
        """For a large kernel, do now, while the compiler is at work, what saving and checking would have to later."""
        for part, base in with_bases(self.kernel.steps, self._seen):
            self._waiting.append((part, base))
            self._lines += len(part)
        self._seen = len(self.kernel.steps)
        if self._lines >= packed_store.LEAST_LINES:
            for part, base in self._waiting:
                if part not in self._packer.listings:
                    self._packer.add(part, base)
            self._waiting.clear()
            for step in self.kernel.steps[-1:]:
                for part in step.parts if step.changes and step.language == LANGUAGE else ():
                    scopes.misuse(part)

    def _shelve(self) -> None:
        if self._packer.listings:
            packed_store.PackedStore(self._packer.packed, list(self._packer.listings))
        self._packer, self._waiting = Packer(), []
        self.steps.end()

    def read_all(self) -> None:
        """Call when the compiler has nothing more to say about this kernel."""
        self.dumps.finished = True
        while self.read_one():
            pass
        if not self._step_count:
            self.steps.add_modules(self.modules)
            self._step_count = len(self.kernel.steps)
            timing.apportion(self.kernel.steps, self.profile)
            for first in self.kernel.steps[:1]:
                first.seconds = self._building_seconds

    def add_native(self, assembly: str | None, seconds: float) -> None:
        """After the verdict, so that a step which the checks have added keeps its number."""
        timing.apportion(self.steps.add_native(self.optimised, assembly, seconds)[:1], self.profile)
        self.optimised = ""
