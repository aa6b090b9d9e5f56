"""`tfrl adapt`."""

from argparse import Namespace

from tfrl.cli.parsing import Parser, Report, add_env_args, assignments, whole_number

_FILES = {
    "flow": "CityFlow's flow file, or a CSV of turning counts",
    "roadnet": "CityFlow's roadnet, which gives the phases",
    "net": "SUMO's .net.xml",
    "routes": "SUMO's routes",
}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a metalight or frap run")
    for name, meaning in _FILES.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=meaning)
    parser.add_argument("--phases", help="a setting such as 4a, or a list such as WT+ET,ST+NT (default: all eight)")
    add_env_args(parser)
    parser.add_argument("--episodes", type=whole_number(1), metavar="N", help="(default: 30)")
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of frap, as YAML")
    parser.add_argument("--out", metavar="RUN", help="the new run's folder (default: a new one in runs/)")


def run(options: Namespace) -> Report:
    from tfrl.experiments.adaptation import adapt, verdict
    from tfrl.experiments.run import load_run

    named = {name: value for name in (*_FILES, "phases") if (value := getattr(options, name)) is not None}
    junction, settings = assignments(options.env_arg, "--env-arg") | named, assignments(options.set, "--set")
    adapted = load_run(adapt(load_run(options.run), junction, options.episodes, options.seed, options.out, settings))
    return {"run": str(adapted.path), **adapted.result}, f"{verdict(adapted.result)}\nThe new run is {adapted.path}"
