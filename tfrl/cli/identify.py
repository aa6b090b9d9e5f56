"""`tfrl identify`."""

import textwrap
from argparse import Namespace

from tfrl.cli.parsing import Parser, Report, assignments, whole_number
from tfrl.support.text import rounded, shell_line, table

_FIGURES = "typical_error", "worst_error", "error_of_standing_still", "noise"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOGS", help="CSV files, or folders of them")
    parser.add_argument("--plant", required=True, metavar="FILE.yaml", help="names the signals and the model's folder")
    parser.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a key of that file, as YAML")


def run(options: Namespace) -> Report:
    from tfrl.plants.identification.identify import identify_with

    found = identify_with(options.logs, options.plant, options.seed, assignments(options.set, "--set"))
    rows = [
        [
            name,
            one["unit"],
            f"{rounded(one['lowest'], 4)} to {rounded(one['highest'], 4)}",
            *(rounded(one[key], 2) for key in _FIGURES),
        ]
        for name, one in found["outputs"].items()
    ]
    note = (
        "Errors are root mean squares, in {held_out_stretches} held-out stretches through which the model ran freely "
        "for {free_running_steps} steps. Standing still is the guess that nothing changes. A load that changes within "
        "a stretch makes it the worst."
    ).format_map(found)
    delays = (
        f"{name} arrives {steps} step{'s' * (steps != 1)} ({steps * found['step_seconds']:g} s) late"
        if steps
        else f"{name} acts at once"
        for name, steps in found["delays"].items()
    )
    lines = [
        table(["output", "unit", "logged", "typical error", "worst", "standing still", "noise"], rows),
        *textwrap.wrap(note, 110),
        "",
        f"The model is of order {found['order']}, and {'; '.join(delays)}.",
        f"It is in {found['model']}. Look at {found['picture']}, and then train:",
        f"  {shell_line('tfrl', 'train', '--env', options.plant)}",
    ]
    return found, "\n".join(lines)
