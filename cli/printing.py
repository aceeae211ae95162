"""Tables for the terminal. Users' text is printed as text: never as markup, never as an escape sequence."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Iterable[int] = ()) -> None:
    """`numbers` are the places of the columns to align right."""
    from shortlist.io.names import printable

    table, right = Table(box=box.SIMPLE_HEAD, show_edge=False), set(numbers)
    for at, name in enumerate(header):
        table.add_column(name, justify="right" if at in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 240
    console.print(table)
