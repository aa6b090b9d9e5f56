"""TF Serving's configuration, and the commands that start and query the server."""

import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfrl.export.checks.audit import read_test_vectors
from tfrl.runtime.integrity import check_version
from tfrl.runtime.manifest import FILES, MANIFEST, TEST_VECTORS, Manifest, find_version, versions
from tfrl.support.errors import InputError

IMAGE = "tensorflow/serving:2.20.0"  # the release whose operations exports are held to
PLATFORM = "linux/amd64"  # the only one that the image is built for
MODELS_CONFIG = "models.config"


@dataclass
class Model:
    name: str
    folder: Path
    pinned: set[int] = field(default_factory=set)
    labels: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]*[A-Za-z0-9][A-Za-z0-9_.-]*", self.name):
            raise InputError(
                f"{self.name!r} cannot be a model's name in a URL. Give one of letters, digits, '_', '-' and '.', "
                f"as in {shlex.quote(f'policy={self.folder}')}."
            )
        find_version(self.folder)
        if (self.folder / MANIFEST).exists():
            version = self.folder.resolve()
            if not version.name.isdecimal():
                raise InputError(f"{self.folder} is a version. Move it to MODEL_DIR/1, and name MODEL_DIR.")
            name = version.parent.name if self.name == version.name else self.name
            flags = shlex.join([f"{name}={version.parent}", "--pin", f"{name}:{version.name}"])
            raise InputError(f"{self.folder} is a version. Name its model folder in its place: {flags}")

    def served(self) -> dict[int, Path]:
        """The versions that the server will load: all, or those that are pinned or labelled."""
        existing = versions(self.folder)
        numbers = sorted((self.pinned or set(existing)) | set(self.labels.values()))
        for number in numbers:
            if number not in existing:
                raise InputError(f"{self.folder} has no version {number}. It has {', '.join(map(str, existing))}.")
            if not (existing[number] / FILES["savedmodel"]).is_file():
                raise InputError(
                    f"{existing[number]} has no SavedModel, so the server could not start. Move that version out of "
                    "the folder, and serve one that was exported with savedmodel among its formats."
                )
        return {number: existing[number] for number in numbers}

    def check(self) -> None:
        for version in self.served().values():
            check_version(version, Manifest.of_version(version))


def models_config(models: list[Model]) -> str:
    lines = ["model_config_list {"]
    for model in models:
        lines += ["  config {", f'    name: "{model.name}"', f'    base_path: "/models/{model.name}"']
        lines.append('    model_platform: "tensorflow"')
        # An episode stays on the version that it began with, and a control loop's may never end. So none is unloaded.
        numbers = " ".join(f"versions: {number}" for number in model.served())
        policy = f"specific {{ {numbers} }}" if model.pinned else "all {}"
        lines.append(f"    model_version_policy {{ {policy} }}")
        lines += [f'    version_labels {{ key: "{label}" value: {number} }}' for label, number in model.labels.items()]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def docker_command(models: list[Model], config_folder: Path) -> str:
    """Without batching, under which one client's wrong request fails those that it is merged with."""
    words = ["docker", "run", "--rm", "--platform", PLATFORM, "-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"]
    for source, target in [*((model.folder, f"/models/{model.name}") for model in models), (config_folder, "/config")]:
        # --mount is parsed as CSV, so a path with a comma or a quote is quoted within it.
        field = f"source={source.resolve()}"
        field = '"{}"'.format(field.replace('"', '""')) if re.search('[,"\r\n]', field) else field
        words += ["--mount", f"type=bind,{field},target={target},readonly"]
    words += [IMAGE, f"--model_config_file=/config/{MODELS_CONFIG}", "--model_config_file_poll_wait_seconds=5"]
    # Otherwise the server rejects a whole config whose new label names a version that is not loaded yet.
    words.append("--allow_version_labels_for_unavailable_models=true")
    return shlex.join(words)


def example_request(model: Model) -> str:
    """A REST body with a real observation, for the version that answers by default."""
    version = [*model.served().values()][-1]
    manifest = Manifest.of_version(version)
    vectors = read_test_vectors(version / TEST_VECTORS, manifest)
    inputs = {name: vectors[name][: manifest.batch_size or 1] for name in manifest.contract.inputs}
    rounded = {
        name: np.char.mod("%.7g", rows).astype(float) if rows.dtype.kind == "f" else rows
        for name, rows in inputs.items()
    }
    return json.dumps({"inputs": {name: rows.tolist() for name, rows in rounded.items()}})


def curl_command(model: Model, body: str | Path) -> str:
    data = f"@{body.resolve()}" if isinstance(body, Path) else body
    return shlex.join(["curl", "-d", data, f"http://127.0.0.1:8501/v1/models/{model.name}:predict"])
