"""`tfrl adapt`."""

from argparse import Namespace

from tfrl.cli.parsing import Parser, Report, add_env_args, assignments, whole_number

_FILES = {
    "sumocfg": "a SUMO project, all of whose lights are controlled",
    "net": "SUMO's .net.xml",
    "routes": "SUMO's routes",
    "flow": "a CSV of turning counts, or CityFlow's flow file",
    "roadnet": "CityFlow's roadnet, which gives the phases",
}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help="a metalight or frap run (default: tfrl's own start)")
    for name, meaning in _FILES.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=meaning)
    parser.add_argument("--phases", help="of the built-in junction: 4a, or a list such as WT+ET,ST+NT (default: 8)")
    add_env_args(parser)
    parser.add_argument(
        "--episodes", type=whole_number(1), metavar="N", help="(default: ten hours' worth, or 30 by lane)"
    )
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of frap, as YAML")
    parser.add_argument("--out", metavar="RUN", help="the new run's folder (default: a new one in runs/)")


def run(options: Namespace) -> Report:
    from tfrl.experiments.adaptation import adapt, verdict
    from tfrl.experiments.run import load_run

    named = {name: value for name in (*_FILES, "phases") if (value := getattr(options, name)) is not None}
    junction, settings = assignments(options.env_arg, "--env-arg") | named, assignments(options.set, "--set")
    start = None if options.run is None else load_run(options.run)
    adapted = load_run(adapt(start, junction, options.episodes, options.seed, options.out, settings))
    lines = [verdict(adapted.result), f"The new run is {adapted.path}"]
    lines += [f"Its report is {page}" for page in adapted.path.glob("report.html")]
    return {"run": str(adapted.path), **adapted.result}, "\n".join(lines)
