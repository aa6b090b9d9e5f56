"""`tfrl tune`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tfrl.cli.parsing import (
    CONFIG_FLAGS,
    Parser,
    Report,
    add_config_arguments,
    assignments,
    refuse_beside_resume,
    request_of,
    whole_number,
)


def add_arguments(parser: Parser) -> None:
    study = parser.add_mutually_exclusive_group(required=True)
    study.add_argument("--out", metavar="STUDY", help="the study's folder; the same command joins or continues it")
    study.add_argument("--resume", metavar="STUDY", help="continue or join this study")
    add_config_arguments(parser)
    parser.add_argument("--seed", type=whole_number(0), metavar="N", help="(default: 0)")
    parser.add_argument("--trials", type=whole_number(1), default=20, metavar="N", help="in all (default: 20)")
    parser.add_argument(
        "--search", action="append", default=[], metavar="KEY=SPAN", help="also search LOW..HIGH, or [a, b, c]"
    )
    parser.add_argument("--keep", action="append", default=[], metavar="KEY", help="do not search this setting")
    parser.add_argument(
        "--confirm", type=whole_number(0), default=3, metavar="N", help="fresh seeds for the best config (default: 3)"
    )


def run(options: Namespace) -> Report:
    from tfrl.experiments import search, tuning
    from tfrl.experiments.children import check_has_steps
    from tfrl.experiments.planning import make_plan

    if options.resume is None:
        plan = make_plan(request_of(options))
        config, given = plan.config, plan.given_settings
        check_has_steps(config)
        searched = assignments(options.search, "--search")
        space = search.space_for(config.settings, searched, options.keep)
        tuning.create(Path(options.out), config, space, given)
    else:
        refuse_beside_resume(options, (*CONFIG_FLAGS, "env", "steps", "search", "keep"), "start another study")
    study = tuning.Study(Path(options.resume or options.out))
    study.run(options.trials)
    result = study.conclude(options.confirm)
    lines = [
        f"The best of {result['complete']} complete and {result['pruned']} pruned trials is trial "
        f"{result['best_trial']}: {search.describe(result['settings'])}",
        *_verdict(result.get("confirmed")),
        f"Its config is {result['config']}",
    ]
    return result, "\n".join(lines)


def _verdict(confirmed: dict[str, Any] | None) -> list[str]:
    from tfrl.experiments.intervals import interval_text

    if confirmed is None:
        return ["It is not confirmed on fresh seeds. The last process of a study does that, unless --confirm is 0."]
    lines = [
        f"On fresh seeds, the {name} config "
        + (f"scores {one['interquartile_mean']:.2f} ({interval_text(one)})" if one else "diverges")
        for name, one in (("starting", confirmed["start"]), ("best", confirmed["best"]))
    ]
    start, best = confirmed["start"], confirmed["best"]
    if start and best and "seeds_within_limits" in best:
        before, after = start["seeds_within_limits"], best["seeds_within_limits"]
        lines.append(
            f"Of {len(best['returns'])} seeds, {before} keep their limits with the first, and {after} with the second."
        )
        if before != after:
            return [*lines, f"Limits come first, so it is {'better' if after > before else 'worse'}."]
    if best and len(best["returns"]) < 2:
        return [*lines, "One seed cannot tell which is better. Raise --confirm."]
    is_better = best and (not start or best["interval"][0] > start["interval"][1])
    doubt = "It is not clearly better. Run more --trials, or start another study with more --steps."
    return [*lines, "It is better." if is_better else doubt]
