"""Takes a hierarchy's options out, for a file, and puts a file's options in."""

import tensorflow as tf

from tfrl.agents.options import storage
from tfrl.agents.options.hierarchy import OptionsPolicy
from tfrl.agents.options.learners import Learner
from tfrl.agents.options.slots import Slots
from tfrl.config.values import plain
from tfrl.networks.dense import Network
from tfrl.specs.env import check_same_interface
from tfrl.support.errors import InputError


def _by_slot(slots: Slots, options: Learner) -> dict[str, tf.Variable]:
    named = {f"rule/{name}": variable for name, variable in slots.rules.items()}
    for group, variables in (("function", slots.functions), ("policy", _in_file_order(options))):
        named |= {f"{group}/{index}": variable for index, variable in enumerate(variables)}
    return named


def _in_file_order(options: Learner) -> list[tf.Variable]:
    """The file numbers these: networks by their names' order, and in each the dense layers before convolutions."""
    weights = []
    for part in tf.nest.flatten(options.model_state()):
        layers = [*part.dense, *filter(None, [part.trunk])] if isinstance(part, Network) else []
        weights += [weight for layer in layers for weight in layer.weights] or [part]
    return [weight.value for weight in weights]


def take_options(policy: OptionsPolicy, options: Learner) -> storage.SavedOptions:
    settings, slots, encoder = policy.head.settings, policy.head.slots, policy.encoder
    arrays = {name: variable.numpy()[: slots.count] for name, variable in _by_slot(slots, options).items()}
    arrays |= {"scale/low": encoder.low.numpy(), "scale/span": encoder.span.numpy()}
    kept = {name: plain(getattr(settings, name)) for name in (*storage.ARCHITECTURE, *storage.TRAINING_SETTINGS)}
    return storage.SavedOptions(slots.count, policy.spec, kept, arrays)


def put_options(saved: storage.SavedOptions, policy: OptionsPolicy, options: Learner) -> None:
    """The agent takes the file's scale for its inputs, which the options' weights presume."""
    settings, slots, encoder, spec = policy.head.settings, policy.head.slots, policy.encoder, policy.spec
    origin = settings.load_options
    check_same_interface(saved.spec, spec, str(origin), "Load options made for the same spaces.", rescaled=True)
    for name in storage.ARCHITECTURE:
        if saved.settings[name] != (ours := plain(getattr(settings, name))):
            raise InputError(f"{origin} was made with {name}={saved.settings[name]}, not {ours}. Leave {name} out.")
    if encoder.frozen:
        raise InputError("--init brings a run's own options, so it cannot be used with load_options. Drop one.")
    if saved.count > slots.capacity:
        raise InputError(f"{origin} holds {saved.count} options. Raise num_options to at least {saved.count + 1}.")
    if settings.bidirectional and (slots.capacity - saved.count) % 2:
        raise InputError(f"Beside the {saved.count} options of {origin}, half a pair is left. Add 1 to num_options.")
    variables = _by_slot(slots, options)
    wanted = {name: (saved.count, *variable.shape[1:]) for name, variable in variables.items()}
    wanted |= dict.fromkeys(("scale/low", "scale/span"), tuple(encoder.low.shape))
    if wanted != {name: array.shape for name, array in saved.arrays.items() if array.dtype == "float32"}:
        raise InputError(f"The arrays in {origin} do not fit its own settings. Copy it again.")
    for name, variable in variables.items():
        variable[: saved.count].assign(saved.arrays[name])
    slots.frozen.assign(slots.filled & settings.freeze_options)
    encoder.low.assign(saved.arrays["scale/low"])
    encoder.span.assign(saved.arrays["scale/span"])
    encoder.frozen.assign(True)
