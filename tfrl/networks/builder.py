"""Builds an agent's networks, from its settings or from the user's own layers. Their weights follow from the seed."""

import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from tfrl.networks.definitions import ACTION, Definition, make_model
from tfrl.networks.dense import Network
from tfrl.networks.features import RAW, FeatureLayout
from tfrl.networks.preprocessing import make_preprocess
from tfrl.networks.rows import Rows
from tfrl.networks.user import UserTrunk
from tfrl.networks.vision import Convolutions
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError


class NetworkBuilder:
    """`definitions` holds what the settings `network`, `critic_network` and `preprocess` stand for."""

    def __init__(self, seed: int, definitions: Mapping[str, Definition] | None = None) -> None:
        self.rng = np.random.default_rng(seed)
        self._definitions = definitions or {}
        self.user_models: dict[str, keras.Model] = {}  # one of those made for each setting
        self.raw_inputs: tuple[str, ...] = ()  # the observations that those have asked for raw

    def network(
        self,
        layout: FeatureLayout,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        team_shape: tuple[int, ...] = (),
        extra_inputs: int = 0,
        name: str = "network",
        output_tables: int = 1,
    ) -> Network:
        """The policy's network. It reads the features, then `extra_inputs`, which a user's layers do not see.

        The user's layers take the place of the `hidden` ones, unless those are needed to mix in the `extra_inputs`.
        The dense layers are left for the caller to initialise. With `per_row`, each of `output_tables` equal parts of
        the outputs is shared among the rows.
        """
        if "network" in self._definitions:
            models = self._make_models("network", layout, team_shape)
            trunk: Any = UserTrunk(team_shape, models, list(layout.shapes.items()), extra_inputs)
            hidden = hidden if extra_inputs else ()
        else:
            trunk = self._convolutions(layout, extra_inputs, team_shape)
        inputs = trunk.output_shape[-1] if trunk else layout.size + extra_inputs
        rows = tuple(Rows(layout.rows, _widths(layout), output_tables)) if layout.rows else None
        sizes = [inputs, *hidden, outputs // (layout.rows or 1)]
        return Network(team_shape, sizes, activation, trunk, name, rows=rows)

    def critic(
        self,
        layout: FeatureLayout,
        hidden: Sequence[int],
        activation: str,
        team_shape: tuple[int, ...] = (),
        action_size: int = 0,
        name: str = "critic",
        *,
        privileged: FeatureLayout | None = None,
        outputs: int = 1,
        layer_norm: bool = False,
    ) -> Network:
        """A network of one value. It reads the features, then an action of `action_size`, then `privileged` inputs."""
        action_size //= layout.rows or 1
        action = FeatureLayout({ACTION: (action_size,)} if action_size else {})
        privileged = privileged or FeatureLayout({})
        whole = layout.followed_by(action).followed_by(privileged)
        if not self._definitions.keys() & {"network", "critic_network"}:
            trunk: Any = self._convolutions(whole, 0, team_shape)
        else:
            models = self._make_models("critic_network", whole, team_shape, [*action.shapes, *privileged.shapes])
            read = models[0].input.keys()
            # What the user's layers ignore joins their output, and hidden layers then mix the two.
            passed = 0
            if action.shapes and ACTION not in read:
                passed = action.size + privileged.size
            elif not privileged.shapes.keys() & read:
                passed = privileged.size
            trunk = UserTrunk(team_shape, models, list(whole.shapes.items()), passed)
            hidden = hidden if passed else ()
        widths = _widths(layout.followed_by(action))
        rows = tuple(Rows(layout.rows, widths, output_tables=0)) if layout.rows else None
        sizes = [trunk.output_shape[-1] if trunk else whole.size, *hidden, outputs]
        return Network(team_shape, sizes, activation, trunk, name, layer_norm, rows)

    def preprocess(self, spec: EnvSpec) -> keras.Model | None:
        """The user's layer for these raw observations, if there is one."""
        if "preprocess" not in self._definitions:
            return None
        with _in_float32_with_seed(0):
            self.user_models["preprocess"] = make_preprocess(self._definitions["preprocess"], spec)
        return self.user_models["preprocess"]

    def _convolutions(
        self, layout: FeatureLayout, extra_inputs: int, team_shape: tuple[int, ...]
    ) -> Convolutions | None:
        if not layout.images:
            return None
        trunk = Convolutions(team_shape, layout.size + extra_inputs, layout.images, layout.convolutions)
        return trunk.initialize(self.rng)

    def _make_models(
        self, setting: str, layout: FeatureLayout, team_shape: tuple[int, ...], extras: Collection[str] = ()
    ) -> list[keras.Model]:
        definition = self._definitions[setting if setting in self._definitions else "network"]
        with _in_float32_with_seed(int(self.rng.integers(2**63))):
            models = [
                make_model(definition, layout.shapes, setting, extras, layout.readings)
                for _ in range(math.prod(team_shape))
            ]
        raw = {name.removeprefix(RAW) for name in models[0].input if name.startswith(RAW)}
        if raw and "network" not in self._definitions:
            raise InputError(
                "critic_network reads raw values, which it can only beside a network of your own. Give one."
            )
        self.raw_inputs = tuple(sorted({*self.raw_inputs, *raw}))
        self.user_models.setdefault(setting, models[0])
        return models


def _widths(layout: FeatureLayout) -> tuple[int, ...]:
    return tuple(map(math.prod, layout.shapes.values()))


@contextmanager
def _in_float32_with_seed(seed: int) -> Iterator[None]:
    """Keras seeds initialisers and dropout from Python's generator. The user's global choices are put back."""
    state, policy = random.getstate(), keras.config.dtype_policy()
    random.seed(seed)
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        random.setstate(state)
        keras.config.set_dtype_policy(policy)
