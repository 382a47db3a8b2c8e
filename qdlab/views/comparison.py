"""Two runs' results, side by side."""

from typing import Final, NamedTuple

from qdlab.views import files, phrases

_WIDEST_CELL: Final = 44
_MOST_LINES: Final = 12


class Row(NamedTuple):
    name: str
    first: str
    second: str
    same: bool

    def excerpt(self) -> "Row":
        """Long texts are cut to the lines from where they part."""
        a, b = self.first.splitlines(), self.second.splitlines()
        if max(len(a), len(b)) <= _MOST_LINES:
            return self._replace(first=self.first.rstrip(), second=self.second.rstrip())
        start = next(
            (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), max(min(len(a), len(b)) - 1, 0)
        )
        first, second = ("\n".join(lines[start : start + _MOST_LINES]) for lines in (a, b))
        return Row(f"{self.name}, from line {start + 1}", first, second, self.same)


class Table(NamedTuple):
    labels: tuple[str, str]
    rows: list[Row]

    def text(self) -> str:
        lines = [("", "", *self.labels)]
        for row in map(Row.excerpt, self.rows):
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
        return phrases.printable("\n".join(f"{m:1} {n:<{name}}  {a:<{first}}  {b}".rstrip() for m, n, a, b in lines))

    def html(self) -> str:
        return files.template("comparison.html").render(labels=self.labels, rows=map(Row.excerpt, self.rows))
