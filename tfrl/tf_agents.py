"""tfrl's policies for TF-Agents' drivers and metrics. Importing this needs the `tf-agents` extra."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.experiments.folder import is_run
from tfrl.experiments.run import Run, load_run
from tfrl.export.formats.tf_agents_format import Interface, tf_agents
from tfrl.runtime.loading import is_address, load_policy
from tfrl.runtime.policy import DeployedPolicy
from tfrl.specs.contract import Contract
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Tensors

__all__ = ["wrap_policy"]


def wrap_policy(source: Run | DeployedPolicy | str | os.PathLike[str], env: Any = None) -> Any:
    """Makes a policy for TF-Agents' drivers.

    Args:
        source: A run, or anything that `tfrl.load_policy` takes or returns.
        env: A TF-Agents environment whose specs it is to have. By default it has those that it trained on.

    Returns:
        A deterministic `TFPolicy`. Its state returns to zero on each `FIRST` step, and its `info` holds `valid` and
        `scores`. A mask is read from the observation's `action_mask` entry.

    Raises:
        InputError: The environment's sizes differ from the policy's, or the policy is a whole team's.

    Example:
        >>> tfrl.tf_agents.wrap_policy("runs/pole").action(time_step)  # doctest: +SKIP
    """
    if isinstance(source, str | os.PathLike):
        source = load_run(source) if not is_address(source) and is_run(Path(source)) else load_policy(source)
    if isinstance(source, Run):
        return _WrappedPolicy(source.model.contract, source.model, env, source.critic_only)
    return _WrappedPolicy(
        source.contract, partial(_outputs_in_graph, source), env, source.manifest.get("critic_only", ())
    )


def _outputs_in_graph(policy: DeployedPolicy, inputs: Tensors) -> Tensors:
    infos = policy.contract.outputs

    def call(*arrays: Any) -> list[Any]:
        outputs = policy.function(dict(zip(inputs, arrays, strict=True)))
        return [outputs[name] for name in infos]

    tensors = tf.numpy_function(call, list(inputs.values()), [info.dtype for info in infos.values()])
    return {
        name: tf.ensure_shape(tensor, [None, *infos[name].shape]) for name, tensor in zip(infos, tensors, strict=True)
    }


class _WrappedPolicy(tf_agents.policies.TFPolicy):  # type: ignore[name-defined]
    def __init__(
        self, contract: Contract, outputs_of: Callable[[Tensors], Tensors], env: Any, critic_only: Collection[str]
    ) -> None:
        interface = Interface(contract)
        own = interface.time_step_spec, interface.action_spec
        specs = own if env is None else tf_agents.specs.from_spec((env.time_step_spec(), env.action_spec()))
        if _sizes(specs, critic_only) != _sizes(own):
            raise InputError(
                f"The policy takes {own[0].observation} and gives {own[1]}, but the environment has "
                f"{specs[0].observation} and {specs[1]}. Use the environment that it was trained on."
            )
        # Types may differ from the specs', since `act` casts; and it resets the state itself.
        super().__init__(
            *specs,
            interface.state_spec,
            interface.info_spec,
            clip=False,
            automatic_state_reset=False,
            validate_args=False,
        )
        self._act = partial(interface.act, outputs_of)

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> Any:
        return self._act(time_step, policy_state, self.action_spec)

    def _distribution(self, time_step: Any, policy_state: Any) -> Any:
        from tensorflow_probability import distributions

        step = self._action(time_step, policy_state)
        return step._replace(action=tf.nest.map_structure(distributions.Deterministic, step.action))


def _sizes(specs: Any, left_out: Collection[str] = ()) -> list[list[int]]:
    seen = specs[0].observation
    if isinstance(seen, Mapping):
        seen = {name: spec for name, spec in seen.items() if name not in left_out}
    return [sorted(spec.shape.num_elements() for spec in tf.nest.flatten(part)) for part in (seen, specs[1])]
