"""Fills the slots with options. The hierarchy adds to those it has, and the flat mode replaces them."""

import numpy as np
import tensorflow as tf

from tfrl.agents.options import covering
from tfrl.agents.options.memory import Memory
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.slots import Slots
from tfrl.agents.options.spectral import Function
from tfrl.tensors.rollout import Tensors

_MOST_RANKED_ROWS = 100_000


def open_slots(slots: Slots, settings: OptionsSettings) -> range:
    """Those that a discovery may fill."""
    return range(int(np.sum(slots.frozen)) if settings.is_flat else slots.count, slots.capacity)


def discover(slots: Slots, memory: Memory, settings: OptionsSettings, seed: tf.Tensor) -> list[int]:
    """Returns the slots that it filled, which are none if the states seen are too alike."""
    if settings.f_func == "rand":
        count = slots.capacity if settings.is_flat else 1
        found = [(covering.rule_without_thresholds(), Function())] * count
    else:
        found = _spectral_options(slots, memory, settings, seed)
    shared = {"discovery": 1 + float(np.max(slots.rules["discovery"])), "max_duration": float(settings.max_duration)}
    filled = list(open_slots(slots, settings)[: len(found)])
    for slot, (rule, function) in zip(filled, found, strict=False):
        slots.fill(slot, rule | shared, function)
    return filled


def _spectral_options(
    slots: Slots, memory: Memory, settings: OptionsSettings, seed: tf.Tensor
) -> list[tuple[covering.Rule, Function]]:
    model = slots.model
    jumps = settings.f_transitions == "option" and not settings.is_flat
    functions = model.fit(memory.decisions if jumps else memory.steps, seed)

    def values(inputs: Tensors) -> np.ndarray:
        features = model.features(inputs)
        return np.stack([model(function, features) for function in functions]).astype(np.float64)

    seen = np.concatenate([values(part["inputs"]) for part in memory.steps.parts(_MOST_RANKED_ROWS)], 1)
    return [
        (rule, function)
        for function, everywhere, at_start in zip(functions, seen, values(memory.episode_starts).mean(1), strict=True)
        for rule in covering.rules_for(everywhere, float(at_start), settings)
    ]
