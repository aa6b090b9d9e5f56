"""What the benchmarks' tables are made of."""

from collections.abc import Iterable, Sequence
from typing import Any

Row = dict[str, Any]
Ratios = dict[str, list[float]]  # for each task, those of `over_rival`
NOT_RUN = "not run"


def pick(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def listed(rows: Iterable[Row], figure: str, style: str = ".1f", **wanted: Any) -> str:
    """That figure of every row that fits, which is usually one for each seed."""
    values = [row[figure] for row in pick(rows, **wanted) if figure in row]
    return ", ".join(format(value, style) for value in values).replace("-", "\N{MINUS SIGN}") or NOT_RUN


def markdown(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    first, *rest = ("| " + " | ".join(cells) + " |" for cells in [headings, *lines])
    return "\n".join([first, "|" + "---|" * len(headings), *rest])


def over_rival(rows: Iterable[Row], cost: str, **wanted: Any) -> list[float]:
    """Each seed's cost over the least of those rows that have no seed, which are rules. Its sign does not matter."""
    own = [row for row in pick(rows, **wanted) if cost in row]
    rules = [abs(row[cost]) for row in own if "seed" not in row]
    return [abs(row[cost]) / min(rules) for row in own if "seed" in row and rules]
