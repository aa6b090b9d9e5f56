"""`tfrl export`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report, add_env_arguments, assignments, fallback_of, whole_number
from tfrl.support.errors import InputError


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run, or a folder of TF-Agents' PolicySaver")
    parser.add_argument("--out", metavar="MODEL_DIR", help="the model folder (default: saved_models/<run's name>)")
    parser.add_argument(
        "--format",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="onnx, savedmodel, litert, c, fmu, tf-agents (default: the first two)",
    )
    parser.add_argument("--prefix", metavar="NAME", help="of the C files, types and functions (default: policy)")
    parser.add_argument("--target", metavar="micro", help="write the LiteRT file for LiteRT for Microcontrollers")
    parser.add_argument("--quantize", metavar="KIND", help="int8 or float16, for the ONNX and LiteRT files")
    parser.add_argument("--agent", metavar="NAME", help="export this member of a team alone")
    parser.add_argument("--batch-size", type=whole_number(1), metavar="N", help="write static shapes")
    parser.add_argument(
        "--against", metavar="VERSION", help="refuse a policy that is worse than this (default: the folder's newest)"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="the share of the return that --quantize and --against may lose (default: 0.05)",
    )
    parser.add_argument(
        "--episodes",
        type=whole_number(1),
        metavar="N",
        help="how many each check plays (default: 16, and 100 or more for --quantize and --against)",
    )
    parser.add_argument("--fallback", metavar="VALUE", help="the safe action for a failed sensor: 0, [0,5], or hold")
    parser.add_argument("--hold-steps", type=whole_number(0), metavar="N", help="repeat the last action so often first")
    parser.add_argument(
        "--check-bounds",
        nargs="?",
        const=True,
        metavar="trained",
        help="a reading outside its Box is unusable (the default), or with trained, one that training never saw",
    )
    parser.add_argument(
        "--no-check-bounds",
        dest="check_bounds",
        action="store_false",
        default=None,
        help="any finite reading is usable",
    )
    parser.add_argument("--offline", action="store_true", help="verify on the run's stored inputs, and play nothing")
    parser.add_argument(
        "--force",
        nargs="?",
        const=True,
        action="append",
        default=[],
        metavar="CHECK",
        help="publish although this check refuses. Alone: signature, safeguards, meaning and environment",
    )
    add_env_arguments(parser, "the run's; verification plays it")


def run(options: Namespace) -> Report:
    from tfrl.experiments.conversion import convert, is_foreign_saved_model
    from tfrl.experiments.run import load_run
    from tfrl.export.options import ExportOptions

    _find_run(options)
    names = "quantize", "agent", "batch_size", "against", "tolerance", "force", "episodes", "check_bounds", "offline"
    chosen = {name: getattr(options, name) for name in (*names, "hold_steps", "prefix", "target")}
    chosen["fallback"] = fallback_of(options.fallback)
    given = {name: value for name, value in (chosen | {"formats": options.format}).items() if value is not None}
    source, env_args = Path(options.run), assignments(options.env_arg, "--env-arg")
    if not is_foreign_saved_model(source):
        version = load_run(source, options.env, env_args).export(options.out, **given)
    elif options.agent is not None:
        raise InputError("A TF-Agents policy is not a team. Drop --agent.")
    else:
        version = convert(source, options.env, env_args, options.out and Path(options.out), ExportOptions.of(**given))
    return {"version": str(version)}, f"Exported to {version}"


def _find_run(options: Namespace) -> None:
    """--force and --check-bounds may stand alone, so the word after one of them may be the run."""
    if options.run is None and options.force and options.force[-1] is not True and Path(options.force[-1]).is_dir():
        options.run, options.force[-1] = options.force[-1], True
    if options.run is None and isinstance(options.check_bounds, str) and Path(options.check_bounds).is_dir():
        options.run, options.check_bounds = options.check_bounds, True
    if options.run is None:
        raise InputError("Name the RUN to export. See tfrl export --help.")
