"""Writes each benchmark's table into the manual, between `<!-- scoreboard NAME -->` and `<!-- end -->`."""

import importlib
import re
from pathlib import Path

from benchmarks.scoreboard import picture, store

PAGES = (store.ROOT / "docs" / "results.md", store.ROOT / "saved_models" / "README.md")
_PLACE = re.compile(r"(<!-- scoreboard (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def section(name: str) -> str:
    if not (results := store.load(name)):
        return f"*`python -m benchmarks {name}` has not been run.*"
    table = importlib.import_module(f"benchmarks.{name}").table(store.rows(name))
    commits = ", ".join(dict.fromkeys(f"`{one['commit']}`" for one in results))
    machines = "; ".join(dict.fromkeys(one["machine"] for one in results))
    return f"{table}\n\n*`python -m benchmarks {name}`, at {commits}, on {machines}.*"


def filled(page: Path) -> str:
    return _PLACE.sub(lambda place: f"{place[1]}\n{section(place[2])}\n\n{place[3]}", page.read_text("utf-8"))


def write() -> None:
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    picture.draw(store.ROOT / "docs" / "results.png")
