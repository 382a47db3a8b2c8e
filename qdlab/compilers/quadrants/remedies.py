"""The `qd.init` options that switch a pass off (`compile_to_offloads.cpp`, `simplify.cpp`)."""

from collections.abc import Mapping
from typing import Final

from qdlab.trace import Step

ONE_THREAD: Final = "cpu_max_num_threads=1"
STRICT: Final = "fast_math=False"
_BY_PASS: Final = {
    "cfg_optimization": ["cfg_optimization=False"],
    "loop_invariant_code_motion": ["move_loop_invariant_outside_if=False", "cache_loop_invariant_global_vars=False"],
    "simplify": ["flatten_if=False"],
    "detect_read_only": ["detect_read_only=False"],
    "cache_loop_invariant_global_vars": ["cache_loop_invariant_global_vars=False"],
    "demote_dense_struct_fors": ["demote_dense_struct_fors=False"],
    "make_cpu_multithreaded_range_for": [
        "make_cpu_multithreading_loop=False",
        "cpu_work_scheduling=qd.CPUWorkScheduling.FIXED_SIZE",
    ],
    "make_thread_local": ["make_thread_local=False"],
    "alg_simp": [STRICT],
    "binary_op_simplify": [STRICT],
}
_GENERAL: Final = ("cfg_optimization=False", "opt_level=0", "advanced_optimization=False")


def for_step(step: Step, current: Mapping[str, str]) -> list[str]:
    """The narrowest first, and only those that this release has and that would change something."""
    options = [*(option for name in step.name.split("+") for option in _BY_PASS.get(name, ())), *_GENERAL]
    return [option for option in dict.fromkeys(options) if _would_change(option, current)]


def _would_change(option: str, current: Mapping[str, str]) -> bool:
    name, _, value = option.partition("=")
    return name in current and current[name] != value.rpartition(".")[2]
