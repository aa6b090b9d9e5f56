"""What a policy does about a failed sensor, in words: for training, `export`, `inspect` and the C header."""

import numpy as np

from tfrl.specs.about import About
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.ranges import MARGIN, boxes_of
from tfrl.specs.safeguards import TRAINED, Safeguards, action_bounds, action_elements, per_element
from tfrl.support.text import shell_line

_MOST_LISTED = 6  # elements of the action


def on_failure(spec: EnvSpec, promised: Safeguards) -> str:
    answer = f"the fallback, which is {_fallback(spec, promised)}"
    if promised.hold_steps is None:
        answer = f"the last action for as long as that lasts. Before any action, it gives {answer}"
    elif promised.hold_steps:
        answer = f"the last action for up to {promised.hold_steps} steps, and then {answer}"
    return f"If {_faults(spec, promised)}, valid is 0 and the policy gives {answer}."


def missing_safe_action(spec: EnvSpec, promised: Safeguards) -> str | None:
    """Which elements lack a safe value, and the flag that gives them one."""
    if not (unnamed := promised.unnamed(spec)):
        return None
    low, high = (np.atleast_2d(bound) for bound in action_bounds(spec))
    low, high = low.max(0, where=low < high, initial=-np.inf), high.min(0, where=low < high, initial=np.inf)
    ends = np.where(np.isfinite(low), low, np.minimum(high, 0))
    values = list(promised.safe_action or [None] * len(low))
    values = [ends[place] if place in unnamed else value for place, value in enumerate(values)]
    labels = _labels(spec)
    listed = [f"{labels[place]}, from {low[place]:g} to {high[place]:g}" for place in unnamed[:_MOST_LISTED]]
    return (
        f"Zero does not switch off {'; '.join(listed)}, and nobody has said what is safe when a sensor fails. Add "
        f"{shell_line('--fallback', _as_flag(spec, values))} with the value that is safe for your plant, or give the "
        "environment a safe_action."
    )


def _faults(spec: EnvSpec, promised: Safeguards) -> str:
    faults = ["a reading is not finite"]
    if promised.check_bounds == TRAINED:
        faults.append(f"a reading is over {MARGIN:.0%} outside the range that training saw")
    elif promised.check_bounds and any((np.abs([box.low, box.high]) < 1e18).any() for box in boxes_of(spec).values()):
        faults = [f"a reading is not finite or is over {MARGIN:.0%} outside its bounds"]
    if any(leaf.discrete for _, leaf in spec.observation_leaves.values()):
        faults.append("a code is outside its range")
    if spec.masked:
        faults.append("no action is allowed")
    return ", or ".join(faults)


def _fallback(spec: EnvSpec, promised: Safeguards) -> str:
    is_code = per_element(spec, lambda leaf: leaf.discrete)
    values = promised.safe_action or [None] * len(is_code)
    unnamed = np.where(is_code, "the first allowed code", "the middle of its bounds")
    texts = [str(other) if value is None else f"{value:.9g}" for value, other in zip(values, unnamed, strict=True)]
    if len(set(texts)) == 1:
        return f"{texts[0]} for {_labels(spec)[0] if len(texts) == 1 else 'every element of the action'}"
    listed = [f"{text} for {label}" for text, label in zip(texts, _labels(spec), strict=True)]
    return ", ".join(listed[:_MOST_LISTED]) + (", and so on" if len(listed) > _MOST_LISTED else "")


def _labels(spec: EnvSpec) -> list[str]:
    return [(spec.about or About()).label(element) for element in action_elements(spec)]


def _as_flag(spec: EnvSpec, values: list[float | None]) -> str:
    def listed(part: list[float | None]) -> str:
        texts = ["null" if value is None else f"{value:.9g}" for value in part]
        return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"

    if not isinstance(spec.action, dict):
        return listed(values)
    entries = []
    for name, leaf in spec.action_leaves.items():
        entries.append(f"{name.removeprefix('action_')}: {listed(values[: flat_size(spec, leaf)])}")
        values = values[flat_size(spec, leaf) :]
    return f"{{{', '.join(entries)}}}"
