"""`tfrl plot`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report


def add_arguments(parser: Parser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run, or a group of seeds")
    parser.add_argument("--metric", default="rew", metavar="NAME", help="a column of metrics.csv (default: rew)")
    parser.add_argument(
        "--out", type=Path, default=Path("curves.png"), metavar="FILE", help=".png, .svg or .pdf (default: curves.png)"
    )


def run(options: Namespace) -> Report:
    from tfrl.experiments.plotting import plot

    result = plot(options.runs, options.metric, options.out)
    return result, f"Drew {result['plot']}"
