"""Which passes Quadrants runs, in what order, and whether a compilation fits that.

The names and the order are those of `transforms/compile_to_offloads.cpp` and `transforms/simplify.cpp`. The dumps'
own labels are not enough: every simplify phase is called `simplify_I` there, the log has headings and not names, and
many passes have no dump. A release that departs from these tables would get the wrong pass blamed, so all that the
compiler does say is held against them.
"""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from qdlab.languages.quadrants.kernel import Compiling

TASK_START: Final = "Start offload_to_executable"
STACK_SIZES: Final = "Autodiff stack size determined"


class Heading(NamedTuple):
    """What the log prints a task under."""

    text: str
    passes: str = ""
    phase: str = ""
    """Of a `full_simplify`, which has dumps of its own."""
    option: str = ""
    """It runs only if this is on."""


HEADINGS: Final = (
    Heading(TASK_START),
    Heading("Detect read-only accesses", "detect_read_only", option="detect_read_only"),
    Heading("Atomics demoted I", "demote_atomics"),
    Heading(
        "Cache loop-invariant global vars",
        "cache_loop_invariant_global_vars",
        option="cache_loop_invariant_global_vars",
    ),
    Heading("Dense struct-for demoted", "demote_dense_struct_fors+type_check", option="demote_dense_struct_fors"),
    Heading("Make CPU multithreaded range-for", "make_cpu_multithreaded_range_for+type_check", option="per_worker"),
    Heading("No-access mesh-for demoted", "demote_no_access_mesh_fors+type_check", option="demote_no_access_mesh_fors"),
    Heading("Make thread local", "make_thread_local", option="make_thread_local"),
    Heading("Make mesh thread local", "make_mesh_thread_local", option="llvm"),
    Heading("Make mesh block local", "make_mesh_block_local", option="cuda"),
    Heading("Simplified X", phase="simplify_X", option="cuda"),
    Heading("Make block local", "make_block_local", option="cuda"),
    Heading("Demote mesh statements", "demote_mesh_statements", option="llvm"),
    Heading("Atomics demoted II", "demote_atomics"),
    Heading("Remove range assumption", "remove_range_assumption"),
    Heading("Remove loop_unique", "remove_loop_unique"),
    Heading("Simplified before lower access", phase="before_lower_access"),
    Heading("Access lowered", "lower_access"),
    Heading("DIE", "die"),
    Heading("Access flagged III", "flag_access"),
    Heading("Operations demoted", "demote_operations"),
    Heading("Simplified IV", phase="simplify_IV"),
    Heading(STACK_SIZES, "determine_ad_stack_size", option="stacks_by_task"),
    Heading("Bit struct stores optimized", "optimize_bit_struct_stores", option="llvm"),
    Heading("DIE", "scalarize+die", option="real_matrix_scalarize"),
    Heading("Scalarized", phase="scalarize", option="real_matrix_scalarize"),
)
_CHANGE_NOTHING: Final = frozenset({"verify", "compile_quadrants_functions", "replace_all_usages_with"})
"""The profiler lists these among the passes: a check, the compilation of callees, and a part of the pass before."""
_NOT_PROFILED: Final = frozenset({"differentiation_validation_check"})


class Phase(NamedTuple):
    """A call of `full_simplify`."""

    name: str
    before: list[str]
    """The passes since the dump before."""


class Passes:
    """For one kernel, under its release and its options."""

    def __init__(self, kernel: Compiling) -> None:
        options = kernel.options
        on_cuda = options.get("arch") == "cuda"
        is_split = options.get("make_cpu_multithreading_loop") == "True" or (
            options.get("cpu_work_scheduling") == "PER_WORKER"
        )
        uses_llvm = options.get("arch") in ("x64", "arm64", "cuda", "amdgpu")
        derived = {
            "llvm": uses_llvm,
            "cuda": on_cuda,
            "per_worker": is_split and not on_cuda,
            "stacks_by_task": kernel.release < (0, 8),
        }
        self._options = options | {name: str(value) for name, value in derived.items()}
        is_gradient = kernel.autodiff in ("reverse", "forward")
        has_task_cse = kernel.release >= (1, 3)

        self.printed_first: Final = ["frontend", "reverse_segments"] if kernel.autodiff == "reverse" else ["frontend"]
        self.lowering: Final = ["frontend_type_check", "lower_ast"]
        self.typing: Final = ["eliminate_immutable_local_vars", "type_check", "bit_loop_vectorize", "lower_matrix_ptr"]
        if not uses_llvm:
            self.typing.remove("bit_loop_vectorize")
        if options.get("force_scalarize_matrix") == "True":
            self.typing.extend(["scalarize", "die"])

        self.before_offload: Final[list[Phase]] = []
        passes = ["handle_external_ptr_boundary"]
        if kernel.autodiff == "validation" and self.is_on("debug"):
            passes += ["demote_atomics", "differentiation_validation_check"]
        if is_gradient:
            self.before_offload.append(Phase("pre_autodiff", [*passes, "demote_atomics"]))
            self.before_offload.append(Phase("post_autodiff", ["auto_diff"]))
            passes = []
        if self.is_on("check_out_of_bound"):
            passes.append("check_out_of_bound")
        if has_task_cse:
            passes.append("merge_global_ptrs")
        self.before_offload.append(Phase("simplify_II", [*passes, "flag_access"]))

        passes = ["cse_offloaded_tasks"] if has_task_cse and self.is_on("opt_level") else []
        self.after_offload: Final = Phase("simplify_III", [*passes, "flag_access"])

        self.sub_passes: Final = {
            1: "extract_constant",
            3: "unreachable_code_elimination+binary_op_simplify",
            4: "constant_fold",
            5: "die",
            6: "alg_simp",
            7: "loop_invariant_code_motion",
            8: "die",
            9: "simplify",
            10: "die",
            11: "per_task_cse" if has_task_cse else "whole_kernel_cse",
            12: "cfg_optimization",
        }
        """One iteration of `full_simplify`, by the numbers of its dumps."""
        self.plain_simplify: Final = ["constant_fold", "die", "simplify"]
        """What `full_simplify` runs, with no dumps, when `advanced_optimization` is off."""

    def is_on(self, option: str) -> bool:
        return self._options.get(option, "True") not in ("False", "0")

    def after(self, heading: int) -> Heading | None:
        """The next that runs, after that place in `HEADINGS`."""
        return next((each for each in HEADINGS[heading + 1 :] if self.is_on(each.option)), None)

    def against_profile(self, profile: Iterable[Sequence[str]]) -> str | None:
        """How the passes that Quadrants' own profiler saw depart from these. It lists each once, as it first ran."""
        called = _callees(profile)
        whole_kernel = [*self.printed_first[1:], *self.lowering, *self.typing, "full_simplify"]
        for phase in self.before_offload:
            whole_kernel += phase.before
        whole_kernel += ["offload", *self.after_offload.before]
        whole_kernel = [name for name in dict.fromkeys(whole_kernel) if name not in _NOT_PROFILED]
        ran = [name for name in called.get("compile_to_offloads", ()) if name != "determine_ad_stack_size"]
        for seen, expected in zip([*ran, None], [*whole_kernel, None], strict=False):
            if seen != expected:
                return misplaced(seen, expected)
        known = {
            "full_simplify": _each(self.sub_passes.values()),
            "offload_to_executable": {"full_simplify", *_each(heading.passes for heading in HEADINGS)},
        }
        for caller, names in known.items():
            for name in called.get(caller, ()):
                if name not in names:
                    return f"`{caller}` runs `{name}`, which is new"
        return None


def place_of(heading: str, previous: int) -> int | None:
    """In `HEADINGS`, of a heading that follows the one at `previous`. None if it is unknown, or out of order."""
    if heading == TASK_START:
        return 0
    for at in range(previous + 1, len(HEADINGS)):
        if HEADINGS[at].text == heading:
            return at
        if not HEADINGS[at].option:
            break
    return None


def may_end_task(place: int) -> bool:
    return all(each.option for each in HEADINGS[place + 1 :])


def misplaced(seen: str | None, expected: str | None) -> str:
    if seen is None:
        return f"`{expected}` does not run"
    return f"`{seen}` runs where `{expected}` is expected" if expected else f"`{seen}` is new"


def _each(joined: Iterable[str]) -> set[str]:
    return {name for names in joined for name in names.split("+")}


def _callees(profile: Iterable[Sequence[str]]) -> dict[str, Sequence[str]]:
    """The functions that each function calls."""
    called: dict[str, dict[str, None]] = {}
    for *callers, name in profile:
        if callers and name not in _CHANGE_NOTHING:
            called.setdefault(callers[-1], {})[name] = None
    return {caller: list(names) for caller, names in called.items()}


def absent_from(release: tuple[int, ...]) -> tuple[str, ...]:
    return ("whole_kernel_cse",) if release >= (1, 3) else ("per_task_cse", "cse_offloaded_tasks", "merge_global_ptrs")


NAMES: Final = frozenset({
    "frontend", "reverse_segments", "frontend_type_check", "lower_ast", "eliminate_immutable_local_vars",
    "bit_loop_vectorize", "lower_matrix_ptr", "handle_external_ptr_boundary", "differentiation_validation_check",
    "auto_diff", "check_out_of_bound", "merge_global_ptrs", "offload", "cse_offloaded_tasks", "extract_constant",
    "unreachable_code_elimination", "binary_op_simplify", "constant_fold", "alg_simp", "loop_invariant_code_motion",
    "simplify", "per_task_cse", "whole_kernel_cse", "cfg_optimization", "codegen", "link_compiled_tasks",
    "optimize_module", "nvptx", "ptxas", "llc", *_each(heading.passes for heading in HEADINGS if heading.passes),
})  # fmt: skip
"""Of every pass that a step can have, in any release."""
