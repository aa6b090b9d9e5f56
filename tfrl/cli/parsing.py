"""Flags that several commands share."""

import argparse
import re
import shutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from tfrl.support.errors import InputError, unknown
from tfrl.support.numerals import ambiguity, is_ambiguous, read_whole_number

if TYPE_CHECKING:
    from tfrl.experiments.planning import Request

Report: TypeAlias = tuple[dict[str, Any], str]  # a command's result, for --json and for people
CONFIG_FLAGS = ("algo", "env_arg", "seed", "preset", "config", "set", "backend", "imitate")
_MOST_SEEDS = 1000
ENV_HELP = "a Gymnasium id, module:factory or file.py:factory"


class Parser(argparse.ArgumentParser):
    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = args
        return super().parse_args(args, namespace)

    def format_help(self) -> str:
        """Where the command takes --algo, and one is named on either side of --help, its settings follow."""
        if "--algo" not in self._option_string_actions:
            return super().format_help()
        from tfrl.config.meanings import describe_settings

        finder = Parser(add_help=False, allow_abbrev=False)
        finder.add_argument("--algo", nargs="?")
        algo = finder.parse_known_args(self._arguments)[0].algo
        width = min(shutil.get_terminal_size().columns, 120) - 2
        more = describe_settings(algo.lower(), width) if algo else f"{self.prog} --algo NAME --help lists its settings."
        return f"{super().format_help()}\n{more}\n"

    def error(self, message: str) -> NoReturn:
        if flag := re.match(r"unrecognized arguments:.*? (--[\w-]+)", message):
            problem = unknown("flag", flag[1], [name for name in self._option_string_actions if name.startswith("--")])
            raise InputError(f"{problem} See {self.prog} --help.")
        raise InputError(f"{message}. See {self.prog} --help.")


def whole_number(least: int) -> Callable[[str], int]:
    """Reads 100000, 100_000 and 1e5 alike."""

    def read(text: str) -> int:
        if is_ambiguous(text):
            raise argparse.ArgumentTypeError(ambiguity(text).rstrip("."))
        number = read_whole_number(text)
        if number is None or number < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")
        return number

    return read


def seed_list(text: str) -> list[int]:
    ranges = [re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part.strip()) for part in text.split(",")]
    spans = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in ranges]
    if not all(spans) or sum(map(len, spans)) > _MOST_SEEDS:
        raise argparse.ArgumentTypeError(f"expected up to {_MOST_SEEDS} seeds, as in 0-9 or 1,4,7-9, not {text!r}")
    return sorted({seed for span in spans for seed in span})


def add_config_arguments(parser: Parser) -> None:
    from tfrl.config import registry

    parser.add_argument("--algo", metavar="NAME", help=f"{', '.join(registry.names())} (default: ppo)")
    add_env_arguments(parser, "the algorithm's own")
    parser.add_argument("--steps", type=whole_number(0), metavar="N", help="a run's environment steps in all")
    parser.add_argument("--preset", metavar="NAME", help="'original', 'default', 'control', or an environment's id")
    parser.add_argument("--config", metavar="FILE.yaml", help="a file like RUN/config.yaml; flags override it")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting, as YAML")
    parser.add_argument(
        "--imitate",
        nargs="+",
        action="extend",
        metavar="SOURCE",
        help="first copy file.py:Controller, a baseline, another policy, CSV logs or a Minari dataset",
    )
    parser.add_argument("--backend", choices=["auto", "compiled", "host"], help="(default: auto)")


def request_of(options: argparse.Namespace) -> "Request":
    """From the flags of `add_config_arguments`, and the seed."""
    from tfrl.experiments.planning import Request

    settings = assignments(options.set, "--set") | ({"imitate": options.imitate} if options.imitate else {})
    return Request(
        algo=options.algo,
        env=options.env,
        env_args=assignments(options.env_arg, "--env-arg"),
        steps=options.steps,
        seed=options.seed,
        backend=options.backend,
        settings=settings,
        preset=options.preset,
        config_file=options.config,
    )


def refuse_beside_resume(options: argparse.Namespace, names: Sequence[str], hint: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, []):
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"--resume keeps the config, so it takes no {flag}. To change it, {hint}.")


def add_env_arguments(parser: Parser, default: str) -> None:
    parser.add_argument("--env", help=f"{ENV_HELP} (default: {default})")
    add_env_args(parser)


def add_env_args(parser: Parser) -> None:
    parser.add_argument(
        "--env-arg", action="append", default=[], metavar="KEY=VALUE", help="an argument of the environment, as YAML"
    )


def assignments(pairs: Sequence[str], flag: str) -> dict[str, Any]:
    from tfrl.config import yamlfile

    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}.")
        values[key.strip()] = yamlfile.parse(text, f"{flag} {pair}")
    return values


def fallback_of(text: str | None) -> Any:
    """A plain word stays text, so that 0,5 is refused as no number rather than read as a list."""
    from tfrl.config import yamlfile

    return yamlfile.parse(text, f"--fallback {text}") if text and text.strip().startswith(("[", "{")) else text


def describe_evaluation(summary: dict[str, Any]) -> str:
    from tfrl.experiments.evidence.tables import metric_text, own_metrics
    from tfrl.experiments.evidence.violations import violations_text

    if summary["mean_return"] is None:
        return "no return, since its episodes do not end."
    line = "mean return {mean_return:.2f} (std {std_return:.2f}) over {episodes} episodes"
    worst = ", and at worst {lowest_return:.2f}" if "lowest_return" in summary else ""
    lines = [(line + worst).format_map(summary)]
    lines += [f"{name} {metric_text(summary, name)}" for name in own_metrics(summary)]
    if (varied := summary.get("varied")) and varied["mean_return"] is not None:
        lines.append("On the varied plants: " + (line + worst).format_map(varied))
        lines += [
            f"{name} {metric_text(varied, name)}"
            for name in own_metrics(varied | {"limits": summary.get("limits", {})})
        ]
    if limits := summary.get("limits"):
        lines.append(violations_text(limits))
    if "caveat" in summary and "stress" not in summary:  # whose verdict begins with it
        lines.append(summary["caveat"])
    return "\n".join(lines)
