"""`--skip`: Quadrants has no list of passes to edit, so a pass is left out by the `qd.init` option that guards it."""

import difflib
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.compilers.quadrants import passes, releases
from qdlab.errors import QdlabError


class Switch(NamedTuple):
    option: str
    passes: tuple[str, ...]
    """All that it turns off."""


_CSE: Final = ("per_task_cse", "whole_kernel_cse", "cse_offloaded_tasks")
_ADVANCED: Final = (
    "extract_constant", "unreachable_code_elimination", "binary_op_simplify", "alg_simp", "loop_invariant_code_motion",
)  # fmt: skip
_OWN_NAMES: Final = (
    "cfg_optimization", "detect_read_only", "cache_loop_invariant_global_vars", "demote_dense_struct_fors",
    "demote_no_access_mesh_fors", "make_thread_local", "make_block_local", "make_mesh_block_local",
    "check_out_of_bound",
)  # fmt: skip
_THREADS: Final = "make_cpu_multithreaded_range_for"
_TIDYING: Final = ("type_check", "die")
"""In a step of several passes, these only clear up after the first."""


def _switches(version: str) -> list[Switch]:
    """The narrowest first."""
    is_scheduled = releases.number(version).release >= (1, 4)
    threads = (
        "cpu_work_scheduling=qd.CPUWorkScheduling.FIXED_SIZE" if is_scheduled else "make_cpu_multithreading_loop=False"
    )
    return [
        *(Switch(f"{name}=False", (name,)) for name in _OWN_NAMES),
        Switch(threads, (_THREADS,)),
        Switch("real_matrix_scalarize=False", ("scalarize",)),
        Switch("quant_opt_store_fusion=False, quant_opt_atomic_demotion=False", ("optimize_bit_struct_stores",)),
        Switch("opt_level=0", (*_CSE, "cfg_optimization")),
        Switch("advanced_optimization=False", (*_ADVANCED, *_CSE[:2], "cfg_optimization")),
    ]


class Skipping:
    def __init__(self, wanted: Sequence[str], version: str) -> None:
        self._switches, self._version = _switches(version), version
        self.chosen = {name: self._switch(name) for given in wanted for name in _passes_in(given)}

    def _switch(self, name: str) -> Switch:
        if switch := next((each for each in self._switches if name in each.passes), None):
            return switch
        if name in passes.NAMES:
            raise QdlabError(f"Quadrants has no option that turns `{name}` off, so it cannot be skipped.")
        near = difflib.get_close_matches(name, sorted(passes.NAMES), n=1, cutoff=0)
        raise QdlabError(f"Quadrants has no pass `{name}`; did you mean `{near[0]}`?")

    @property
    def options(self) -> list[str]:
        return list(dict.fromkeys(switch.option for switch in self.chosen.values()))

    @property
    def passes(self) -> frozenset[str]:
        """All that do not run."""
        return frozenset(name for switch in self.chosen.values() for name in switch.passes)

    def notes(self) -> list[str]:
        return [self._note(name, switch) for name, switch in self.chosen.items()]

    def _note(self, name: str, switch: Switch) -> str:
        absent = passes.absent_from(releases.number(self._version).release)
        others = ", ".join(f"`{each}`" for each in switch.passes if each not in (*self.chosen, *absent))
        besides = f", which also turns off {others}" if others else ""
        return f"`{name}` was skipped with `qd.init({switch.option})`{besides}."


def _passes_in(step: str) -> list[str]:
    first, *rest = step.replace("-", "_").split("+")
    return [first, *(name for name in rest if name not in _TIDYING)]
