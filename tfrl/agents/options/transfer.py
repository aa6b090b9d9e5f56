"""Takes a hierarchy's options out, for a file, and puts a file's options in."""

import tensorflow as tf

from tfrl.agents.options import storage
from tfrl.agents.options.hierarchy import Hierarchy
from tfrl.agents.options.views import ViewEncoder
from tfrl.config.settings import plain
from tfrl.specs.env import EnvSpec, check_same_interface
from tfrl.support.errors import InputError


def _by_slot(hierarchy: Hierarchy) -> dict[str, tf.Variable]:
    named = {f"rule/{name}": variable for name, variable in hierarchy.slots.rules.items()}
    for group, variables in (("function", hierarchy.slots.functions), ("policy", hierarchy.options.weights)):
        named |= {f"{group}/{index}": variable for index, variable in enumerate(variables)}
    return named


def take_options(hierarchy: Hierarchy, encoder: ViewEncoder, spec: EnvSpec) -> storage.SavedOptions:
    count = hierarchy.slots.count
    arrays = {name: variable.numpy()[:count] for name, variable in _by_slot(hierarchy).items()}
    arrays |= {"scale/low": encoder.low.numpy(), "scale/span": encoder.span.numpy()}
    settings = {
        name: plain(getattr(hierarchy.settings, name)) for name in (*storage.ARCHITECTURE, *storage.TRAINING_SETTINGS)
    }
    return storage.SavedOptions(count, spec, settings, arrays)


def put_options(saved: storage.SavedOptions, hierarchy: Hierarchy, encoder: ViewEncoder, spec: EnvSpec) -> None:
    """The agent takes the file's scale for its inputs, which the options' weights presume."""
    settings, slots, origin = hierarchy.settings, hierarchy.slots, hierarchy.settings.load_options
    check_same_interface(saved.spec, spec, str(origin), "Load options made for the same spaces.", rescaled=True)
    for name in storage.ARCHITECTURE:
        if saved.settings[name] != (ours := plain(getattr(settings, name))):
            raise InputError(f"{origin} was made with {name}={saved.settings[name]}, not {ours}. Leave {name} out.")
    if encoder.settled:
        raise InputError("--init brings a run's own options, so it cannot be used with load_options. Drop one.")
    if saved.count > slots.capacity:
        raise InputError(f"{origin} holds {saved.count} options. Raise num_options to at least {saved.count + 1}.")
    if settings.bidirectional and (slots.capacity - saved.count) % 2:
        raise InputError(f"Beside the {saved.count} options of {origin}, half a pair is left. Add 1 to num_options.")
    variables = _by_slot(hierarchy)
    wanted = {name: (saved.count, *variable.shape[1:]) for name, variable in variables.items()}
    wanted |= dict.fromkeys(("scale/low", "scale/span"), tuple(encoder.low.shape))
    if wanted != {name: array.shape for name, array in saved.arrays.items() if array.dtype == "float32"}:
        raise InputError(f"The arrays in {origin} do not fit its own settings. Copy it again.")
    for name, variable in variables.items():
        variable[: saved.count].assign(saved.arrays[name])
    slots.frozen.assign(slots.filled & settings.freeze_options)
    encoder.low.assign(saved.arrays["scale/low"])
    encoder.span.assign(saved.arrays["scale/span"])
    encoder.settled.assign(True)
