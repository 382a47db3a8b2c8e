"""`--skip` turns a pass off with the option that guards it."""

import pytest
from programs import program

import qdlab
from qdlab.compilers.quadrants import passes
from qdlab.compilers.quadrants.skipping import Skipping

SUM = """
    x = qd.field(qd.i32, 64)
    total = qd.field(qd.i32, ())
    @qd.kernel
    def add():
        for i in x:
            v = qd.Vector([x[i], i])
            qd.atomic_add(total[None], (v * 2).sum() * 1)
    add()
    print(total[None])
"""


def names(trace):
    return {name for step in trace.kernel().steps for name in step.name.split("+")}


@pytest.fixture(scope="module")
def whole():
    return qdlab.explore(program(SUM))


@pytest.mark.parametrize(
    "skip",
    [
        ("cfg_optimization", "make_thread_local", "detect_read_only", "cache_loop_invariant_global_vars"),
        ("make_cpu_multithreaded_range_for+type_check", "demote-dense-struct-fors", "per_task_cse"),
        ("alg_simp", "scalarize+die"),
    ],
)
def test_the_skipped_passes_do_not_run(whole, skip):
    trace = qdlab.explore(program(SUM), skip=skip, init="fast_math=False")
    gone = {name.partition("+")[0].replace("-", "_") for name in skip}
    assert gone <= names(whole) and not gone & names(trace)
    assert (trace.verdict, trace.stdout, trace.skipped) == ("agrees", "4032\n", skip)
    assert trace.kernel().options["fast_math"] == "False" and names(whole) <= passes.NAMES
    assert [note.split("`")[1] for note in trace.notes if "was skipped with `qd.init(" in note] == [
        name.partition("+")[0].replace("-", "_") for name in skip
    ]


def test_a_note_names_the_option_and_what_else_it_turns_off():
    assert Skipping(["per_task_cse"], "1.6.0").notes() == [
        "`per_task_cse` was skipped with `qd.init(opt_level=0)`, which also turns off `cse_offloaded_tasks`, "
        "`cfg_optimization`."
    ]
    assert Skipping(["make_cpu_multithreaded_range_for"], "1.3.3").options == ["make_cpu_multithreading_loop=False"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("constant_fold", "has no option that turns `constant_fold` off"),
        ("frontend_type_check+lower_ast", "has no option that turns `frontend_type_check` off"),
        ("cfg_optimisation", "has no pass `cfg_optimisation`; did you mean `cfg_optimization`"),
    ],
)
def test_a_pass_that_cannot_be_skipped_is_refused(name, said):
    with pytest.raises(qdlab.QdlabError, match=said):
        qdlab.explore(program(SUM), skip=name)
