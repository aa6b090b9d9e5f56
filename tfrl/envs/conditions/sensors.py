"""The bias that a preset's variations give to the readings that no loop steers."""

from collections.abc import Sequence

import numpy as np

from tfrl.envs.random_play import random_inputs
from tfrl.envs.source import EnvSource
from tfrl.specs.elements import about_elements, element_names, observed_leaves
from tfrl.specs.tracked import tracked_elements

_SHARE = 0.2  # of a reading's standard deviation under random actions
_MOST_ELEMENTS = 64  # a longer array is hardly a list of sensors


def usual_bias(source: EnvSource, track: Sequence[Sequence[int | str]]) -> dict[str, float]:
    """A policy would otherwise infer a loop's offset from these, as only the model allows, and not integrate it."""
    leaves, about = observed_leaves(source.spec), about_elements(source.spec)
    elements = element_names(leaves)
    steered = {elements[place] for loop in tracked_elements(source.spec, track) for place in loop}
    others = {
        element: (name, index)
        for name, leaf in leaves.items()
        if leaf.dtype.kind == "f" and len(leaf.shape) <= 1 and np.prod(leaf.shape) <= _MOST_ELEMENTS
        for index, element in enumerate(element_names({name: leaf}))
        if element not in steered
    }
    inputs, bias = random_inputs(source.make, seed=0) if others else {}, {}
    for element, (name, index) in others.items():
        values = inputs[name].reshape(len(inputs[name]), -1)[:, index]
        if len(np.unique(values)) > 2 and np.isfinite(values).all():  # a constant or a switch has no bias
            bias[about.name(element).removeprefix("observation_")] = float(f"{_SHARE * values.std():.2g}")
    return bias
