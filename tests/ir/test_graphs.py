from itertools import combinations

from qdlab.ir.graph_control import control_graph
from qdlab.ir.graph_tasks import task_graph
from qdlab.ir.graphs import MOST_NODES, Scene
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Listing, Op, Role
from qdlab.trace import HostLoop
from qdlab.views.drawing import lay_out


def op(identity, kind, *operands, role=0, parent=NOWHERE, memory=(), level=-1):
    form = Form(f"%{DEF} = {kind}" + f" %{USE}" * len(operands), kind, role, memory, level)
    return Op(identity, form, operands, parent, 0, None)


def scene(ops, before=()):
    def parts(ops):
        return [Listing(ops, [str(each.id) for each in ops])] if ops else []

    return Scene(parts(before), parts(ops))


def edges(graph):
    return {(edge.tail, edge.head, edge.kind, edge.label) for edge in graph.edges}


def test_tasks_have_their_temporaries_and_the_back_edges_of_nested_loops():
    ops = [
        op(0, "task", role=Role.TASK, level=0),
        op(1, "tmp", role=Role.POINTER, parent=0, memory=("tmp+0",)),
        op(2, "store", 1, role=Role.WRITES, parent=0),
        op(3, "arg", role=Role.POINTER, parent=0, memory=("arg0",)),
        op(4, "store", 3, role=Role.WRITES, parent=0),
        op(5, "task", role=Role.TASK, level=1, memory=("tmp+0", "arg0")),
        op(6, "task", role=Role.TASK, level=0),
    ]
    graph = task_graph(scene(ops), [HostLoop("outer", -1), HostLoop("inner", 0)], {"arg0": "x"}, {})
    assert edges(graph) == {
        (0, 5, "flow", ""),
        (5, 6, "flow", ""),
        (0, 5, "data", "tmp+0"),
        (5, 5, "back", "do_while inner"),
        (6, 0, "back", "do_while outer"),
    }
    assert graph.nodes[0].lines[-1] == "writes tmp+0, x"


def test_control_flow_follows_loops_branches_and_breaks():
    ops = [
        op(0, "for", role=Role.LOOP),
        op(1, "test", parent=0),
        op(2, "if", 1, role=Role.BRANCH, parent=0),
        op(3, "break", role=Role.BREAK, parent=2),
        op(4, "work", parent=0),
        op(5, "after"),
    ]
    assert edges(control_graph(scene(ops))) == {
        (0, 1, "flow", ""),
        (1, 2, "flow", ""),
        (2, 3, "flow", "true"),
        (2, 4, "flow", "false"),
        (4, 0, "back", ""),
        (3, 5, "flow", "break"),
        (0, 5, "flow", "done"),
    }


def test_among_labelled_blocks_a_jump_upwards_is_not_always_a_loop():
    def block(label, *targets):
        return [op(label, "label", role=Role.LABEL, parent=0), op(label + 1, "br", *targets, role=Role.JUMP, parent=0)]

    graph = control_graph(scene([op(9, "module"), op(0, "define", parent=9), *block(1, 5), *block(3), *block(5, 5, 3)]))
    assert edges(graph) == {(0, 5, "flow", ""), (5, 5, "back", "true"), (5, 3, "flow", "false")}


def test_a_large_graph_collapses_around_the_change():
    ops = [each for at in range(0, 6000, 2) for each in (op(at, "for", role=Role.LOOP), op(at + 1, "work", parent=at))]
    changed = scene([*ops[:4001], op(4001, "rest", parent=4000), *ops[4002:]], before=ops)
    graph = control_graph(changed)
    assert len(graph.nodes) <= MOST_NODES
    assert any(node.lines == ("~ %4001 = rest",) for node in graph.nodes)


def test_many_tasks_fold_and_no_two_boxes_overlap():
    graph = task_graph(
        scene([op(at, "task", role=Role.TASK, level=0) for at in range(500)]), [HostLoop("c", -1)], {}, {}
    )
    drawing = lay_out(graph)
    assert drawing.boxes[-1].lines == ("442 later tasks",)
    assert len(drawing.arrows) == len(graph.edges)
    for a, b in combinations(drawing.boxes, 2):
        assert a.y + a.height <= b.y or b.y + b.height <= a.y or a.x + a.width <= b.x or b.x + b.width <= a.x
