"""Put a kernel's dumps in their true order, and name each by the passes that made it.

The names and the order are those of `transforms/compile_to_offloads.cpp` and `transforms/simplify.cpp`. The dumps'
own labels cannot be used: every simplify phase is called `simplify_I` there, and the log has headings, not names.
"""

import os
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from qdlab.compilers.quadrants.messages import LOG, Compiling
from qdlab.trace import Stage

_SUB_PASS: Final = re.compile(r"\.simplify_I_call(\d+)_iter(\d+)_(\d+)_(\w+)\.ir$")
_HEADING: Final = re.compile(
    rb"^(?:\x1b\[[\d;]*m)*\[I [^\]\n]*\] \[ir_printer\.cpp[^\]\n]*\] \[(.*)\] (.*):\s*?$", re.M
)
_UNDUMPED: Final = {"binary_op_simplify": "unreachable_code_elimination+binary_op_simplify"}
_SUB_PASSES: Final = (
    "extract_constant", "binary_op_simplify", "constant_fold", "die", "alg_simp", "loop_invariant_code_motion", "die",
    "simplify", "die", "per_task_cse", "cfg_optimization",
)  # fmt: skip
_TASK_START: Final = "Start offload_to_executable"
_TASK_PASSES: Final = {
    "Detect read-only accesses": "detect_read_only",
    "Atomics demoted I": "demote_atomics",
    "Cache loop-invariant global vars": "cache_loop_invariant_global_vars",
    "Dense struct-for demoted": "demote_dense_struct_fors+type_check",
    "Make CPU multithreaded range-for": "make_cpu_multithreaded_range_for+type_check",
    "No-access mesh-for demoted": "demote_no_access_mesh_fors+type_check",
    "Make thread local": "make_thread_local",
    "Make mesh thread local": "make_mesh_thread_local",
    "Make mesh block local": "make_mesh_block_local",
    "Make block local": "make_block_local",
    "Demote mesh statements": "demote_mesh_statements",
    "Atomics demoted II": "demote_atomics",
    "Remove range assumption": "remove_range_assumption",
    "Remove loop_unique": "remove_loop_unique",
    "Access lowered": "lower_access",
    "DIE": "die",
    "Access flagged III": "flag_access",
    "Operations demoted": "demote_operations",
    "Bit struct stores optimized": "optimize_bit_struct_stores",
    "Autodiff stack size determined": "determine_ad_stack_size",
}
_TASK_PHASES: Final = {
    "Simplified X": "simplify_X",
    "Simplified before lower access": "before_lower_access",
    "Simplified IV": "simplify_IV",
    "Scalarized": "scalarize",
}
_OPTIONAL: Final = {
    "Detect read-only accesses": "detect_read_only",
    "Cache loop-invariant global vars": "cache_loop_invariant_global_vars",
    "Dense struct-for demoted": "demote_dense_struct_fors",
    "Make CPU multithreaded range-for": "make_cpu_multithreading_loop",
    "No-access mesh-for demoted": "demote_no_access_mesh_fors",
    "Make thread local": "make_thread_local",
}
_GPU_ONLY: Final = ("Make mesh block local", "Make block local")


@dataclass(frozen=True)
class Snapshot:
    text: str
    stage: Stage
    phase: str
    name: str
    """The passes since the snapshot before. Empty if the compiler showed the same IR twice."""
    source: str = "dump"
    """`frontend` or `print` (from the log, with new ids and positions), `dump`, `renumbered` or `llvm`."""
    iteration: int | None = None
    task: int | None = None


_Snapshots = Generator[Snapshot | None, None, bool]


class Dumps:
    """Follows the folder that one compilation writes to, while it is being written."""

    def __init__(self, compiling: Compiling) -> None:
        self._folder = Path(compiling.folder)
        self._kernel = compiling
        self._name = ""
        self._log = b""
        self._log_offset = 0
        self.finished = False
        """Set by the owner when the compiler has returned or died."""
        self.running = "lower_ast"
        """The pass after the last snapshot: the one that was running, if the compiler died."""
        self.warnings: list[str] = []

    def snapshots(self) -> Iterator[Snapshot | None]:
        """Yields None whenever it has to wait for the compiler."""
        if (yield from self._front_end()) and (yield from self._whole_kernel()):
            yield from self._tasks()

    def _on(self, option: str) -> bool:
        return self._kernel.options.get(option, "True") not in ("False", "0")

    def _front_end(self) -> _Snapshots:
        while not (self.finished or self._find("_quadrants1.ll")):
            yield None
        for name in ("frontend", "reverse_segments")[: 1 + (self._kernel.autodiff == "reverse")]:
            if printed := self._next_print(whole=True):
                yield Snapshot(printed[1], "frontend", "frontend", name, "frontend")
        typing = ["eliminate_immutable_local_vars", "type_check", "bit_loop_vectorize", "lower_matrix_ptr"]
        if self._kernel.options.get("force_scalarize_matrix") == "True":
            typing += ["scalarize", "die"]
        return (
            yield from self._milestone("quadrants1", "frontend", "frontend", ["frontend_type_check", "lower_ast"])
        ) and (yield from self._milestone("before_simplify_I", "frontend", "frontend", typing))

    def _whole_kernel(self) -> _Snapshots:
        kernel = self._kernel
        if not (yield from self._phases("after_simplify_I", "simplify", [("simplify_I", [])], [])):
            return False
        phases: list[tuple[str, list[str]]] = []
        passes = ["handle_external_ptr_boundary"]
        if kernel.autodiff == "validation" and self._on("debug"):
            passes += ["demote_atomics", "differentiation_validation_check"]
        if kernel.autodiff in ("reverse", "forward"):
            phases += [("pre_autodiff", [*passes, "demote_atomics"]), ("post_autodiff", ["auto_diff"])]
            passes = []
        per_task_cse = kernel.release >= (1, 3)
        passes += ["check_out_of_bound"] * self._on("check_out_of_bound") + ["merge_global_ptrs"] * per_task_cse
        phases.append(("simplify_II", [*passes, "flag_access"]))
        if not (yield from self._phases("after_offload", "simplify", phases, ["offload"])):
            return False
        passes = ["cse_offloaded_tasks"] * (per_task_cse and self._on("opt_level")) + ["flag_access"]
        return (yield from self._phases("after_simplify_III", "offload", [("simplify_III", passes)], []))

    def _phases(self, end: str, stage: Stage, phases: list[tuple[str, list[str]]], then: list[str]) -> _Snapshots:
        """Simplify phases, each with the passes before it, and then more passes, up to the dump called `end`."""
        while not (self.finished or self._find(f"_{end}.ll")):
            yield None
        undumped: list[str] = []
        for phase, before in phases:
            if not self._on("advanced_optimization"):
                undumped += [*before, *self._plain_simplify()]
            elif not (yield from self._simplify(stage, phase, before)) and not self._find(f"_{end}.ll"):
                return False
        stage, phase = ("offload", "offload") if then else (stage, phases[-1][0])
        return (yield from self._milestone(end, stage, phase, undumped + then))

    def _plain_simplify(self) -> list[str]:
        return ["constant_fold", "die", "simplify"] if self._on("constant_folding") else ["simplify", "die"]

    def _milestone(self, dump: str, stage: Stage, phase: str, passes: list[str]) -> _Snapshots:
        name = "+".join(dict.fromkeys(passes))
        self.running = name or self.running
        while (text := self._whole(self._find(f"_{dump}.ll"))) is None:
            if self.finished:
                return False
            yield None
        yield Snapshot(text, stage, phase, name, "renumbered" if "offload" in passes else "dump")
        return True

    def _simplify(self, stage: Stage, phase: str, before: list[str], task: int | None = None) -> _Snapshots:
        """The dumps of the earliest `full_simplify` call that is left. False if they stop short of its end."""
        dumps = sorted(
            (int(found[1]), int(found[2]), int(found[3]), found[4], file)
            for file in os.listdir(self._folder)
            if (found := _SUB_PASS.search(file)) and file[: found.start()] == self._name
        )
        self.running = "+".join(before) or _SUB_PASSES[0]
        texts = ["", ""]
        for call, iteration, number, name, file in dumps:
            text = self._whole(self._folder / file) if call == dumps[0][0] else None
            if text is None:
                break
            (self._folder / file).unlink()
            passes = _UNDUMPED.get(name, name) if number else "+".join(before)
            yield Snapshot(text, stage, phase, passes, iteration=iteration or None, task=task)
            following = _SUB_PASSES[(number - (number > 1)) % len(_SUB_PASSES)]
            if following == "per_task_cse" and self._kernel.release < (1, 3):
                following = "whole_kernel_cse"
            self.running = _UNDUMPED.get(following, following)
            # The loop ends with the first iteration that changes nothing.
            texts = [texts[1], text] if name in ("start", _SUB_PASSES[-1]) else texts
            if name == _SUB_PASSES[-1] and texts[0] == text and (call, iteration + 1) not in {d[:2] for d in dumps}:
                return True
        return False

    def _tasks(self) -> _Snapshots:
        task, heading = -1, ""
        while True:
            finished = self.finished
            printed = self._next_print(whole=finished)
            if printed is None and not finished:
                yield None
                continue
            if printed is None or printed[0] == _TASK_START:
                lowered = task < 0 or (yield from self._llvm(task))
                if printed is None:
                    if not lowered:
                        yield from self._unfinished(heading, task)
                    return lowered
                task += 1
            earlier, (heading, text) = heading, printed
            phase = _TASK_PHASES.get(heading, "offload_to_executable")
            name = _TASK_PASSES.get(heading) or re.sub(r"\W+", "_", heading.lower())
            if heading == _TASK_START:
                name = ""
            elif heading == "DIE" and earlier != "Access lowered":
                phase, name = "scalarize", "scalarize+die"
            elif heading in _TASK_PHASES and self._on("advanced_optimization"):
                yield from self._simplify("lowering", phase, [], task)
                name = ""
            elif heading in _TASK_PHASES:
                name = "+".join(self._plain_simplify())
            if task < 0:
                yield Snapshot(text, "offload", "simplify_III", name, "print")
            else:
                yield Snapshot(text, "lowering", phase, name, "print", task=task)

    def _unfinished(self, heading: str, task: int) -> _Snapshots:
        """The compiler stopped inside a task: give what it dumped, and work out which pass came next."""
        phase = {"Remove loop_unique": "before_lower_access", "Operations demoted": "simplify_IV"}.get(heading)
        if heading == "DIE" and any(_SUB_PASS.search(file) for file in os.listdir(self._folder)):
            phase = "scalarize"
        if phase:
            return (yield from self._simplify("lowering", phase, [], task))
        on_cpu = self._kernel.options.get("arch") != "cuda"
        order = [
            _TASK_START,
            *(h for h in _TASK_PASSES if self._on(_OPTIONAL.get(h, "")) and not (on_cpu and h in _GPU_ONLY)),
        ]
        after_phase = {"Simplified before lower access": "lower_access", "Simplified IV": "optimize_bit_struct_stores"}
        if heading == "Bit struct stores optimized":
            self.running = "scalarize+type_check+codegen"
        elif heading in order[:-1]:
            self.running = _TASK_PASSES[order[order.index(heading) + 1]]
        else:
            self.running = after_phase.get(heading, "codegen")
        return False

    def _llvm(self, task: int) -> _Snapshots:
        for file in os.listdir(self._folder):
            if re.fullmatch(rf"{re.escape(self._name)}_kernel_{task}_.*_llvm\.ll", file):
                yield Snapshot(
                    _decode((self._folder / file).read_bytes()), "lowering", "llvm", "codegen", "llvm", task=task
                )
                self.running = "LLVM's own passes"
                return True
        return False

    def _find(self, suffix: str) -> Path | None:
        return next((self._folder / file for file in os.listdir(self._folder) if file.endswith(suffix)), None)

    @staticmethod
    def _whole(path: Path | None) -> str | None:
        data = path.read_bytes() if path else b""
        return _decode(data) if data.endswith(b"\n}\n") else None

    def _next_print(self, *, whole: bool) -> tuple[str, str] | None:
        """The next heading and IR in the log. Unless that is `whole`, only a later heading shows that one is over."""
        while True:
            heading = _heading(self._log, 0)
            following = heading and _heading(self._log, heading.end())
            if not following and self._read_log():
                continue
            if not heading or not (following or whole):
                return None
            end = following.start() if following else len(self._log)
            body, _, after = self._log[heading.end() : end].rpartition(b"\n}\n")
            self.warnings += _warnings(self._log[: heading.start()] + after)
            self._name = self._name or _decode(heading[1])
            self._log = self._log[end:]
            if body and _decode(heading[1]) == self._name:  # a `real_func` is printed under its own name
                return _decode(heading[2]), _decode(body[body.find(b"kernel {") :]) + "\n}\n"

    def _read_log(self) -> bool:
        with open(self._folder / LOG, "rb") as log:
            log.seek(self._log_offset)
            more = log.read(max(1 << 16, len(self._log)))
        self._log += more
        self._log_offset += len(more)
        return bool(more)


def _heading(log: bytes, start: int) -> re.Match[bytes] | None:
    """The log of a large kernel has hundreds of megabytes, and a plain search gets through them far sooner."""
    while (mark := log.find(b"[ir_printer.cpp", start)) >= 0:
        if found := _HEADING.match(log, log.rfind(b"\n", 0, mark) + 1):
            return found
        start = mark + 1
    return None


def _decode(data: bytes) -> str:
    return data.decode(errors="replace")


def _warnings(between_prints: bytes) -> list[str]:
    return re.findall(r"\[[WE] [^\]\n]*\] \[[^\]\n]*\] (.*)", re.sub(r"\x1b\[[\d;]*m", "", _decode(between_prints)))
