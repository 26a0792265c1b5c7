"""Tables for a terminal. No cell is read as markup, and none holds a control character."""

import sys
from collections.abc import Collection, Iterable, Sequence

from enforcer.core.base.text import printable

_UNBOUNDED = 4000  # columns, for a pipe


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str | int]], long: Collection[str] = ()) -> None:
    """Print rows under their heads. Numbers go to the right, and ``long`` columns wrap on a narrow terminal."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, head in enumerate(heads):
        numeric = bool(cells) and isinstance(cells[0][index], int)
        table.add_column(head, justify="right" if numeric else "left", no_wrap=head not in long, overflow="fold")
    for row in cells:
        table.add_row(*(Text(printable(cell) if isinstance(cell, str) else f"{cell:,}") for cell in row))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _UNBOUNDED)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())
