"""`tfrl check`."""

from argparse import Namespace

from tfrl.cli.parsing import ENV_HELP, Parser, Report, add_env_args, assignments, whole_number


def add_arguments(parser: Parser) -> None:
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)
    add_env_args(parser)
    parser.add_argument(
        "--steps", type=whole_number(1), default=2000, metavar="N", help="or five seconds' worth (default: 2000)"
    )


def run(options: Namespace) -> Report:
    from tfrl.experiments.checking import check, describe

    report = check(options.env, assignments(options.env_arg, "--env-arg"), options.steps)
    return report, describe(report)


def exit_status(report: dict[str, object]) -> int:
    return 0 if report["usable"] else 2
