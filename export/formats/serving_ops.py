"""The operations that a SavedModel may use: those that TF Serving 2.20 has, less what is random or calls Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

_LINES = Path(__file__).with_suffix(".txt").read_text().splitlines()[1:]  # written by list_serving_ops.py
ATTRIBUTES = {op: set(attributes) for op, *attributes in map(str.split, _LINES)}


def unsupported_ops(nodes: Iterable[Any]) -> list[str]:
    """What a stock server could not run, among these NodeDefs."""
    problems = set()
    for node in nodes:
        if node.op not in ATTRIBUTES:
            problems.add(node.op)
        elif node.op.startswith("Xla") or ("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b):
            problems.add("a function compiled with XLA")
        else:
            newer = {name for name in node.attr if not name.startswith("_")} - ATTRIBUTES[node.op]
            problems |= {f"{node.op} with {name}" for name in newer}
    return sorted(problems)
