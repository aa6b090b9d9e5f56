"""`tfrl evaluate`."""

import textwrap
from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report, add_env_arguments, assignments, describe_evaluation, whole_number
from tfrl.support.errors import InputError
from tfrl.support.text import table

_WIDTH = 110  # of a table's note


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="POLICY", help="a run, a version, a model folder, a file or a server's address"
    )
    parser.add_argument(
        "--baseline",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="to play on the same episodes: file.py:Controller, another run or file, or one of the environment's own",
    )
    add_env_arguments(parser, "the one that POLICY was trained on")
    parser.add_argument("--episodes", type=whole_number(1), default=100, metavar="N", help="(default: 100)")
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="picks the episodes (default: 0)")
    parser.add_argument("--sampled", action="store_true", help="a run explores, as it did at the end of training")
    parser.add_argument("--stress", action="store_true", help="also play plants with another gain, delay and offset")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write one page of evidence")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="vary, limits, limit_rate or track, in place of the policy's",
    )
    parser.add_argument("--trace", type=Path, metavar="FILE.csv", help="write every step")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw a typical episode's readings and actions")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record the first episode as .gif or .mp4")


def run(options: Namespace) -> Report:
    from tfrl.experiments.comparing import Asked, Outputs
    from tfrl.experiments.evidence.tables import all_tables, verdicts
    from tfrl.experiments.scoring import score, score_baseline

    outputs = Outputs(options.trace, options.plot, options.video, options.report)
    asked = Asked(
        options.episodes, options.seed, options.baseline, outputs, options.stress, assignments(options.set, "--set")
    )
    env_args = assignments(options.env_arg, "--env-arg")
    if options.source is not None:
        summary = score(options.source, options.env, env_args, asked, options.sampled)
    elif not options.baseline:
        raise InputError("Name a POLICY, a --baseline, or both. See tfrl evaluate --help.")
    elif not options.env and (misplaced := [name for name in options.baseline if Path(name).is_dir()]):
        raise InputError(
            f"--baseline takes every name after it. Put the policy first: tfrl evaluate {misplaced[0]} ..."
        )
    elif options.sampled:
        raise InputError("A baseline does not explore. Drop --sampled.")
    elif options.env is None:
        raise InputError(f"Name the environment that {options.baseline[0]} controls, with --env.")
    else:
        summary = score_baseline(options.env, env_args, asked)
    parts = [] if "baselines" in summary else [describe_evaluation(summary)]
    for one in all_tables(summary):
        if "baselines" in summary or not one.title.startswith(("Returns", "Limits")):  # which the first lines have said
            parts.append("\n".join([table(one.header, one.rows), *textwrap.wrap(one.note, _WIDTH)]))
    if "baselines" in summary or "stress" in summary:
        parts.append("\n".join(verdicts(summary)))
    return summary, "\n\n".join(parts)
