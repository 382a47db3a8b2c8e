"""The value that a cell's last expression hands to the notebook."""

import numpy as np
import pytest
from programs import program

from qdlab import compilers
from qdlab.compilers.adapter import Program
from qdlab.compilers.python.notebook import Notebook
from qdlab.observer import Observer
from qdlab.options import Options


def last_value(body):
    notebook = Notebook({})
    compilers.explore(Program("<cell>", program(body), notebook=notebook), Options(), Observer(), None)
    return notebook.last_value


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@qd.kernel\ndef seven() -> qd.i32:\n    return 7\nseven()", 7),
        ("x = 1\n{'é': (x, 2.5)}  # a remark", {"é": (1, 2.5)}),
        ("'é' * 2;  # hidden", None),
        ("x = 3", None),
        ("1 / 0", None),
    ],
)
def test_plain_values(body, expected):
    assert last_value(body) == expected


def test_a_field_is_an_array():
    np.testing.assert_array_equal(last_value("f = qd.field(qd.i32, 2)\nf.fill(4)\nf"), [4, 4])


def test_an_object_comes_as_it_displays():
    shown = last_value("class Note:\n    def _repr_html_(self):\n        return '<b>hi</b>'\nNote()")
    assert shown._repr_mimebundle_()["text/html"] == "<b>hi</b>"
