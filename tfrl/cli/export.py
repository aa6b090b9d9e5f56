"""`tfrl export`."""

from argparse import Namespace
from pathlib import Path

from tfrl.cli.parsing import Parser, Report, add_env_arguments, assignments, whole_number
from tfrl.support.errors import InputError


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run, or a folder of TF-Agents' PolicySaver")
    parser.add_argument("--out", metavar="MODEL_DIR", help="the model folder (default: saved_models/<run's name>)")
    parser.add_argument(
        "--format",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="onnx, savedmodel, litert, c, tf-agents (default: the first two)",
    )
    parser.add_argument("--prefix", metavar="NAME", help="of the C files, types and functions (default: policy)")
    parser.add_argument("--target", metavar="micro", help="write the LiteRT file for LiteRT for Microcontrollers")
    parser.add_argument("--quantize", metavar="KIND", help="int8 or float16, for the ONNX and LiteRT files")
    parser.add_argument("--agent", metavar="NAME", help="export this member of a team alone")
    parser.add_argument("--batch-size", type=whole_number(1), metavar="N", help="write static shapes")
    parser.add_argument("--against", metavar="VERSION", help="refuse a policy that is clearly worse than this one")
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
    parser.add_argument("--fallback", metavar="hold|VALUE", help="the action for unusable input: 0, [0,5], or the last")
    parser.add_argument("--check-bounds", action="store_true", help="a reading outside its Box is unusable too")
    parser.add_argument("--offline", action="store_true", help="verify on the run's stored inputs, and play nothing")
    parser.add_argument(
        "--force", action="store_true", help="allow a changed signature, a dropped SavedModel or other wrappers"
    )
    add_env_arguments(parser, "the run's; verification plays it")


def run(options: Namespace) -> Report:
    from tfrl.config import yamlfile
    from tfrl.experiments.conversion import convert, is_foreign_saved_model
    from tfrl.experiments.run import load_run
    from tfrl.export.options import ExportOptions

    names = "quantize", "agent", "batch_size", "against", "tolerance", "force", "episodes", "check_bounds", "offline"
    chosen = {name: getattr(options, name) for name in (*names, "prefix", "target")}
    chosen["fallback"] = options.fallback
    if options.fallback is not None and options.fallback.strip().startswith(("[", "{")):
        chosen["fallback"] = yamlfile.parse(options.fallback, f"--fallback {options.fallback}")
    given = {name: value for name, value in (chosen | {"formats": options.format}).items() if value is not None}
    source, env_args = Path(options.run), assignments(options.env_arg, "--env-arg")
    if not is_foreign_saved_model(source):
        version = load_run(source, options.env, env_args).export(options.out, **given)
    elif options.agent is not None:
        raise InputError("A TF-Agents policy is not a team. Drop --agent.")
    else:
        version = convert(source, options.env, env_args, options.out and Path(options.out), ExportOptions.of(**given))
    return {"version": str(version)}, f"Exported to {version}"
