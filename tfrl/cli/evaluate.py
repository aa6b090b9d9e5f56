"""`tfrl evaluate`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tfrl.cli.parsing import Parser, Report, add_env_arguments, assignments, describe_evaluation, whole_number
from tfrl.support.errors import InputError
from tfrl.support.text import table

_MOST_ELEMENTS = 8  # of the action, in the text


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
    parser.add_argument("--trace", type=Path, metavar="FILE.csv", help="write every step")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the first episode's readings and actions")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record the first episode as .gif or .mp4")


def run(options: Namespace) -> Report:
    from tfrl.experiments.comparing import Outputs
    from tfrl.experiments.scoring import score, score_baseline

    outputs = Outputs(options.trace, options.plot, options.video)
    where = options.env, assignments(options.env_arg, "--env-arg"), options.episodes, options.seed, outputs
    if options.source is not None:
        summary = score(options.source, *where, options.sampled, options.baseline)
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
        summary = score_baseline(options.baseline[0], *where, options.baseline[1:])
    players = {summary.get("name", ""): summary} | summary.get("baselines", {})
    parts = _comparison(players) if "baselines" in summary else [describe_evaluation(summary)]
    return summary, "\n\n".join([*parts, *_actions(players)])


def _comparison(players: dict[str, dict[str, Any]]) -> list[str]:
    first, *others = players
    metrics = list(players[first]["metrics"])
    rows = [
        [name, *("-" if one[part] is None else f"{one[part]:.2f}" for part in ("mean_return", "std_return"))]
        + [f"{one['metrics'][metric]:.4g}" if metric in one["metrics"] else "-" for metric in metrics]
        for name, one in players.items()
    ]
    lines = []
    for name in (name for name in others if players[name]["difference"] is not None):
        difference, interval = players[name]["difference"], players[name]["interval"]
        line = f"{first} - {name}: a paired difference of {difference:+.4g} over {players[name]['episodes']} episodes"
        if interval:
            verdict = "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "not clearly different"
            line += f", 95% interval {interval[0]:+.4g} to {interval[1]:+.4g}: {verdict}"
        lines.append(line)
    return [table(["controller", "mean return", "std", *metrics], rows), "\n".join(lines)]


def _actions(players: dict[str, dict[str, Any]]) -> list[str]:
    elements = list(dict.fromkeys(element for one in players.values() for element in one["actions"]))
    rows = [
        [
            f"{element} {name}",
            f"{moves['mean_change']:.4g}",
            f"{moves['largest_change']:.5g}",
            f"{moves['saturated']:.1%}",
        ]
        for element in elements[:_MOST_ELEMENTS]
        for name, one in players.items()
        if (moves := one["actions"].get(element))
    ]
    more = f"\n--json has all {len(elements)} elements." if len(elements) > _MOST_ELEMENTS else ""
    return [table(["action", "mean change", "largest change", "saturated"], rows) + more] if rows else []
