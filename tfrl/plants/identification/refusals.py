"""Why logs cannot give a model that a controller should be trained on, and the test on the plant that would."""

import numpy as np

from tfrl.plants.file import PlantFile
from tfrl.support.errors import InputError

FEWEST_STEPS, MOST_SIGNALS = 300, 12
_LEAST_SHARE = 0.15  # of some output's variance, that each input's own moves must cause
_MOST_ERROR = 0.6  # of the error of standing still
_MOST_DISAGREEMENT = 0.3  # of the members' mean response
# A model that is this close on held-out moves gives good controllers, even where its members differ on a held step.
_CLOSE = 0.1  # of the error of standing still


def check_signals_move(rows: np.ndarray, file: PlantFile) -> None:
    if len(rows) < FEWEST_STEPS:
        raise InputError(f"The logs have {len(rows)} steps, and a model needs {FEWEST_STEPS} or more. {_test(file)}")
    for name, values in zip(file.outputs | file.driving, rows.T, strict=True):
        if not np.ptp(values):
            cure = _test(file) if name in file.inputs | file.set_points else "Leave it out of the plant file."
            raise InputError(f"{name} is {values[0]:g} throughout the logs, so they show nothing about it. {cure}")


def check_excited(shares: np.ndarray, file: PlantFile) -> None:
    """`shares` are as `Excitation` has them."""
    for name, share in zip(file.inputs, shares.max(1), strict=True):
        if share < _LEAST_SHARE:
            raise InputError(
                f"The logs do not show what {name} does. Apart from a controller's answers to the readings, its moves "
                f"cause {share:.0%} of any output's variance, and a model needs {_LEAST_SHARE:.0%}. So it is where the "
                f"set point stood still, or where the readings are only noise. {_test(file)}"
            )
    for name, share in zip(file.outputs, shares.sum(0), strict=True):
        if name in file.set_points and share < _LEAST_SHARE:
            raise InputError(
                f"The logs do not show how to steer {name}. The inputs' own moves cause {share:.0%} of its variance, "
                f"and a model needs {_LEAST_SHARE:.0%}. {_test(file)}"
            )


def too_few_moves(file: PlantFile, length: int) -> InputError:
    return InputError(
        f"The logs have too few unbroken stretches of {length} steps with a move in them, to fit a model on some and "
        f"to judge it on others. {_test(file)}"
    )


def check_predicts(relative_errors: np.ndarray, file: PlantFile) -> None:
    """What is steered or limited must be predicted."""
    for name, ratio in zip(file.outputs, relative_errors, strict=True):
        if name in file.set_points | file.limits and not ratio <= _MOST_ERROR:
            raise InputError(
                f"No model was found that predicts {name}. On logs that it has not seen, the best has {ratio:.0%} of "
                f"the error of guessing that nothing changes, and at most {_MOST_ERROR:.0%} will do. If something else "
                f"that is logged moves it, list that under disturbances. Otherwise: {_test(file)}"
            )


def check_members_agree(disagreement: np.ndarray, relative_errors: np.ndarray, file: PlantFile) -> None:
    for name, share, error in zip(file.outputs, disagreement, relative_errors, strict=True):
        if name in file.set_points and not (share <= _MOST_DISAGREEMENT or error <= _CLOSE):
            raise InputError(
                f"The logs leave open how {name} answers a step. Models that fit them equally well differ on that by "
                f"{share:.0%}, and at most {_MOST_DISAGREEMENT:.0%} will do. The moves are too few, or too small "
                f"beside what else disturbs it. {_test(file)}"
            )


def _test(file: PlantFile) -> str:
    spans = [f"{name} between {low:g} and {high:g}" for name, (low, high) in file.set_points.items() if low < high]
    stepped = f"the set point of {' and of '.join(spans)}" if spans else "the set point up and down"
    in_turn = ", one at a time," if len(file.inputs) > 1 else ""
    return (
        f"Log a step test: change {stepped} at least 20 times{in_turn} by well more than noise and disturbances move "
        f"it, and let the plant settle after each. Or step {' and '.join(file.inputs)} by hand in the same way."
    )
