"""Two runs' results, side by side."""

from typing import Final, NamedTuple

from qdlab.text import printable
from qdlab.trace import Row, Trace
from qdlab.views import phrases

_WIDEST_CELL: Final = 60
_MOST_LINES: Final = 12


def excerpt(row: Row) -> Row:
    """Long texts are cut to the lines from where they part."""
    a, b = row.first.splitlines(), row.second.splitlines()
    if max(len(a), len(b)) <= _MOST_LINES:
        return row._replace(first=row.first.rstrip(), second=row.second.rstrip())
    start = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), max(min(len(a), len(b)) - 1, 0))
    first, second = ("\n".join(lines[start : start + _MOST_LINES]) for lines in (a, b))
    return Row(f"{row.name}, from line {start + 1}", first, second, row.same)


class Table(NamedTuple):
    labels: tuple[str, str]
    rows: list[Row]

    @classmethod
    def of(cls, paired: Trace) -> "Table":
        first, second = paired.sides
        verdicts = phrases.accusation(first), phrases.accusation(second)
        return cls((first.label, second.label), [Row("verdict", *verdicts, len(set(verdicts)) == 1), *paired.outcomes])

    def text(self) -> str:
        lines = [("", "", *self.labels)]
        for row in map(excerpt, self.rows):
            a, b = row.first.splitlines() or [""], row.second.splitlines() or [""]
            for at in range(max(len(a), len(b))):
                lines.append(
                    (
                        " ≠"[not row.same and not at],
                        "" if at else row.name,
                        "".join(a[at : at + 1]),
                        "".join(b[at : at + 1]),
                    )
                )
        name, first = (min(max(len(line[column]) for line in lines), _WIDEST_CELL) for column in (1, 2))
        return printable("\n".join(f"{m:1} {n:<{name}}  {a:<{first}}  {b}".rstrip() for m, n, a, b in lines))
