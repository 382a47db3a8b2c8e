"""Wrap Quadrants' compile and launch calls, so that the user's kernels are dumped and their launches recorded."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.following import Channel
from qdlab.compilers.python import whereabouts
from qdlab.compilers.python.script import flush_output
from qdlab.compilers.quadrants.messages import (
    ELSEWHERE,
    LACKING,
    LOG,
    Abandoned,
    Compiled,
    Count,
    Launched,
    Launching,
    Loaded,
    Replay,
    Request,
    Revisited,
    Settle,
    Time,
)
from qdlab.compilers.quadrants.worker import caches, device, dumping
from qdlab.compilers.quadrants.worker.building import Build, Builds
from qdlab.compilers.quadrants.worker.field_memory import FieldMemory
from qdlab.compilers.quadrants.worker.fields import Layouts, field_names, note_chunk_sizes
from qdlab.compilers.quadrants.worker.library import RELEASE, configured, core, impl, kernels, parameters_of, qd
from qdlab.compilers.quadrants.worker.python.kernel import Interpreter
from qdlab.compilers.quadrants.worker.recorder import Arguments, Recorder
from qdlab.compilers.quadrants.worker.replay import Replayable, replay, time_on_gpu
from qdlab.compilers.quadrants.worker.supply import Captured, Finish, Supply
from qdlab.compilers.quadrants.worker.tapes import Tapes
from qdlab.compilers.quadrants.worker.virtual import VirtualGpu
from qdlab.compilers.quadrants.worker.wrapping import member, report, wrap
from qdlab.languages.quadrants import layout
from qdlab.languages.quadrants.kernel import Checkpoint, Compiling, FieldName, Grid, Node

_SHOWN_OPTIONS: Final = (
    "arch", "debug", "check_out_of_bound", "default_fp", "default_ip", "fast_math", "opt_level",
    "advanced_optimization", "cfg_optimization", "flatten_if", "move_loop_invariant_outside_if",
    "detect_read_only", "cache_loop_invariant_global_vars", "demote_dense_struct_fors", "demote_no_access_mesh_fors",
    "make_cpu_multithreading_loop", "cpu_work_scheduling", "cpu_max_num_threads", "make_thread_local",
    "make_block_local",
    "real_matrix_scalarize", "force_scalarize_matrix", "ad_stack_experimental_enabled", "ad_stack_size",
    "random_seed",
)  # fmt: skip
_SUFFIXES: Final = {"reverse": ".grad", "forward": ".forward"}


@dataclass
class _Call:
    """A call of `Kernel.launch_kernel` that is under way."""

    kernel: Any
    key: Any
    native: Any
    build: Build
    arguments: tuple[Any, ...]
    finish: Finish | None = None


class Hooks:
    def __init__(self, request: Request, channel: Channel, folder: str) -> None:
        self.inventing = False
        """Set while kernels are launched on arguments of our own."""
        self.captured: dict[int, Captured] = {}
        self.skipped: dict[str, None] = {}
        """The user's kernels that `--kernel` left out."""
        self.caches: Final = caches.Caches(folder, owns_output=not request.is_guest)
        self._request, self._channel, self._folder = request, channel, folder
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._beacon = whereabouts.Beacon(folder)
        self._builds = Builds()
        self._recorder = Recorder(folder)
        self._supply = Supply(request, channel, self._recorder, self.captured)
        self._tapes = Tapes()
        self._elsewhere: set[str] = set()
        self._layouts = Layouts()
        self._call: _Call | None = None
        self._count = 0
        self._pending: list[Captured] = []
        """Those that await a verdict."""
        self._has_settled = False
        """In this stretch."""
        self._all_threads = core.CompileConfig().cpu_max_num_threads
        self.virtual: Final = VirtualGpu(request.virtual_sm, is_hidden=request.is_guest and request.arch == "auto")
        note_chunk_sizes()
        wrap(kernels.Kernel, "launch_kernel", self._launch_from_python)
        wrap(core.Program, "compile_kernel", self._compile)
        wrap(core.Program, "launch_kernel", self._launch)
        wrap(core.SNodeTreeCxx, "destroy_snode_tree", self._destroy)

    def wants(self, function: Any) -> bool:
        if self._request.kernel is not None and self._request.kernel in (function.__name__, function.__qualname__):
            return True
        if str(function.__module__).partition(".")[0] in ("quadrants", "qdlab"):
            return False
        if self._request.kernel is not None:
            self.skipped[function.__name__] = None
        return self._request.kernel is None

    def _launch_from_python(
        self, original: Callable[..., Any], kernel: Any, key: Any, native: Any, *rest: Any, **named: Any
    ) -> Any:
        with self._lock:
            outer = self._call, self._recorder.arguments
            self._call = self._recorder.arguments = call = None
            if self.wants(kernel.func) and os.getpid() != self._pid:
                self._note_elsewhere(kernel.func.__qualname__)
            elif self.wants(kernel.func):
                self._call = call = _Call(kernel, key, native, self._builds.of(native), rest[1:])
                known = self.captured[call.build.number] if call.build.number is not None else None
                if known and known.is_resting:
                    known.revisit()
                    self._pending.append(known)
                    self._channel.send(Revisited(known.compiling.kernel))
                if self._request.budget and self._can_record() and (known is None or known.is_wanted):
                    self._recorder.arguments = Arguments()
            arguments = self._recorder.arguments
            try:
                return original(kernel, key, native, *rest, **named)
            finally:
                self._call, self._recorder.arguments = outer
                self.caches.forget_build()
                if call and call.finish and arguments:
                    call.finish([value for _, value in sorted(arguments.returns.items())])

    def _note_elsewhere(self, name: str) -> None:
        if name not in self._elsewhere:
            self._elsewhere.add(name)
            with open(os.path.join(self._folder, ELSEWHERE), "ab") as file:
                file.write(f"{name}\n".encode())

    @staticmethod
    def _can_record() -> bool:
        return impl.get_runtime().prog.config().arch in (qd.cpu, qd.cuda)

    def _compile(self, original: Callable[..., Any], program: Any, config: Any, caps: Any, native: Any) -> Any:
        call = self._call
        compile_kernel = partial(original, program, config, caps)
        if call is None or call.build.number is not None or native is not call.native:
            is_ours = call is not None and native is call.native  # a twin, which is being dumped
            with configured(print_ir=config.print_ir and (is_ours or self.caches.reads_ir())):
                return compile_kernel(native)
        if not self.caches.reads_ir():
            return self._capture(call, config, compile_kernel)
        own = compile_kernel(native)
        self._capture(call, config, compile_kernel, is_compiled=True, cache=caches.OFFLINE if own.cache_hit else None)
        return own

    def _capture(
        self,
        call: _Call,
        config: Any,
        compile_kernel: Callable[[Any], Any],
        *,
        is_compiled: bool = False,
        cache: str | None = None,
    ) -> Any:
        """If the kernel `is_compiled` already, only its twin is traced."""
        dumping.wait_for_reader([each.compiling.folder for each in self._pending])
        build, native = call.build, self._twin(call) if is_compiled else call.native
        call.native, call.build = native, self._builds.of(native)
        build.number = call.build.number = self._count
        ir = native.to_string()
        compiling = self._describe(call, config, ir)
        replayable = Replayable(native, compiling.loops, FieldMemory({}, {}), Arguments())
        self.captured[self._count] = Captured(compiling, replayable, Interpreter(call.kernel, compiling, ir))
        self._pending.append(self.captured[self._count])
        self._count += 1
        os.mkdir(compiling.folder)
        Path(compiling.folder, LOG).touch()
        self._channel.send(compiling)
        start = time.perf_counter()
        # A program that asks for that file itself keeps it.
        optimised = config.arch == qd.cpu and not (self._request.is_guest or config.print_kernel_llvm_ir_optimized)

        def dumped(kernel: Any) -> Any:
            try:
                return dumping.compile_into(
                    Path(compiling.folder), partial(compile_kernel, kernel), optimised=optimised
                )
            except Exception:
                self._channel.send(Abandoned(compiling.kernel))
                raise

        result = dumped(native) if self.caches.are_on and not is_compiled else None
        if result is None or result.cache_hit:
            traced, cache = (self._twin(call), caches.OFFLINE) if result else (native, cache)
            # A kernel whose body equals an earlier one's would come from the cache in memory, with no dumps.
            # `random_seed` is part of the cache's key, and no pass reads it.
            with configured(random_seed=config.random_seed ^ self._count, offline_cache=False):
                fresh = dumped(traced)
            result = result or fresh
        seconds, profile = time.perf_counter() - start, dumping.profile(Path(self._folder))
        callees = self._builds.callees(native, Path(compiling.folder, LOG))
        if compiling.autodiff != "none" or callees:
            dumps = [dump.read_text(errors="replace") for dump in Path(compiling.folder).glob("*_after_offload.ll")]
            dumps += [callee.text for callee in callees.values()]
            compiling.nodes, compiling.fields = self._fields(call, "".join([ir, *dumps]))
        compiled = Compiled(compiling.kernel, seconds, compiling.nodes, compiling.fields, callees, cache)
        compiled.profile, compiled.building_seconds = profile, self.caches.building_seconds
        self._channel.send(compiled)
        return result

    def _twin(self, call: _Call) -> Any:
        if (twin := self.caches.twin(call.kernel, call.key)) is None:
            report(
                LACKING, "a kernel came from Quadrants' cache, and could not be built again. Set `offline_cache=False`"
            )
        return twin or call.native

    def _fields(self, call: _Call, ir: str) -> tuple[dict[int, Node], list[FieldName]]:
        nodes = self._layouts.used_by(ir)
        names = [parameter.name for parameter in parameters_of(call.kernel)]
        arguments = dict(zip(names, call.arguments, strict=False))
        return nodes, field_names(call.kernel.func, arguments, nodes)

    def _describe(self, call: _Call, config: Any, ir: str) -> Compiling:
        kernel = call.kernel
        nodes, fields = self._fields(call, ir)
        levels = member(kernel, "graph_do_while_levels", (), since=(1, 1))
        loops = [(level.cond_cpp_arg_id, level.parent_id) for level in levels]
        whole_kernel_repeats = not loops and getattr(kernel, "graph_do_while_arg", None) is not None
        if whole_kernel_repeats:  # up to 1.0
            loops = [(kernel._graph_do_while_cpp_arg_id, -1)]
        autodiff = kernel.autodiff_mode.name.lower()
        unknown = next((node for node in nodes.values() if node.kind not in layout.KINDS), None)
        flags = member(kernel, "checkpoint_yield_on_cpp_arg_ids", (), since=(1, 1, 3))
        checkpoints = list(map(Checkpoint, call.build.checkpoints, flags))
        unrecordable = (
            f"it ran on {config.arch.name}, and launches are recorded only on the CPU and CUDA (try --arch cpu)"
            if not self._can_record()
            else f"it uses a `{unknown.kind}` layout (S{unknown.id}), which is not executed"
            if unknown
            else "it has a `qd.checkpoint` that is not made of loops alone, which is not executed"
            if len(checkpoints) != len(member(kernel, "checkpoint_yield_on_args", (), since=(1, 1)))
            else None
        )
        options = {name: getattr(config, name) for name in _SHOWN_OPTIONS if hasattr(config, name)}
        return Compiling(
            kernel=self._count,
            name=kernel.func.__name__ + _SUFFIXES.get(autodiff, ""),
            folder=os.path.join(self._folder, str(self._count)),
            release=RELEASE,
            autodiff=autodiff,
            options={name: str(getattr(value, "name", value)) for name, value in options.items()},
            parameters=call.build.parameters,
            nodes=nodes,
            fields=fields,
            loops=loops,
            level_marks=call.build.level_marks,
            outer_level=0 if whole_kernel_repeats else -1,
            serial_loops=call.build.serial_loops,
            threads_chosen=config.cpu_max_num_threads != self._all_threads,
            never_activated=call.build.never_activated,
            stops_gradients=call.build.stops_gradients,
            unrecordable=unrecordable,
            invented=self.inventing,
            checkpoints=checkpoints,
            grid=Grid(self.virtual.most_blocks(config, call.native), config.default_gpu_block_dim),
        )

    def _launch(self, original: Callable[..., Any], program: Any, compiled: Any, context: Any) -> None:
        call = self._call
        if call and call.build.number is None:  # it was never compiled
            compile_kernel = partial(program.compile_kernel, program.config(), program.get_device_caps())
            cache = caches.FAST if self.caches.has_loaded else caches.KEPT
            self._capture(call, program.config(), compile_kernel, is_compiled=True, cache=cache)
        if call is None or call.build.number is None:
            return original(program, compiled, context)
        captured = self.captured[call.build.number]
        captured.launches += 1
        captured.replayable.compiled = compiled
        with self._beacon.launching(whereabouts.Running(call.build.number, captured.launches)):
            return self._record(call, captured, partial(original, program, compiled, context), context)

    def _record(self, call: _Call, captured: Captured, run: Callable[[], None], context: Any) -> None:
        arguments = self._recorder.arguments
        is_first, captured.has_launched = not captured.has_launched, True
        if is_first and device.on_cuda():
            run = partial(self._load, captured.compiling, run)
        compiling = captured.compiling
        if arguments is None or compiling.unrecordable:
            captured.is_wanted = False
            run()
            return flush_output() if call.kernel.has_print else None
        if is_first:
            fields = FieldMemory(compiling.nodes, self._layouts.addresses(compiling.nodes))
            captured.replayable.fields, captured.replayable.arguments = fields, arguments
        head = Launching(compiling.kernel, captured.launches)
        head.resume = member(context, "resume_from_checkpoint", -1, since=(1, 1))
        self._tapes.pair(head, compiling.autodiff, call.kernel.func, call.arguments)
        call.finish = self._supply.launch(captured, head, call.arguments, run)
        return None

    def _load(self, compiling: Compiling, launch: Callable[[], None]) -> None:
        folder = Path(f"{compiling.folder}.ptx")

        def send(modules: list[str], profile: str) -> None:
            self._channel.send(Loaded(compiling.kernel, modules, profile))

        dumping.load_into(folder, launch, send)

    def _destroy(self, original: Callable[..., Any], *arguments: Any) -> None:
        self.settle(may_replay=False)
        original(*arguments)

    def settle(self, *, final: bool = False, may_replay: bool = True) -> None:
        """Let qdlab check the kernels so far while they can still be replayed, before their fields or runtime go."""
        with self._lock:
            self._layouts = Layouts()
            self._ask_for_verdicts(final=final, may_replay=may_replay)

    def end_stretch(self, *, insists: bool) -> bool:
        """For a program that goes on. False if there was nothing to judge, unless it `insists`."""
        with self._lock:
            if not (self._pending or self._has_settled or insists):
                return False
            resting = self._pending
            if self._ask_for_verdicts(final=True, may_replay=True):
                self.caches.forget_code()
            for each in resting:
                each.is_resting = True
            self._has_settled, self._tapes = False, Tapes()
            self._supply = Supply(self._request, self._channel, self._recorder, self.captured)
            return True

    def _ask_for_verdicts(self, *, final: bool, may_replay: bool) -> bool:
        """Whether a launch was replayed for them."""
        flush_output()
        pending, self._pending = self._pending, []
        if os.getpid() != self._pid or not (pending or final):
            return False
        self._has_settled = True
        for each in pending:
            self._supply.send_latest(each)
            each.is_wanted = False
        counts = {each.compiling.kernel: Count(each.launches, each.too_large) for each in pending}
        self._channel.send(Settle(counts, final))
        has_replayed = False
        while isinstance(request := self._channel.recv(), Replay | Time):
            is_refused = isinstance(request, Replay) and not may_replay
            has_replayed |= isinstance(request, Replay) and may_replay
            self._channel.send(None if is_refused else self._answer(request))
        return has_replayed

    def _answer(self, request: Replay | Time) -> Launched | float | None:
        kernel = self.captured[request.launch.kernel].replayable
        try:
            with dumping.silenced():
                if isinstance(request, Time):
                    return time_on_gpu(request.launch, kernel, self._recorder)
                with self.virtual.unoptimised(request.unoptimised):
                    return replay(request, kernel, self._recorder)
        except RuntimeError:  # the compiler, or the GPU, fails under that option
            return None
