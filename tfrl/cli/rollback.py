"""`tfrl rollback`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report


def add_arguments(parser: Parser) -> None:
    parser.add_argument("version", metavar="VERSION", help="the version to go back to, as in saved_models/pole/3")


def run(options: Namespace) -> Report:
    from tfrl.export.publishing import publish_again

    copy = publish_again(Path(options.version))
    return {"version": str(copy)}, f"{copy} is a copy of {options.version}. New episodes begin on it."
