"""Text in columns."""

from collections.abc import Container, Sequence


def print_table(rows: Sequence[Sequence[str]], right: Container[int] = (), indent: int = 0) -> None:
    """`right` holds the numbers of the columns that are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print(" " * indent + "  ".join(cells).rstrip(), flush=True)
