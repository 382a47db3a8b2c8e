"""What a cell takes from the notebook, and gives back. One real IPython kernel serves all the tests."""

import textwrap

import pytest
from jupyter_client.manager import start_new_kernel


@pytest.fixture(scope="module")
def cell():
    manager, client = start_new_kernel()

    def run(code, fails=False):
        said = []

        def hear(message):
            content = message["content"]
            said.extend([content["text"]] if message["msg_type"] == "stream" else content.get("traceback", []))

        code = textwrap.dedent(code).lstrip("\n")
        reply = client.execute_interactive(code, output_hook=hear, timeout=120, allow_stdin=False, stop_on_error=False)
        assert (reply["content"]["status"] == "error") == fails, "\n".join(said)
        return "".join(said)

    run("%load_ext qdlab\nimport qdlab, numpy as np, quadrants as qd")
    yield run
    client.stop_channels()
    manager.shutdown_kernel()


def test_arrays_are_written_back_in_place_and_new_names_come_back(cell):
    cell("base = np.zeros(6, np.float32); view = base[:4]; gain = 2.5\ndef offset(): return 1")
    said = cell("""
        %%qdkernel
        made = qd.Vector.field(2, qd.i32, 2)
        @qd.kernel
        def fill(a: qd.types.ndarray(), by: qd.f32) -> qd.i32:
            for i in a:
                a[i] = i * gain + by
            made[1] = [3, 4]
            print("from the kernel")
            return 7
        count = fill(view, offset())
    """)
    assert said == "from the kernel\n"
    said = cell("print(base.tolist(), made.tolist(), count, qdlab.last().verdict)")
    assert said == "[1.0, 3.5, 6.0, 8.5, 0.0, 0.0] [[0, 0], [3, 4]] 7 agrees\n"


def test_definitions_and_fields_of_earlier_magic_cells(cell):
    cell("""
        %%qdkernel
        counts = qd.field(qd.i32, 3)
        @qd.func
        def step(v):
            return v + 2
        @qd.kernel
        def bump():
            for i in counts:
                counts[i] = step(counts[i])
        bump()
    """)
    cell("%%qdkernel\nbump()\nbump()")
    assert cell("print(counts, qdlab.last().kernel().launch_count)") == "[6 6 6] 2\n"


def test_fields_kernels_and_classes_of_plain_cells(cell):
    cell("""
        qd.init(qd.cpu)
        heights = qd.field(qd.f32, 3)
        heights.fill(1)
        @qd.kernel
        def lift(by: qd.f32):
            for i in heights:
                heights[i] += by
        @qd.data_oriented
        class Counter:
            def __init__(self):
                self.n = qd.field(qd.i32, ())
            @qd.kernel
            def tick(self):
                self.n[None] += 1
        counter = Counter()
    """)
    cell("%%qdkernel\nlift(2)\ncounter.tick()")
    assert cell("print(heights.to_numpy(), counter.n[None], qdlab.last().verdict)") == "[3. 3. 3.] 1 agrees\n"


def test_errors_name_the_line_in_the_margin_and_the_next_cell_works(cell):
    said = cell("%%qdkernel\n@qd.kernel\ndef bad():\n    x = nowhere\nbad()", fails=True)
    assert "line 4" in said
    assert "qdlab/" not in said
    assert (
        cell("%%qdkernel --no-chek\npass", fails=True)
        == "qdlab: There is no option --no-chek; did you mean --no-check?"
    )
    assert cell("%%qdkernel\nprint(6 * 7)") == "42\n"


def test_a_name_that_cannot_travel_is_explained(cell):
    cell("import threading; lock = threading.Lock()")
    assert "`lock` could not be passed to the cell" in cell("%%qdkernel\nlock.acquire()", fails=True)


def test_the_tools_rerun_a_cell_on_what_it_was_given_and_write_nothing_back(cell):
    cell("""
        qd.init(qd.cpu)
        tally, weights, BIG = np.float32([3]), qd.Vector.field(2, qd.f32, 1), 1e8
        weights[0] = [1, 2]
        @qd.func
        def absorbed(v):
            return (v + BIG) - BIG
    """)
    cell("""
        %%qdkernel
        @qd.kernel
        def add(a: qd.types.ndarray()):
            a[0] = absorbed(a[0]) + weights[0][1]
        add(tally)
        print(tally)
    """)
    said = cell("print(qdlab.compare(init=(None, 'fast_math=False')).table.rows[2][1:3], tally)")
    assert said == "('[5.]\\n', '[2.]\\n') [5.]\n"


def test_arrays_that_share_memory_still_share_it_in_a_cell(cell):
    cell("img = np.zeros((4, 3), np.int32); row = img[2]; column = img[::-1, 1]; other = img.copy()")
    said = cell("""
        %%qdkernel
        @qd.kernel
        def number(a: qd.types.ndarray(qd.i32, 2)):
            for i, j in a:
                a[i, j] = 10 * i + j
        number(img)
        print(row, column, other[2])
        row[0] = -1
        corner = img[2:, :2]
        fresh = np.arange(4)
        tail = fresh[2:]
    """)
    assert said == "[20 21 22] [31 21 11  1] [0 0 0]\n"
    cell("corner[0, 1] = 7; fresh[3] = 9")
    assert cell("print(img[2], column, tail)") == "[-1  7 22] [31  7 11  1] [2 9]\n"
    assert cell("%%qdkernel\ncorner[1, 0] = 5\nfresh[2] = 8\nprint(img[3], tail)") == "[ 5 31 32] [8 9]\n"
    assert cell("print(img[3], tail)") == "[ 5 31 32] [8 9]\n"
