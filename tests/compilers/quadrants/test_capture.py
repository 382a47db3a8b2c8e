import os
import subprocess
import sys

import pytest
from programs import explore, need_release, program

import qdlab
from qdlab.compilers.quadrants import releases

SCALE = """
    @qd.func
    def twice(v):
        v = v * 2
        return v
    @qd.kernel
    def scale(a: qd.types.ndarray(ndim=1)):
        for i in a:
            a[i] = twice(a[i]) + 0
    a = np.ones(4, np.float32)
    scale(a)
    print(a)
"""


def test_steps_come_in_order_under_their_true_phases_with_source_lines():
    trace = explore(SCALE, no_check=True)
    steps = trace.kernel().steps
    assert (trace.verdict, trace.stdout, trace.ran_on) == ("unchecked", "[2. 2. 2. 2.]\n", "cpu")
    assert list(dict.fromkeys(step.stage for step in steps)) == ["frontend", "simplify", "offload", "lowering"]
    phases = list(dict.fromkeys(step.phase for step in steps))
    assert phases[:5] == ["frontend", "simplify_I", "simplify_II", "offload", "simplify_III"]
    assert [step.name for step in steps[-3:]] == ["codegen", "optimize_module", "llc"]
    assert {"alg_simp", "constant_fold", "lower_access", "make_thread_local"} < {step.name for step in steps}
    last = [step for step in steps if step.language == "quadrants"][-1]
    assert {op.where.line for op in last.ops if op.form.kind == "global store"} == {10, 11}  # the bound, and `a[i]`
    assert 6 in {op.where.line for op in steps[2].ops if op.form.kind == "mul"}
    assert not any(step.executed for step in steps)


def test_twins_instantiations_methods_and_several_inits():
    trace = explore("""
        @qd.data_oriented
        class Tank:
            def __init__(self):
                self.level = qd.field(qd.i32, 2)
            @qd.kernel
            def pour(self, amount: qd.template()):
                for i in self.level:
                    self.level[i] += amount
        @qd.kernel
        def one() -> qd.i32:
            return 1
        @qd.kernel
        def same() -> qd.i32:
            return 1
        tank = Tank()
        tank.pour(1), tank.pour(2), tank.pour(2), one(), same()
        qd.init(qd.cpu, fast_math=False)
        one()
    """)
    assert [kernel.label for kernel in trace.kernels] == ["pour", "pour #2", "one", "same", "one #2"]
    assert [kernel.launch_count for kernel in trace.kernels] == [1, 2, 1, 1, 1]
    assert [kernel.options["fast_math"] for kernel in trace.kernels] == ["True"] * 4 + ["False"]
    assert {kernel.verdict for kernel in trace.kernels} == {"agrees"}
    assert len(trace.kernel("same").steps) == len(trace.kernel("one").steps)
    assert trace.kernel().launches[0].values[0].name == "self.level"
    assert trace.stderr == ""


def test_kernels_in_imported_modules_and_arguments(tmp_path):
    (tmp_path / "shapes.py").write_text(
        "import quadrants as qd\n@qd.kernel\ndef area(r: qd.f32) -> qd.f32:\n    return r * r\n"
    )
    (tmp_path / "main.py").write_text("import sys\nimport shapes\nprint(shapes.area(float(sys.argv[1])))\n")
    trace = qdlab.explore(tmp_path / "main.py", argv=["3"])
    assert (trace.stdout, trace.verdict) == ("9.0\n", "agrees")
    assert set(trace.sources) == {"main.py", "shapes.py"}


def test_capture_changes_no_result(tmp_path):
    path = tmp_path / "draw.py"
    path.write_text(program("""
        @qd.kernel
        def draw() -> qd.f32:
            print("inside")
            return qd.random() / 3
        print(draw(), draw())
    """, "random_seed=5, offline_cache=False"))  # fmt: skip
    plain = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True).stdout
    assert qdlab.explore(path).stdout.split() == [
        w for line in plain.splitlines() if "[Quadrants]" not in line for w in line.split()
    ]


CACHED = """
    @qd.kernel(fastcache=True)
    def fast(a: qd.types.ndarray(qd.i32, 1)):
        a[0] += 1
    worst = qd.field(qd.f32, ())
    @qd.kernel
    def highest(losses: qd.types.ndarray(qd.f32, 1)):
        for i in range(3):
            qd.atomic_max(worst[None], losses[i])
    a, worst[None] = np.zeros(1, np.int32), -np.inf
    fast(a), highest(np.full(3, -np.inf, np.float32))
    print(a, worst[None])
    print(fast._primal.src_ll_cache_observations.cache_loaded, highest._primal.fe_ll_cache_observations.cache_hit)
    qd.reset()
"""


def test_a_cache_folder_that_the_program_names_works_and_swallows_no_step(tmp_path):
    path, release = tmp_path / "cached.py", need_release("1.3.0")
    path.write_text(program(CACHED, f"fast_math=False, offline_cache_file_path={str(tmp_path / 'cache')!r}"))
    cold, warm = (qdlab.explore(path, quadrants=release) for _ in range(2))
    assert [trace.stdout.splitlines()[1] for trace in (cold, warm)] == ["False False", "True True"]
    for trace in (cold, warm):
        assert [kernel.verdict for kernel in trace.kernels] == ["agrees", "miscompiled"]
        assert trace.worst.workaround == "make_thread_local=False"
    assert [len(kernel.steps) for kernel in cold.kernels] == [len(kernel.steps) for kernel in warm.kernels]
    # What was compiled to confirm the workaround did not get into the program's cache.
    environment = os.environ | {"PYTHONPATH": releases.folder_for(release, print) or ""}
    plain = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True, env=environment).stdout
    assert plain.splitlines()[-2] == warm.stdout.splitlines()[0]
    assert plain.endswith("True\n")


def test_a_file_has_the_default_cache_and_print_ir_prints_nothing(tmp_path):
    again = "qd.init(arch=qd.cpu, offline_cache=True, print_ir=True)"
    body = f"{CACHED}    {again}\n    fast(a)\n    qd.field(qd.i32, 2).fill(1), qd.field(qd.i32, 2)[0]\n"
    source = program(f"{body}    print(fast._primal.src_ll_cache_observations.cache_loaded, qd.cfg.print_ir)\n")
    (tmp_path / "cached.py").write_text(source)
    for trace, hits in ((qdlab.explore(source), False), (qdlab.explore(tmp_path / "cached.py"), True)):
        assert (trace.failure, trace.stdout.splitlines()[1:]) == (None, ["False False", f"{hits} True"])
        assert [kernel.name for kernel in trace.kernels] == ["fast", "highest", "fast"]


def test_a_program_that_reads_what_print_ir_prints_gets_it():
    body = """
        import os, tempfile
        x = qd.field(qd.i32, ())
        @qd.kernel
        def double(n: qd.i32):
            x[None] = n + n
        with tempfile.TemporaryFile("w+") as file:
            screen = os.dup(1)
            os.dup2(file.fileno(), 1)
            double(4)
            os.dup2(screen, 1)
            file.seek(0)
            text = file.read()
        print("global store" in text, "get_addr" in text, x[None])
    """
    trace = explore(body, "print_ir=True")
    assert (trace.stdout, trace.verdict) == ("True False 8\n", "agrees")
    assert len(trace.kernel().steps) == len(explore(body).kernel().steps)


def test_a_dry_run_of_init_and_the_programs_environment_are_left_alone(monkeypatch):
    monkeypatch.setenv("QD_OFFLINE_CACHE", "1")
    trace = explore("""
        import os
        print(qd.init(_test_mode=True, log_level="warn").log_level, os.environ["QD_OFFLINE_CACHE"])
    """)
    assert (trace.failure, trace.stdout) == (None, "warn 1\n")


def test_asking_for_cuda_says_where_it_ran():
    trace = qdlab.explore(program(SCALE).replace("qd.cpu", "qd.cuda"), no_check=True)
    assert trace.stdout == "[2. 2. 2. 2.]\n"
    assert trace.ran_on.startswith(("cuda", "cpu (emulating the GPU grid)"))


def test_a_definition_alone_runs_on_made_up_arguments():
    trace = explore("""
        @qd.kernel
        def shift(a: qd.types.ndarray(qd.f32, 1), by: qd.f32):
            for i in a:
                a[i] += by
        @qd.kernel
        def far(a: qd.types.ndarray(qd.f32, 1)) -> qd.f32:
            return a[9]
    """)
    assert [kernel.verdict for kernel in trace.kernels] == ["agrees", "undecided"]
    assert "made-up arguments" in trace.message


def test_a_definition_that_does_not_say_enough_asks_for_a_launch():
    trace = explore("@qd.kernel\ndef vague(a: qd.template()):\n    pass\n")
    assert (trace.verdict, trace.failure.kind, trace.failure.where.line) == ("undecided", "no-launch", 4)
    assert "Add a launch of `vague`" in trace.message


def test_only_one_kernel():
    two = SCALE + "    @qd.kernel\n    def other():\n        pass\n    other()\n"
    assert [kernel.name for kernel in explore(two, kernel="other").kernels] == ["other"]
    with pytest.raises(qdlab.QdlabError, match="no kernel called 'scal'; it has scale, other"):
        explore(two, kernel="scal")


def test_a_simplification_that_ends_on_a_change_which_it_does_not_report_is_whole():
    trace = explore("""
        qd.init(qd.cpu, debug=True)
        a = qd.field(qd.i32, 10)
        @qd.kernel
        def never() -> qd.u1:
            return False and qd.u1(a[-1])
        never()
    """)
    assert trace.verdict == "agrees", trace.message


def test_a_task_that_becomes_empty_loses_no_steps():
    trace = explore(
        """
        marks = qd.field(qd.i32, 3)
        @qd.kernel
        def sure():
            a = 1
            b = 1
            a = b = a + b
            assert a == 2
            for i in marks:
                marks[i] = i
        sure()
        print(marks)
        """,
        "debug=True",
    )
    assert (trace.verdict, trace.stdout, trace.notes) == ("agrees", "[0 1 2]\n", [])
    steps = trace.kernel().steps
    assert [step.task for step in steps if step.language == "llvm"] == [1, None]
    assert {step.task for step in steps if step.phase == "simplify_IV"} == {0, 1}
