"""One JSON file of results for each benchmark. A result names its commit, its machine and the code that it measured."""

import ast
import fcntl
import hashlib
import json
import os
import platform
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "benchmarks" / "results"
Result = dict[str, Any]


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def fingerprint(paths: Sequence[str]) -> str:
    """It changes with what the code does, and not with its comments, docstrings or layout."""
    digest = hashlib.sha256()
    for name in git("ls-files", *paths).splitlines():
        content = (ROOT / name).read_bytes()
        if name.endswith(".py"):
            content = ast.unparse(_WithoutDocstrings().visit(ast.parse(content))).encode()
        digest.update(content)
    return digest.hexdigest()[:12]


def machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    versions = f"Python {platform.python_version()}, TensorFlow {metadata.version('tensorflow')}"
    return f"{processor}, {os.cpu_count()} cores, {versions}"


def load(name: str) -> list[Result]:
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else []


def rows(name: str) -> list[dict[str, Any]]:
    return [one["case"] | one["figures"] for one in load(name)]


def save(name: str, result: Result, cases: list[dict[str, Any]]) -> None:
    """In place of that case's last result. Those of cases that no longer exist are dropped."""
    FOLDER.mkdir(exist_ok=True)
    lock = os.open(FOLDER, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = [one for one in load(name) if one["case"] in cases and one["case"] != result["case"]]
        lines = [json.dumps(one) for one in sorted([*kept, result], key=lambda one: cases.index(one["case"]))]
        (draft := FOLDER / f"{name}.draft").write_text("[\n" + ",\n".join(lines) + "\n]\n")
        draft.replace(FOLDER / f"{name}.json")
    finally:
        os.close(lock)


def current(name: str, code: Sequence[str]) -> list[Result]:
    return [one for one in load(name) if one["code"] == fingerprint(code)]
