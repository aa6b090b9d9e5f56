"""The errors that users see. Each message names the cause and the hint."""

import difflib
import importlib
import unicodedata
from collections.abc import Iterable
from types import ModuleType

_DIVERGED = "Training diverged:"


class TfrlError(Exception):
    """Base of tfrl's errors. Commands print the message without a traceback and exit with `exit_status`."""

    exit_status = 1


class InputError(TfrlError, ValueError):
    """A flag, setting, file or environment cannot be used as given."""

    exit_status = 2


class TrainingError(TfrlError):
    """Training could not go on. The last good checkpoint is kept."""


class VerificationError(TfrlError):
    """An exported file is not the trained policy, or is not fit to publish."""


class ServerError(TfrlError):
    """A model server did not answer, or refused. The message holds the server's own words."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training, after a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def unknown(kind: str, name: object, known: Iterable[str], most_listed: int = 12) -> InputError:
    """The error for a name that does not exist, with one that does if that is close, or all if they are few."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    message, asked = f"Unknown {kind} {name!r}.", unicodedata.normalize("NFKC", str(name)).lower()
    close = difflib.get_close_matches(asked, by_lower_case, n=1, cutoff=0.65)
    longer = [option for option in by_lower_case if len(asked) > 2 and asked in option]
    for nearest in close or sorted(longer, key=len)[:1]:
        message += f" Did you mean {by_lower_case[nearest]!r}?"
    if 0 < len(by_lower_case) <= most_listed:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return InputError(message)


def gist(error: BaseException) -> str:
    """Another library's error in one short line, from the first of a chain, which the later ones wrap in advice."""
    while earlier := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = earlier
    return " ".join(str(error).split())[:300].rstrip(".") or repr(error)


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs the '{extra}' extra. In the tfrl checkout, run: pip install \".[{extra}]\"")


def broken_installation(what: str, module: str, error: ImportError) -> InputError:
    return InputError(
        f"{what} needs {module}, which is installed but fails to load: {gist(error)}. Repair that installation."
    )


def import_extra(module: str, what: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):
            raise missing_extra(what, extra) from error
        raise broken_installation(what, module, error) from error


def check_format_version(found: object, supported: int, path: object) -> None:
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise InputError(f"{path} has no valid format_version, so tfrl did not write it or it is damaged.")
    if found > supported:
        raise InputError(f"{path} has format version {found}, but this tfrl reads up to {supported}. Upgrade tfrl.")


def diverged(field: str, step: int) -> TrainingError:
    return TrainingError(
        f"{_DIVERGED} {field} is not finite at step {step}. Train again with a lower learning_rate (and any other "
        "rate that is set), and with any normalisation that you turned off."
    )


def is_divergence(error: TfrlError) -> bool:
    """By its words, which are all that another process's error leaves."""
    return _DIVERGED in str(error)
