"""Every format, and how to write, open and quantise it. A device reads this too, so modules load on first use."""

import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.export.quiet import quietly
from tfrl.runtime.loading import open_file
from tfrl.runtime.manifest import FILES
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import import_extra
from tfrl.support.legacy_keras import import_tf_agents


class Format(NamedTuple):
    """The functions that take a `Path` are given the first of `files`."""

    files: tuple[str, ...]  # patterns within a version's folder
    write: Callable[..., dict[str, Any]]  # takes the policy and a `Job`, and returns facts for the manifest
    open: Callable[[Path, Contract | None], PolicyFunction]  # in the runtime that will run it in production
    quantize: Callable[[Path, str, list[Arrays]], None] | None = None
    # For a file that may travel alone: adds the manifest and test vectors, and ends it with `BLANK_CHECKSUM`.
    attach: Callable[[Path, str, bytes], None] | None = None
    extends: str | None = None  # the format whose files this one adds to
    check_installed: Callable[[], object] = lambda: None
    check_contract: Callable[[Contract], object] = lambda _: None


def _lazy(name: str) -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(f"{__package__}.{name}")(*arguments)


_SAVED_MODEL = FILES["savedmodel"], "variables/*"
FORMATS = {
    "onnx": Format(
        (FILES["onnx"],),
        _lazy("onnx_format:write"),
        lambda path, _: open_file(path),
        _lazy("onnx_format:quantize"),
        _lazy("onnx_format:attach"),
    ),
    "savedmodel": Format(
        _SAVED_MODEL,
        _lazy("savedmodel_format:write"),
        lambda path, _: _lazy("savedmodel_format:SessionModel")(path.parent),
    ),
    "litert": Format(
        (FILES["litert"],),
        _lazy("litert_format:write"),
        lambda path, _: open_file(path),
        _lazy("litert_quantization:quantize"),
        _lazy("litert_format:attach"),
        check_installed=partial(import_extra, "ai_edge_litert", "The litert format", "litert"),
    ),
    "tf-agents": Format(
        _SAVED_MODEL,
        _lazy("tf_agents_format:write"),
        lambda path, contract: _lazy("tf_agents_format:LoadedByTFAgents")(path.parent, contract),
        extends="savedmodel",
        check_installed=partial(import_tf_agents, "The tf-agents format"),
        check_contract=_lazy("tf_agents_format:Interface"),
    ),
}


def open_format(version: Path, name: str, contract: Contract | None = None) -> PolicyFunction:
    """Only tf-agents needs the `contract`."""
    with quietly():
        return FORMATS[name].open(version / FORMATS[name].files[0], contract)
