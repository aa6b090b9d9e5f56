"""`tfrl evaluate`."""

from argparse import Namespace

from tfrl.cli.parsing import Parser, Report, add_env_arguments, assignments, describe_evaluation, whole_number


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "source", metavar="POLICY", help="a run, a version, a model folder, a file or a server's address"
    )
    add_env_arguments(parser, "the one it was trained on")
    parser.add_argument("--episodes", type=whole_number(1), default=100, metavar="N", help="(default: 100)")
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="picks the episodes (default: 0)")


def run(options: Namespace) -> Report:
    from tfrl.run.scoring import score

    env_args = assignments(options.env_arg, "--env-arg")
    summary = score(options.source, options.env, env_args, options.episodes, options.seed)
    return summary, describe_evaluation(summary)
