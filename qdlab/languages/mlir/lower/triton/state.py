"""What a running program keeps among the machine's words."""

from qdlab.languages.mlir.lower.translator import Translator
from qdlab.languages.mlir.triton import words
from qdlab.run.cpu import control
from qdlab.run.cpu.builder import Lane


def word(t: Translator, number: int) -> Lane:
    """Its real address."""
    return t.lasting("words", lambda: control.words(t.code)) + 8 * number


def grid_size(t: Translator, axis: int) -> Lane:
    return t.code.load("i64", word(t, words.GRID + axis))


def program_id(t: Translator, axis: int) -> Lane:
    number = t.code.load("i64", word(t, words.PROGRAM))
    for faster in range(axis):
        number = number.op("udiv", grid_size(t, faster))
    return number.op("urem", grid_size(t, axis))


def note_lane(t: Translator) -> None:
    t.code.store(t.positions[0] if t.positions else t.code.constant(0), word(t, words.LANE))


def add_effort(t: Translator, lanes: int) -> None:
    place = word(t, words.EFFORT)
    t.code.store(t.code.load("i64", place) + lanes, place)
