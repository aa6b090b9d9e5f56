"""Runs a command and turns its errors into messages and exit statuses."""

import errno
import importlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tfrl
from tfrl.cli.parsing import Parser
from tfrl.errors import Interrupted, TfrlError, unknown
from tfrl.text import say, table

COMMANDS = {
    "train": "Train an agent, or resume a run.",
    "adapt": "Adapt a traffic-signal run to a new junction, and compare it with the baselines.",
    "export": "Write a run's policy as verified files, in a new numbered version.",
    "evaluate": "Play a run, an exported policy or a served one, without exploration.",
    "inspect": "Show an exported policy's tensors, origin and verification.",
    "verify": "Check a version's hashes, and replay its test vectors in every installed runtime.",
    "serving-config": "Write TF Serving's model and batching files, and print how to use them.",
}
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "--version"):
        usage = f"usage: tfrl COMMAND [--help]\n\n{table(['command', ''], list(COMMANDS.items()))}"
        print(f"tfrl {tfrl.__version__}" if name == "--version" else usage)
        return 0
    try:
        _run(name, rest)
    except (TfrlError, Interrupted) as error:
        say(f"error: {error}" if isinstance(error, TfrlError) else str(error))
        return error.exit_status
    except OSError as error:
        if error.errno not in _DISK_ERRORS:
            raise
        say(f"error: {error}. Free some space or choose another place, then run the command again.")
        return 1
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    return 0


def _run(name: str, arguments: Sequence[str]) -> None:
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = importlib.import_module(f"tfrl.cli.{name.replace('-', '_')}")
    parser = Parser(prog=f"tfrl {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    options = parser.parse_args(arguments)
    with _stdout_to_stderr():
        result, text = command.run(options)
    print(json.dumps(result) if options.json else text)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps whatever environments and libraries print, from Python or from C, out of the result."""
    sys.stdout.flush()
    python_stdout, descriptor = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield
    finally:
        sys.stdout = python_stdout
        sys.stdout.flush()
        os.dup2(descriptor, 1)
        os.close(descriptor)
