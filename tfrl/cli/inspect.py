"""`tfrl inspect`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tfrl.cli.parsing import Parser, Report
from tfrl.support.errors import InputError


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "source",
        metavar="VERSION",
        help="a version, a model folder, a lone .onnx or .tflite file, or a server's address",
    )


def run(options: Namespace) -> Report:
    from tfrl.export.report import overview
    from tfrl.runtime.loading import is_address, load_policy, open_checked
    from tfrl.runtime.manifest import Manifest, find_version

    if is_address(path := options.source):
        # A SavedModel describes itself as it was before it was verified.
        manifest: dict[str, Any] = {"verification": {}} | load_policy(path).manifest
    else:
        path = Path(path) if Path(path).is_file() else find_version(Path(path))
        manifest = (open_checked(path)[1] if path.is_file() else Manifest.of_version(path)).content
    try:
        return manifest, f"{path}\n\n{overview(manifest)}"
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The manifest of {path} is damaged ({error!r}). Copy or export it again.") from error
