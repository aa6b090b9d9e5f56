"""`tfrl evaluate`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report, add_env_arguments, assignments, describe_evaluation, whole_number
from tfrl.support.errors import InputError


def add_arguments(parser: Parser) -> None:
    player = parser.add_mutually_exclusive_group(required=True)
    player.add_argument(
        "source", nargs="?", metavar="POLICY", help="a run, a version, a model folder, a file or a server's address"
    )
    player.add_argument("--baseline", metavar="NAME", help="one of the environment's own controllers, such as greedy")
    add_env_arguments(parser, "the one it was trained on, or tfrl/Power-v0 for a baseline")
    parser.add_argument("--episodes", type=whole_number(1), default=100, metavar="N", help="(default: 100)")
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="picks the episodes (default: 0)")
    parser.add_argument("--sampled", action="store_true", help="a run explores, as it did at the end of training")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record the first episode as .gif or .mp4")


def run(options: Namespace) -> Report:
    from tfrl.experiments.scoring import score, score_baseline

    where = options.env, assignments(options.env_arg, "--env-arg"), options.episodes, options.seed, options.video
    if options.baseline is None:
        summary = score(options.source, *where, options.sampled)
    elif options.sampled:
        raise InputError("A baseline does not explore. Drop --sampled.")
    else:
        summary = score_baseline(options.baseline, *where)
    return summary, describe_evaluation(summary)
