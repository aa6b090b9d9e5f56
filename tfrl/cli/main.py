"""Runs a command and turns its errors into messages and exit statuses."""

import errno
import importlib
import json
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import tfrl
from tfrl.cli import streams
from tfrl.cli.parsing import Parser
from tfrl.support.errors import Interrupted, TfrlError, unknown
from tfrl.support.startup import skip_optional_imports
from tfrl.support.text import say, table
from tfrl.support.user_code import user_traceback, watchdog
from tfrl.training.signals import PARENT_VARIABLE, stop_when_closed

COMMANDS = {
    "check": "Try an environment, and report its spaces, speed and problems, and the algorithms that fit.",
    "identify": "Fit a model of a plant to its logs, for a controller to be trained on.",
    "train": "Train an agent, or resume a run.",
    "tune": "Search for better settings, and confirm them on fresh seeds.",
    "plot": "Draw the learning curves of runs or groups of seeds.",
    "adapt": "Adapt a traffic-signal run to a new junction, and compare it with the baselines.",
    "export": "Write a run's policy as verified files, in a new numbered version.",
    "evaluate": "Play a run, an exported policy or a served one, and report its return.",
    "inspect": "Show an exported policy's tensors, origin and verification.",
    "verify": "Check the hashes of a version or a lone file, and replay its test vectors in every installed runtime.",
    "serving-config": "Write TF Serving's configuration, and print how to start and query the server.",
    "rollback": "Make an earlier version the newest again, and leave running episodes alone.",
}
_DISK_ERRORS = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EACCES,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.ENAMETOOLONG,
)


def run_as_process(*command: str) -> NoReturn:
    """The entry point of `tfrl` and of each `python -m`."""
    parent = os.dup(0) if os.environ.pop(PARENT_VARIABLE, None) else None
    streams.close_unattended_input()
    skip_optional_imports()
    if parent is not None:
        stop_when_closed(parent)
    streams.end_process(main([*command, *sys.argv[1:]], owns_process=True))


def main(arguments: Sequence[str] | None = None, owns_process: bool = False) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "--version"):
        usage = f"usage: tfrl COMMAND [--help]\n\n{table(['command', ''], list(COMMANDS.items()))}"
        print(f"tfrl {tfrl.__version__}" if name == "--version" else usage)
        return 0
    try:
        return _run(name, rest, owns_process)
    except (TfrlError, Interrupted) as error:
        say(f"error: {error}" if isinstance(error, TfrlError) else str(error))
        return error.exit_status
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    except (Exception, SystemExit) as error:
        if theirs := user_traceback(error):
            traceback.print_exception(type(error), error, theirs)
            say("error: Your own code stopped, as shown above.")
        elif isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            say(f"error: {error}. Free some space or choose another place, then run the command again.")
        else:
            raise
        return 1


def _run(name: str, arguments: Sequence[str], owns_process: bool) -> int:
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = importlib.import_module(f"tfrl.cli.{name.replace('-', '_')}")
    parser = Parser(prog=f"tfrl {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.set_defaults(owns_process=owns_process)
    options = parser.parse_args(arguments)
    with streams.result_stream(for_good=owns_process) as stream, watchdog():
        result, text = command.run(options)
        print(json.dumps(result) if options.json else text, file=stream)
    return command.exit_status(result) if hasattr(command, "exit_status") else 0
