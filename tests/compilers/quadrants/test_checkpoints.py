"""Kernels that yield at a `qd.checkpoint` and resume from one."""

from programs import assert_every_step_agrees, explore

START = """
    Cell, Row = qd.types.ndarray(qd.i32, 0), qd.types.ndarray(qd.i32, 1)
    def cell(value):
        made = qd.ndarray(qd.i32, ())
        made.fill(value)
        return made
    row, full, never = qd.ndarray(qd.i32, 5), cell(0), cell(0)
"""


def test_a_yield_skips_the_rest_and_resuming_skips_the_start():
    trace = explore(f"""{START}
    @qd.kernel(graph=True, checkpoints=True)
    def stages(row: Row, used: Cell, full: Cell, never: Cell):
        for i in row:
            row[i] += 1
        with qd.checkpoint(7, yield_on=full):
            for i in range(used[()]):
                row[i] += 10
            for i in range(1):
                full[()] = row[0] < 15
        with qd.checkpoint(3, yield_on=never):
            for i in range(used[()] + 1):
                row[i] += 100
        qd.loop_config(serialize=True)
        for i in range(5):
            row[i] += 1000
    arguments = row, cell(2), full, never
    print(stages(*arguments).checkpoint, row.to_numpy())
    print(stages.resume(*arguments, from_checkpoint=7).checkpoint, row.to_numpy())
    print(stages.resume(*arguments, from_checkpoint=3).checkpoint, row.to_numpy())
    """)
    assert trace.stdout.splitlines() == [
        "7 [11 11  1  1  1]",
        "None [1121 1121 1101 1001 1001]",
        "None [2221 2221 2201 2001 2001]",
    ]
    assert_every_step_agrees(trace, ["stages"])


def test_resuming_skips_only_in_the_first_round_of_a_loop():
    trace = explore(f"""{START}
    @qd.kernel(graph=True, checkpoints=True)
    def rounds(row: Row, left: Cell, full: Cell):
        while qd.graph.do_while(left):
            for i in row:
                row[i] += 1
            with qd.checkpoint(0, yield_on=full):
                for _ in range(1):
                    left[()] -= 1
                    full[()] = left[()] == 4
            for i in row:
                row[i] += 100
    arguments = row, cell(6), full
    print(rounds(*arguments).yielded, row[0])
    print(rounds.resume(*arguments, from_checkpoint=0).yielded, row[0])
    """)
    assert trace.stdout.splitlines() == ["True 102", "False 505"]
    assert_every_step_agrees(trace, ["rounds"])


def test_a_checkpoint_with_a_branch_is_not_guessed_at():
    trace = explore(f"""{START}
    @qd.kernel(graph=True, checkpoints=True)
    def branching(row: Row, full: Cell):
        with qd.checkpoint(0, yield_on=full):
            if row[0] == 0:
                row[1] = 5
    branching(row, full)
    """)
    assert trace.verdict == "undecided"
    assert "`qd.checkpoint` that is not made of loops alone" in trace.message
