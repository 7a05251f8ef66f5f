"""Markdown tables, printed row by row."""

from collections.abc import Sequence


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(title: str, cells: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(cells)
    print("|" + "---|" * len(cells))
