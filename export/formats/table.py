"""Every format, and how to write, open and quantise it. A device reads this too, so modules load on first use."""

import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.export.c.host import find_compiler
from tfrl.export.fmu.variables import FMU, variables_of
from tfrl.export.quiet import quietly
from tfrl.runtime.loading import open_file
from tfrl.runtime.manifest import FILES
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.elements import observed_leaves
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, import_extra
from tfrl.support.legacy_keras import import_tf_agents


class Format(NamedTuple):
    """The functions that take a `Path` are given the first of `files`."""

    files: tuple[str, ...]  # patterns within a version's folder
    write: Callable[..., dict[str, Any]]  # takes the policy and a `Job`, and returns facts for the manifest
    open: Callable[[Path, Contract | None], PolicyFunction]  # in the runtime that will run it in production
    quantize: Callable[[Path, str, list[Arrays]], dict[str, Any] | None] | None = None  # may return newer facts
    # For a file that may travel alone: adds the manifest and test vectors, and ends it with `BLANK_CHECKSUM`.
    attach: Callable[[Path, str, bytes], None] | None = None
    extends: str | None = None  # the format whose files this one adds to
    check_installed: Callable[[], object] = lambda: None
    check_contract: Callable[[Contract], object] = lambda _: None


def _lazy(name: str, package: str = "tfrl.export.formats") -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(f"{package}.{name}")(*arguments)


def _check_fits_int32(contract: Contract) -> None:
    tensors = contract.inputs | contract.outputs
    for name, leaf in (observed_leaves(contract.spec) | contract.spec.action_leaves).items():
        if tensors[name].dtype == "int64" and max(-leaf.low.min(), leaf.high.max()) >= 2**31 - 1:
            raise InputError(f"On a microcontroller {name} is an int32, which its space exceeds. Narrow its bounds.")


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
    "c": Format(
        ("c/*",),
        _lazy("c_format:write"),
        _lazy("c_format:open_compiled"),
        extends="onnx",
        check_installed=find_compiler,
        check_contract=_check_fits_int32,
    ),
    "fmu": Format(
        (FMU,),
        _lazy("writing:write", "tfrl.export.fmu"),
        _lazy("running:RunningFmu", "tfrl.export.fmu"),
        extends="c",
        check_installed=partial(import_extra, "fmpy", "The fmu format", "fmu"),
        check_contract=variables_of,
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


# What each target puts in the place of the usual formats.
TARGETS = {
    "micro": {
        "litert": FORMATS["litert"]._replace(
            write=_lazy("litert_micro:write"),
            open=lambda path, _: _lazy("litert_micro:MicroFile")(path),
            quantize=_lazy("litert_micro:quantize"),
            check_installed=partial(import_extra, f"{__package__}.litert_micro", "--target micro", "micro"),
            check_contract=_check_fits_int32,
        )
    }
}


def with_bases(name: str) -> list[str]:
    """The formats that must be written for this one, and then itself."""
    base = FORMATS[name].extends if name in FORMATS else None
    return [*with_bases(base), name] if base else [name]


def format_for(name: str, target: str | None) -> Format:
    return (FORMATS | TARGETS.get(target or "", {}))[name]


def open_format(
    version: Path, name: str, contract: Contract | None = None, target: str | None = None
) -> PolicyFunction:
    """Only c, fmu and tf-agents need the `contract`."""
    with quietly():
        return format_for(name, target).open(version / FORMATS[name].files[0], contract)
