"""Reads episodes from a Minari dataset that is on this machine."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec, check_same_interface
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, gist, import_extra
from tfrl.support.files import parse_json, read_text
from tfrl.support.text import say_once
from tfrl.training.imitation.demonstrations import as_actions, is_near_bounds

METADATA = "metadata.json"


def open_dataset(name: str) -> Any:
    """`name` is a dataset's folder or its id."""
    minari = import_extra("minari", "Reading a Minari dataset", "minari")
    root = Path(name) if Path(name).exists() else minari.storage.get_dataset_path(name)
    folder = root if (root / METADATA).is_file() else root / "data"
    if not (folder / METADATA).is_file():
        raise InputError(f"There is no Minari dataset at {root}. Check the name, or fetch it: minari download {name}")
    metadata = parse_json(read_text(folder / METADATA), folder / METADATA)
    # Minari would otherwise build the environment that the file names, which runs code that the file chooses.
    if not (isinstance(metadata, dict) and metadata.keys() >= {"observation_space", "action_space"}):
        raise InputError(f"{folder / METADATA} does not record the spaces. Save the dataset again with a newer Minari.")
    try:
        return minari.MinariDataset(folder)
    except Exception as error:  # it raises assertions, and the errors of each kind of storage
        raise _unreadable(name, error) from error


def spec_of(dataset: Any) -> EnvSpec:
    return agent_spec(dataset.observation_space, dataset.action_space, mask_elsewhere=False)


def read_minari(name: str, spec: EnvSpec) -> list[tuple[Arrays, Arrays]]:
    """Each episode's inputs and actions."""
    dataset, episodes = open_dataset(name), []
    check_same_interface(spec_of(dataset), spec, name, "Name its environment with --env.", rescaled=True)
    try:
        stored = list(dataset.iterate_episodes())
    except Exception as error:
        raise _unreadable(name, error) from error
    for episode in stored:
        # The last observation has no action.
        inputs = spaces.rows_of(spec.to_inputs(*spaces.split_mask(episode.observations)), slice(len(episode)))
        leaves = spaces.named_leaves(spec.action, "action")
        actions = {key: np.asarray(spaces.pick(episode.actions, path)) for key, (path, _) in leaves.items()}
        for key, values in (inputs | actions).items():
            for step, *_ in np.argwhere(~np.isfinite(values))[:1]:
                raise InputError(
                    f"{name}, episode {episode.id}, step {step}: {key} is not finite. Leave that episode out."
                )
        for key, leaf in spec.action_leaves.items():
            if not is_near_bounds(leaf, actions[key]).all():  # some published datasets leave clipping to the simulator
                say_once(f"warning: in {name}, {key} goes far beyond {spaces.bounds_text(leaf)}, and is clipped.")
        episodes.append((inputs, as_actions(spec, actions)))
    if not episodes:
        raise InputError(f"{name} holds no episode. Name another dataset.")
    return episodes


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"Minari cannot read {name}: {gist(error)}. Install what that names, or get the dataset again.")
