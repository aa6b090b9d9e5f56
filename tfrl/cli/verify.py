"""`tfrl verify`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report
from tfrl.support.text import table

_COLUMNS = {"status": "", "max_error": ".1e", "median_microseconds": ".1f", "p99_microseconds": ".1f"}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("source", metavar="VERSION", help="a version, a model folder, or a lone .onnx or .tflite file")


def run(options: Namespace) -> Report:
    from tfrl.export.checks.audit import audit_file, audit_version
    from tfrl.runtime.manifest import find_version

    path = Path(options.source)
    version = path if path.is_file() else find_version(path)
    findings = (audit_file if path.is_file() else audit_version)(version, timed_calls=1000)
    rows = [
        [name, *(format(finding[key], style) if key in finding else "" for key, style in _COLUMNS.items())]
        for name, finding in findings.items()
    ]
    text = table(["format", "test vectors", "max error", "median us", "99th percentile us"], rows)
    return {"version": str(version), "formats": findings}, f"{version}: all hashes match\n{text}"
