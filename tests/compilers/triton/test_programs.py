"""A Triton program runs unchanged, and what it compiles and launches gets into the trace."""

import os

import pytest
from triton_programs import ADD, GUILTY, LAUNCHED, PEAKS, explore, program

import qdlab


@pytest.fixture(scope="module")
def peaks():
    return explore(PEAKS)


def test_a_live_bug_gets_its_pass_and_is_gone_without_it(peaks):
    assert (peaks.verdict, peaks.guilty.name, peaks.stdout) == ("miscompiled", GUILTY, "-inf\n")
    assert peaks.ran_on == "cpu (emulating the GPU grid)"
    assert peaks.worst.locations[0].line == 9
    assert explore(PEAKS, skip=GUILTY).stdout == "3.0\n"


def test_every_pass_is_a_step_with_its_stage_and_the_user_s_lines(peaks):
    steps = {step.name: step for step in peaks.kernel().steps}
    names = ["frontend", "triton-combine", "tritongpu-coalesce", "convert-triton-gpu-to-llvm", "default<O3>", "nvptx"]
    assert [steps[name].stage for name in names] == ["frontend", "simplify", "offload", *["lowering"] * 3]
    for name in names:
        lines = {op.where.line for op in steps[name].ops if op.where}
        assert {10, 11} <= lines <= set(range(4, 12)), name
        assert "loc(" not in steps[name].text
        assert os.sep + "triton" + os.sep not in steps[name].text
    assert list(peaks.sources) == ["<source>"]


def test_a_layout_keeps_its_name(peaks):
    lines = {line for step in peaks.kernel().steps for line in step.lines if line.startswith("#blocked")}
    names, layouts = zip(*(line.split(" = ", 1) for line in lines), strict=True)
    assert len(set(names)) == len(set(layouts)) == len(lines) > 2


def test_specialisations_heuristics_tuples_and_a_kernel_in_another_module(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    (tmp_path / "kernels.py").write_text(
        program("""
            @triton.heuristics({"BLOCK": lambda given: triton.next_power_of_2(given["pair"][0].size)})
            @triton.jit
            def scale(pair, by, BLOCK: tl.constexpr):
                i = tl.arange(0, BLOCK)
                tl.store(pair[1] + i, tl.load(pair[0] + i) * by)
        """)
    )
    (tmp_path / "main.py").write_text(
        "import numpy as np\nfrom kernels import scale\n"
        "for x in (np.ones(8, np.float16), np.ones(4, np.int64)):\n"
        "    for by in (2, 3, 3):\n"
        "        scale[(1,)]((x, x), by)\n"
        "    print(x[0])\n"
    )
    trace = qdlab.explore(tmp_path / "main.py", arch="cpu")
    assert (trace.verdict, trace.complete, trace.stdout) == ("agrees", True, "18.0\n18\n"), trace.message
    assert [(each.label, each.launch_count) for each in trace.kernels] == [("scale", 3), ("scale #2", 3)]
    assert [each.options["BLOCK"] for each in trace.kernels] == ["8", "4"]
    assert {op.where.file for op in trace.kernel().steps[0].ops if op.where} == {"kernels.py"}
    assert any("TRITON_INTERPRET was ignored" in note for note in trace.notes)
    assert not (tmp_path / "cache").exists()


TUNED = """
@triton.autotune([triton.Config({"BLOCK": size}) for size in (3, 8, 16)], key=[])
@triton.jit
def clear(x_ptr, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 4)
    tl.store(x_ptr + tl.arange(0, BLOCK), 0)
x = np.ones(8, np.int32)
clear[(1,)](x)
print(x.sum())
"""


def test_autotune_takes_the_first_configuration_that_compiles_and_can_check_all():
    first = explore(TUNED)
    assert (first.verdict, first.stdout, first.kernel().launch_count) == ("agrees", "0\n", 1)
    assert any("BLOCK=8" in note and "--configs all" in note for note in first.notes)
    every = explore(TUNED, configs="all")
    assert [(each.options["BLOCK"], each.verdict) for each in every.kernels] == [("8", "agrees"), ("16", "user-error")]


def test_a_fault_in_a_late_launch_is_found_and_harms_nothing():
    trace = explore(ADD + "for n in [100] * 5 + [98, 99, 9999]:\n    add[(200,)](x, out, n, BLOCK=64)\nprint(out[9])")
    assert (trace.verdict, trace.stdout, trace.failure) == ("user-error", "16\n", None)
    assert trace.message.startswith("In launch 8,")


def test_a_launch_over_the_budget_is_not_called_right():
    trace = explore(LAUNCHED, budget=1e-4)
    assert (trace.verdict, trace.stdout) == ("undecided", "106\n")
    assert "--budget" in trace.message


@pytest.mark.parametrize(
    ("body", "verdict", "line", "said"),
    [
        (LAUNCHED.replace("BLOCK=64", "BLOCK=60"), "rejected", 6, "power of 2"),
        (LAUNCHED.replace("x + 7", "x.to(tl.float32).to(tl.float8e4nv).to(tl.float32)"), "rejected", 8, "--sm 89"),
        (ADD, "undecided", 4, "Add a launch of `add`"),
        (LAUNCHED + "1 / 0", "undecided", 12, "ZeroDivisionError"),
    ],
)
def test_what_stops_a_program_is_shown_at_its_line(body, verdict, line, said):
    trace = explore(body)
    assert (trace.verdict, trace.failure.where.line) == (verdict, line)
    assert said in trace.message


def test_a_kernel_that_spins_is_stopped():
    body = """
        @triton.jit
        def wait(flag_ptr):
            while tl.load(flag_ptr) == 0:
                tl.store(flag_ptr + 1, 1)
        wait[(1,)](np.zeros(2, np.int32))
    """
    trace = explore(body, timeout=5, no_check=True)
    assert (trace.failure.kind, trace.failure.where.line) == ("timeout", 8)


@pytest.mark.parametrize("poll", ["tl.atomic_add(count_ptr, 0)", "tl.load(count_ptr, volatile=True)"])
def test_a_barrier_of_the_whole_grid_is_named(poll):
    trace = explore(f"""
        @triton.jit
        def meet(count_ptr):
            tl.atomic_add(count_ptr, 1)
            while {poll} < 2:
                pass
        meet[(2,)](np.zeros(1, np.int32), num_warps=1)
    """)
    assert trace.verdict == "undecided"
    assert "blocks run one after another" in trace.message
    assert "at line 7 for a value that never comes" in trace.kernel().message


@pytest.mark.parametrize(("warps", "verdict"), [(1, "agrees"), (4, "undecided")])
def test_the_lanes_of_one_warp_all_load_before_any_stores(warps, verdict):
    trace = explore(f"""
        @triton.jit
        def append(length_ptr, out_ptr, N: tl.constexpr):
            length = tl.load(length_ptr)
            tl.store(out_ptr + length + tl.arange(0, N), 1)
            tl.store(length_ptr, length + N)
        append[(1,)](np.zeros(1, np.int32), np.zeros({32 * warps}, np.int32), {32 * warps}, num_warps={warps})
    """)
    assert trace.verdict == verdict, trace.message
    assert ("race" in trace.kernel().message) == (warps > 1)


@pytest.mark.parametrize("more", ["", ', reset_to_zero=["out_ptr"]', ', restore_value=["out_ptr"]'])
def test_a_sum_that_the_autotuner_would_pile_up_gets_a_warning(more):
    trace = explore(
        f"""
        @triton.autotune([triton.Config({{}}, num_warps=count) for count in (1, 2)], key=[]{more})
        @triton.jit
        def count(out_ptr):
            tl.atomic_add(out_ptr, 1)
        count[(3,)](out := np.zeros(1, np.int32))
        print(out[0])
    """,
        configs="all" if more else "first",
    )
    assert (trace.verdict, trace.stdout) == ("agrees", "3\n"), trace.message
    assert any("reset_to_zero" in each.message for each in trace.kernel().findings) == (not more)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"skip": "triton-combin"}, "the nearest is `triton-combine`"),
        ({"kernel": "sub"}, "no kernel called 'sub'; it has add"),
        ({"triton": "3.4.0"}, "from 3.5 on"),
        ({"triton": "no/such/build"}, "--triton takes a release"),
        ({"triton_options": "ptx_options='-x'"}, "--triton-options takes num_warps"),
    ],
)
def test_a_wrong_option_gets_one_sentence(options, said):
    with pytest.raises(qdlab.QdlabError, match=said):
        explore(LAUNCHED, no_check=True, **options)


def test_a_kernel_prints_in_order_and_a_failed_assertion_is_raised():
    trace = explore("""
        @triton.jit(debug=True)
        def show(x_ptr):
            tl.device_assert(tl.load(x_ptr) > 0, "not positive")
            tl.device_print("x", tl.load(x_ptr + tl.arange(0, 32)))
        print("before")
        show[(1,)](np.full(32, 5, np.int32), num_warps=1)
        try:
            show[(1,)](np.zeros(32, np.int32), num_warps=1)
        except RuntimeError as error:
            print(error)
    """)
    first, *printed, last = trace.stdout.splitlines()
    assert (first, printed) == ("before", [f"pid (0, 0, 0) idx ({lane:2}) x: 5" for lane in range(32)])
    assert "not positive" in last
    assert trace.verdict in ("agrees", "undecided")
    assert "not positive" in trace.message


def test_the_order_of_programs_at_an_atomic_does_not_pass_for_rounding_noise():
    trace = explore("""
        @triton.jit
        def append(lookup_ptr, out_ptr, count_ptr):
            i = tl.arange(0, 512)
            x = tl.load(lookup_ptr + 16 + (i - 256) % 16)
            tl.store(out_ptr + tl.atomic_add(count_ptr, 1) * 512 + i, x + tl.program_id(0))
        append[(3,)](np.linspace(0, 1, 32, dtype=np.float32), np.zeros(1536, np.float32), np.zeros(1, np.int32))
    """)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "convert-triton-gpu-to-llvm")
