"""Reads episodes from a Minari dataset that is on this machine."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tfrl.logs.episodes import Episode, as_actions, is_near_bounds
from tfrl.specs import spaces
from tfrl.specs.env import MASK, EnvSpec, check_same_interface
from tfrl.support.errors import InputError, gist, import_extra
from tfrl.support.files import parse_json, read_text
from tfrl.support.text import say_once

_METADATA = "metadata.json"


def data_folder(root: Path) -> Path | None:
    return next((folder for folder in (root, root / "data") if (folder / _METADATA).is_file()), None)


def dataset_spaces(name: str) -> SimpleNamespace:
    """A stand-in for the environment that the dataset was recorded in, with its spaces and nothing else."""
    from gymnasium.spaces import Dict, MultiBinary

    dataset = _open(name)
    observation = dataset.observation_space
    first = _stored_episodes(dataset, name, count=1)[0]
    if MASK in (first.infos or {}):
        entries = observation.spaces if isinstance(observation, Dict) else {"observation": observation}
        observation = Dict({**entries, MASK: MultiBinary(1)})  # the actions give a mask its size
    return SimpleNamespace(observation_space=observation, action_space=dataset.action_space)


def read_minari(name: str, spec: EnvSpec) -> list[Episode]:
    if spec.members:
        raise InputError(f"{name} is a Minari dataset, which holds one agent, and this is a team. Give CSV logs.")
    dataset = _open(name)
    check_same_interface(_spec_like(spec, dataset), spec, name, "Name its environment with --env.", rescaled=True)
    return [_episode(stored, spec, name) for stored in _stored_episodes(dataset, name)]


def _open(name: str) -> Any:
    """`name` is a dataset's folder or its id."""
    minari = import_extra("minari", "Reading a Minari dataset", "minari")
    root = Path(name) if Path(name).exists() else minari.storage.get_dataset_path(name)
    folder = data_folder(root)
    if folder is None:
        raise InputError(f"There is no Minari dataset at {root}. Check the name, or fetch it: minari download {name}")
    metadata = parse_json(read_text(folder / _METADATA), folder / _METADATA)
    # Minari would otherwise build the environment that the file names, which runs code that the file chooses.
    if not (isinstance(metadata, dict) and metadata.keys() >= {"observation_space", "action_space"}):
        raise InputError(
            f"{folder / _METADATA} does not record the spaces. Save the dataset again with a newer Minari."
        )
    try:
        return minari.MinariDataset(folder)
    except Exception as error:  # it raises assertions, and the errors of each kind of storage
        raise _unreadable(name, error) from error


def _stored_episodes(dataset: Any, name: str, count: int | None = None) -> list[Any]:
    try:
        stored = list(dataset.iterate_episodes(dataset.episode_indices[:count]))
    except Exception as error:
        raise _unreadable(name, error) from error
    if not stored:
        raise InputError(f"{name} holds no episode. Name another dataset.")
    return stored


def _spec_like(wanted: EnvSpec, dataset: Any) -> EnvSpec:
    """The dataset's spec, without the entries of a Dict that are not wanted."""
    from tfrl.envs.gymnasium_spaces import agent_spec

    spec = agent_spec(dataset.observation_space, dataset.action_space, mask_elsewhere=wanted.masked)
    if isinstance(spec.observation, dict) and isinstance(wanted.observation, dict):
        shared = {key: entry for key, entry in spec.observation.items() if key in wanted.observation}
        return replace(spec, observation=shared or spec.observation)
    return spec


def _episode(stored: Any, spec: EnvSpec, name: str) -> Episode:
    observations, mask = spaces.split_mask(stored.observations)
    if spec.masked and mask is None:
        all_legal = np.ones((len(stored), *spec.policy_inputs[MASK].shape))
        mask = (stored.infos or {}).get(MASK, all_legal)
    inputs = spaces.rows_of(spec.to_inputs(observations, mask), slice(len(stored)))  # the last one has no action
    leaves = spaces.named_leaves(spec.action, "action")
    actions = {key: np.asarray(spaces.pick(stored.actions, path)) for key, (path, _) in leaves.items()}
    where = f"{name}, episode {stored.id}"
    if spec.masked and inputs[MASK].shape != (len(stored), *spec.policy_inputs[MASK].shape):
        raise InputError(f"{where} does not hold one {MASK} for each step. Record the dataset again.")
    for key, values in (inputs | actions).items():
        if not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"{where}, step {step}: {key} is not finite. Leave that episode out.")
    for key, leaf in spec.action_leaves.items():
        # Some published datasets leave clipping to the simulator.
        if not is_near_bounds(actions[key], leaf.low, leaf.high).all():
            say_once(f"warning: in {name}, {key} goes far beyond {spaces.bounds_text(leaf)}, and is clipped.")
    return Episode(inputs, as_actions(spec, actions))


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"Minari cannot read {name}: {gist(error)}. Install what that names, or get the dataset again.")
