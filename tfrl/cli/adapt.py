"""`tfrl adapt`."""

from argparse import Namespace

from tfrl.cli.parsing import Parser, Report, add_env_args, assignments, whole_number

_ENV_FLAGS = {
    "sumocfg": "a SUMO project, all of whose lights are controlled",
    "net": "SUMO's .net.xml",
    "routes": "SUMO's routes",
    "flow": "a CSV of turning counts",
}
_BUILT_IN_FLAGS = ("roadnet", "phases")


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "run", metavar="RUN", nargs="?", help="a metalight or frap run (default: tfrl's own pretrained weights)"
    )
    for name, meaning in _ENV_FLAGS.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=meaning)
    for name in _BUILT_IN_FLAGS:
        parser.add_argument(f"--{name}", help="of the built-in junction: refused, with the train command to use")
    parser.add_argument("--keep-order", action="store_true", help="only extend or end greens, in the plan's order")
    add_env_args(parser)
    parser.add_argument("--episodes", type=whole_number(1), metavar="N", help="(default: ten hours' worth)")
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of frap, as YAML")
    parser.add_argument("--out", metavar="RUN", help="the new run's folder (default: a new one in runs/)")


def run(options: Namespace) -> Report:
    from tfrl.traffic.adaptation import PRETRAINED, adapt_from
    from tfrl.traffic.verdict import verdict

    named = {name: value for name in (*_ENV_FLAGS, *_BUILT_IN_FLAGS) if (value := getattr(options, name)) is not None}
    env_args = assignments(options.env_arg, "--env-arg") | named | ({"keep_order": True} if options.keep_order else {})
    settings = assignments(options.set, "--set")
    pretrained = PRETRAINED if options.run is None else options.run
    adapted = adapt_from(pretrained, env_args, options.episodes, options.seed, options.out, settings)
    lines = [verdict(adapted.result), f"The new run is {adapted.path}"]
    lines += [f"Its report is {page}" for page in adapted.path.glob("report.html")]
    return {"run": str(adapted.path), **adapted.result}, "\n".join(lines)
