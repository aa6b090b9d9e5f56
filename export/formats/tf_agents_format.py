"""A policy in TF-Agents' terms, and the additions that let `SavedModelPyTFEagerPolicy` load a SavedModel."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.export.formats.job import Job
from tfrl.export.formats.plain_path import under_plain_path
from tfrl.policy.model import Policy
from tfrl.policy.tracing import as_function
from tfrl.specs import spaces
from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays, Leaf, row_count
from tfrl.support.errors import InputError
from tfrl.support.legacy_keras import import_tf_agents
from tfrl.tensors.rollout import Tensors

tf_agents = import_tf_agents("A policy for TF-Agents")
_steps = tf_agents.trajectories
SPECS = "policy_specs.pbtxt"
# A contract does not record the type of the environment's masks, and a saved function takes only what was traced.
_MASK_TYPES = ("int32", "int64", "int8", "bool", "float32")


class Interface:
    """A contract as specs and time steps. `valid` and `scores` travel as the policy's info."""

    def __init__(self, contract: Contract) -> None:
        if contract.spec.members:
            raise InputError("TF-Agents runs one agent, and this is a team. Export one member, with --agent NAME.")
        self._contract, spec = contract, contract.spec
        self._own_observation = spaces.rebuild(spec.observation, "observation", _bounded_spec)
        self.time_step_spec = next(self.time_step_specs())
        self.action_spec = spaces.rebuild(spec.action, "action", _bounded_spec)
        self.state_spec = tf.TensorSpec([contract.state_size], tf.float32, STATE) if contract.state_size else ()
        outputs = contract.outputs
        self.info_spec = {name: tf.TensorSpec(*outputs[name], name) for name in (SCORES, VALID) if name in outputs}

    def time_step_specs(self) -> Iterator[Any]:
        """In the environment's own types, with each usual type of mask."""
        for dtype in _MASK_TYPES if self._contract.spec.masked else _MASK_TYPES[:1]:
            mask = tf.TensorSpec([sum(self._contract.spec.choices)], dtype, MASK)
            yield _steps.time_step_spec(self._with_mask(self._own_observation, mask))

    def observation_of(self, inputs: Tensors) -> Any:
        nested = spaces.rebuild(self._contract.spec.observation, "observation", lambda name, _: inputs[name])
        return self._with_mask(nested, inputs.get(MASK))

    def act(self, outputs_of: Callable[[Tensors], Tensors], time_step: Any, state: Any, action_spec: Any) -> Any:
        spec, infos = self._contract.spec, self._contract.inputs
        observation, mask = spec.split_mask(time_step.observation)
        given = {name: spaces.pick(observation, path) for name, (path, _) in spec.observation_leaves.items()}
        if spec.masked:
            if mask is None:
                raise InputError("This policy needs a mask. Give it as the observation's action_mask entry.")
            given[MASK] = mask
        if STATE in infos:
            given[STATE] = tf.where(time_step.is_first()[:, None], 0.0, state)
        outputs = outputs_of({name: tf.cast(given[name], info.dtype) for name, info in infos.items()})
        actions = [
            tf.reshape(tf.cast(outputs[name], wanted.dtype), [-1, *wanted.shape])
            for name, wanted in zip(spec.action_leaves, tf.nest.flatten(action_spec), strict=True)
        ]
        info = {name: outputs[name] for name in self.info_spec}
        return _steps.PolicyStep(tf.nest.pack_sequence_as(action_spec, actions), outputs.get(NEXT_STATE, ()), info)

    def _with_mask(self, observation: Any, mask: Any) -> Any:
        if not self._contract.spec.masked:
            return observation
        return (observation if isinstance(observation, dict) else {"observation": observation}) | {MASK: mask}


def _bounded_spec(name: str, leaf: Leaf) -> Any:
    low, high = leaf.low, leaf.high
    if leaf.dtype.kind == "b" or (leaf.dtype.kind != "f" and max(-low.min(), high.max()) >= 2**63):
        return tf.TensorSpec(leaf.shape, leaf.dtype, name)
    return tf_agents.specs.BoundedTensorSpec(leaf.shape, leaf.dtype, low, high, name)


def _batched(specs: Any) -> Any:
    return tf.nest.map_structure(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs)


def write(policy: Policy, job: Job) -> dict[str, Any]:
    """Nothing is left to do: the SavedModel was written with `extend`."""
    return {}


def extend(module: tf.Module, policy: Policy, folder: Path) -> None:
    """Gives `module` what a `PolicySaver` would, and writes the specs."""
    interface, function = Interface(policy.contract), as_function(policy)

    def outputs_of(inputs: Tensors) -> Tensors:
        return function(*inputs.values())

    @tf.function(autograph=False)
    def action(time_step: Any, policy_state: Any = ()) -> Any:
        return interface.act(outputs_of, time_step, policy_state, interface.action_spec)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
    def get_initial_state(batch_size: tf.Tensor) -> Any:
        rows = tf.maximum(batch_size, 1)  # the loader says 0 for "no batch", and then calls with a batch of one
        return tf.nest.map_structure(lambda spec: tf.zeros([rows, *spec.shape]), interface.state_spec)

    in_contract_types = interface.observation_of(
        {spec.name: tf.TensorSpec(spec.shape[1:], spec.dtype) for spec in function.input_signature}
    )
    for step_spec in (*interface.time_step_specs(), _steps.time_step_spec(in_contract_types)):
        action.get_concrete_function(_batched(step_spec), _batched(interface.state_spec))
    module.action, module.get_initial_state = action, get_initial_state
    module.model_variables, module.metadata = list(module.weights), {}
    module.train_step = tf.Variable(-1, trainable=False, dtype=tf.int64)  # PolicySaver's value for "unknown"
    module.get_train_step = tf.function(module.train_step.read_value, input_signature=[], autograph=False)
    module.get_metadata = tf.function(lambda: {}, input_signature=[], autograph=False)
    policy_step = _steps.PolicyStep(interface.action_spec, interface.state_spec, interface.info_spec)
    trajectory = _steps.from_transition(interface.time_step_spec, policy_step, interface.time_step_spec)
    specs = {"collect_data_spec": trajectory, "policy_state_spec": interface.state_spec}
    tf_agents.specs.tensor_spec.to_pbtxt_file(str(folder / SPECS), specs)


class LoadedByTFAgents:
    """A version in `SavedModelPyTFEagerPolicy`, as a policy function."""

    def __init__(self, folder: Path, contract: Contract) -> None:
        self._contract, self._interface = contract, Interface(contract)
        loader = tf_agents.policies.SavedModelPyTFEagerPolicy
        with under_plain_path(folder) as copy:
            self._policy = loader(str(copy), load_specs_from_pbtxt=True, use_tf_function=True, batch_time_steps=False)

    def __call__(self, inputs: Arrays) -> Arrays:
        ones = np.ones(row_count(inputs), np.float32)
        middle = ones.astype(np.int32) * _steps.StepType.MID
        time_step = _steps.TimeStep(middle, ones, ones, self._interface.observation_of(inputs))
        step = self._policy.action(time_step, tf.constant(inputs[STATE]) if STATE in inputs else ())
        actions = zip(self._contract.spec.action_leaves, tf.nest.flatten(step.action), strict=True)
        outputs = {**dict(actions), **step.info, NEXT_STATE: step.state}
        return {name: np.asarray(outputs[name], info.dtype) for name, info in self._contract.outputs.items()}
