"""The manifest, and the layout of a model folder."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.migrations.manifest import upgrade
from tfrl.specs.about import About
from tfrl.specs.contract import Contract
from tfrl.support.errors import InputError
from tfrl.support.files import levels, parse_versioned_json, read_bytes
from tfrl.support.text import shell_line

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
TEST_VECTORS = "test_vectors.npz"
FILES = {"onnx": "model.onnx", "savedmodel": "saved_model.pb", "litert": "model.tflite"}
RUNTIMES = {"onnx": "onnxruntime", "savedmodel": "tensorflow", "litert": "ai_edge_litert"}  # the package for each
POLICY_SIGNATURE = "serving_default"
DESCRIPTION_SIGNATURE = "description"  # TF Serving hands out no files, so clients ask the model for its manifest
MOST_VALUES = 100_000_000  # in one array of one decision
MOST_ARRAYS = 2000  # in an observation and an action together
MOST_ROWS = MOST_ACTION_VALUES = 1_000_000


class Manifest:
    """Data only: nothing that a manifest names is ever imported."""

    def __init__(self, text: str | bytes, origin: object) -> None:
        self.content = upgrade(parse_versioned_json(text, FORMAT_VERSION, origin))
        try:
            _check_spaces(self.content["spaces"])
            self.contract = contract_of(self.content)
            self.formats = [name for name in FILES if name in self.content["formats"]]
            self.batch_size: int | None = self.content["batch_size"]
            if self.batch_size is not None:
                _check_shape("batch_size", [self.batch_size], MOST_ROWS)
            for name, width in self.contract.state_layout.items():
                _check_shape(f"the state {name}", [width], MOST_VALUES)
            for name, info in (self.contract.inputs | self.contract.outputs).items():
                _check_shape(name, info.shape, MOST_VALUES)
        except InputError as error:
            raise InputError(f"{origin} is damaged or past a limit: {error}") from error
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError) as error:
            raise InputError(f"{origin} is damaged ({error!r}). Copy or export the version again.") from error

    @staticmethod
    def of_version(version: Path) -> "Manifest":
        return Manifest(read_bytes(version / MANIFEST), version / MANIFEST)


def contract_of(manifest: Mapping[str, Any]) -> Contract:
    """With the names, the units and the length of a step."""
    contract = Contract.from_json(manifest)
    return Contract(contract.spec.described(About.from_json(manifest)), contract.state_layout)


def public_part(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The copy inside each file. Those go to devices and clients, and an argument may be a key or a path."""
    kept = {name: value for name, value in manifest.items() if name not in ("env_args", "env_args_yaml")}
    kept |= {"vary": {kind: one for kind, one in kept["vary"].items() if kind != "args"}} if kept.get("vary") else {}
    kept |= {"verified_on": public_part(kept["verified_on"])} if "verified_on" in kept else {}
    return kept | {"has_env_args": bool(manifest.get("env_args"))}


def _check_spaces(stored: Mapping[str, Any]) -> None:
    """Goes by the declared shapes alone, before anything of their size is made."""
    observed, chosen, of_members = (_shapes_in(stored.get(part)) for part in ("observation", "action", "agents"))
    if len(observed) + len(chosen) > MOST_ARRAYS:
        raise InputError(f"its spaces have more than {MOST_ARRAYS:,} arrays. Join them into fewer, and export again.")
    for shape in observed + chosen + of_members:
        _check_shape("a space", shape, MOST_VALUES)
    _check_shape("the action", [sum(map(math.prod, chosen))], MOST_ACTION_VALUES)


def _shapes_in(spaces: Any) -> list[list[int]]:
    entries = (entry for level in levels(spaces) for entry in level if isinstance(entry, dict))
    return [entry["shape"] for entry in entries if entry.get("type") in ("box", "discrete")]


def _check_shape(name: str, shape: Sequence[int], most: int) -> None:
    is_shape = len(shape) <= 64 and all(type(size) is int and 0 <= size <= most for size in shape)
    if not is_shape or math.prod(shape) > most:
        raise InputError(
            f"{name} has the size {str(list(shape))[:80]}, and tfrl takes whole numbers that come to at most {most:,} "
            "values. Copy or export the version again."
        )


def describe(contract: Contract, batch_size: int | None, origin: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a manifest that is known before any file is written."""
    tensors = {
        side: {name: {"shape": [batch_size, *info.shape], "dtype": info.dtype} for name, info in infos.items()}
        for side, infos in (("inputs", contract.inputs), ("outputs", contract.outputs))
    }
    about = contract.spec.about or About()
    return {
        "format_version": FORMAT_VERSION,
        **origin,
        "batch_size": batch_size,
        "tensors": tensors,
        "step_seconds": about.step_seconds,
        "names": dict(about.names),
        "units": dict(about.units),
        **contract.to_json(),
    }


def versions(model_folder: Path) -> dict[int, Path]:
    """Everything that TF Serving would take for a version, oldest first."""
    entries = model_folder.iterdir() if model_folder.is_dir() else ()
    return dict(sorted((int(entry.name), entry) for entry in entries if entry.name.isascii() and entry.name.isdigit()))


def newest_version(model_folder: Path) -> Path | None:
    return next(reversed(versions(model_folder).values()), None)


def find_version(path: Path) -> Path:
    """`path` if it is a version, and its newest version if it is a model folder."""
    if (path / MANIFEST).is_file():
        return path
    if newest := newest_version(path):
        return newest
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file():
        raise InputError(f"{path} is a single file. This needs a whole version: name its folder.")
    if (path / "run.json").is_file():
        command = shell_line("python", "-m", "tfrl.export", path)
        raise InputError(f"{path} is a run, not an exported policy. Export it first: {command}")
    for run in sorted(path.glob("*/run.json"))[:1]:
        raise InputError(f"{path} is a folder of runs. Name one to evaluate or export, such as {run.parent}.")
    raise InputError(f"{path} is not an exported policy. Name a folder that holds {MANIFEST} or numbered versions.")
