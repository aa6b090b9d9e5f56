"""`tfrl serving-config`."""

import re
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.cli.parsing import Parser, Report
from tfrl.support.errors import InputError, unknown

if TYPE_CHECKING:
    from tfrl.export.serving_config import Model

LONGEST_PRINTED_REQUEST = 500  # characters; an image's would pass the shell's limit on an argument


def add_arguments(parser: Parser) -> None:
    parser.add_argument("models", nargs="+", metavar="[NAME=]MODEL_DIR", help="a name defaults to the folder's")
    parser.add_argument(
        "--out", metavar="DIR", help="where models.config goes (default: beside the first model folder)"
    )
    parser.add_argument(
        "--pin",
        action="append",
        default=[],
        metavar="[NAME:]N",
        help="serve only the versions that are pinned or labelled",
    )
    parser.add_argument("--label", action="append", default=[], metavar="[NAME:]LABEL=N", help="give version N a label")


def run(options: Namespace) -> Report:
    from tfrl.export import serving_config as serving
    from tfrl.support.files import write_text

    by_name: dict[str, Model] = {}
    for text in options.models:
        name, _, folder = text.partition("=")
        if not folder or Path(text).exists():
            name, folder = Path(text).resolve().name, text
        if name in by_name:
            raise InputError(f"Two models are called {name!r}. Give one another name, as in other={folder}.")
        by_name[name] = serving.Model(name, Path(folder))
    for text in options.pin:
        model, (number,) = _target(by_name, text, r"(\d+)", "--pin [NAME:]N")
        model.pinned.add(int(number))
    for text in options.label:
        model, (label, number) = _target(by_name, text, r"(\w+)=(\d+)", "--label [NAME:]LABEL=N")
        model.labels[label] = int(number)

    models = list(by_name.values())
    for model in models:
        model.check()
    out = Path(options.out) if options.out else models[0].folder.resolve().parent
    if out.is_file():
        raise InputError(f"{out} is a file. --out names the folder that the files go in.")
    docker, bodies = serving.docker_command(models, out), [serving.example_request(model) for model in models]
    config = out / serving.MODELS_CONFIG
    out.mkdir(parents=True, exist_ok=True)
    write_text(config, serving.models_config(models))
    curls = []
    for model, body in zip(models, bodies, strict=True):
        file, is_long = out / f"{model.name}.request.json", len(body) > LONGEST_PRINTED_REQUEST
        if is_long:
            write_text(file, body)
        curls.append(serving.curl_command(model, file if is_long else body))
    result = {"models_config": str(config), "docker": docker, "curl": curls}
    lines = [
        f"Wrote {config}.",
        "",
        "Start the server (its image is for x86-64 only):",
        docker,
        "",
        "Query it:",
        *curls,
    ]
    return result, "\n".join(lines)


def _target(models: dict[str, "Model"], text: str, pattern: str, usage: str) -> tuple["Model", list[str]]:
    match = re.fullmatch(rf"(?:([^:]+):)?{pattern}", text, re.ASCII)
    if not match or (match[1] is None and len(models) > 1):
        raise InputError(f"Cannot read {text!r}. Write {usage}; NAME is needed when there are several models.")
    name, *values = match.groups()
    if name is not None and name not in models:
        raise unknown("model", name, models)
    return models[name or next(iter(models))], values
