"""Writes each benchmark's table into the manual, between `<!-- scoreboard NAME -->` and `<!-- end -->`."""

import importlib
import re
from pathlib import Path

from benchmarks.scoreboard import store

PAGES = (store.ROOT / "docs" / "results.md",)
_PLACE = re.compile(r"(<!-- scoreboard (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def section(name: str) -> str:
    if not (results := store.load(name)):
        return f"*`python -m benchmarks {name}` has not been run.*"
    table = importlib.import_module(f"benchmarks.{name}").table([one["case"] | one["figures"] for one in results])
    commits = ", ".join(dict.fromkeys(f"`{one['commit']}`" for one in results))
    machines = "; ".join(dict.fromkeys(one["machine"] for one in results))
    return f"{table}\n\n*`python -m benchmarks {name}`, at {commits}, on {machines}.*"


def filled(page: Path) -> str:
    return _PLACE.sub(lambda place: f"{place[1]}\n{section(place[2])}\n\n{place[3]}", page.read_text("utf-8"))


def write() -> None:
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
