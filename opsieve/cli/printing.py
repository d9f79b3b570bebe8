"""Lines and tables in which text stays text."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opsieve.errors import printable

out, err = Console(soft_wrap=True), Console(stderr=True, soft_wrap=True)


def plain(text: object, style: str = "") -> Text:
    """No markup, and control characters spelled out."""
    return Text(printable(text), style)


def say(text: object = "", style: str = "") -> None:
    out.print(plain(text, style))


def complain(problem: object) -> None:
    err.print(plain("opsieve: " + " ".join(str(problem).splitlines()), "red"))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    """A row is one line, unless it is too long for a terminal."""
    cells = [headers, *([" ".join(printable(cell).split()) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if out.is_terminal and sum(widths) + 2 * len(widths) > out.width:
        grid = Table(box=None, pad_edge=False)
        for header in headers:
            grid.add_column(header, justify="right" if header in numeric else "left", overflow="fold")
        for row in cells[1:]:
            grid.add_row(*map(Text, row))
        out.print(grid)
        return

    def padded(cell: str, header: str, width: int) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if header in numeric else cell + gap

    head, *lines = ("  ".join(map(padded, row, headers, widths)).rstrip() for row in cells)
    say(head, "bold")
    out.out(*lines, sep="\n", end="\n" * bool(lines), highlight=False)
