"""Finds the mistakes that are particular to a user's `CompiledEnv`, before they become errors inside XLA."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs.env import TensorInfo, describe, zeros
from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import where_rows

_BATCH = 13  # a size that a misplaced axis is unlikely to have
_STEPS = 5
_IMPURE = {
    "PyFunc": "calls Python. Write that part in TensorFlow's operations, or use a Gymnasium environment",
    "Assign": "assigns a variable. Keep all that changes in the state that step() returns",
    "Random": "draws from TensorFlow's own generator, which no seed repeats. Use tfrl.seeds with the seed it is given",
}


def check_tensors(env: CompiledEnv) -> None:
    """Traces one step, and refuses wrong names, shapes and types, side effects, and what XLA cannot compile."""
    name, limit = type(env).__name__, getattr(env, "step_limit", None)
    if not isinstance(limit, int | np.integer) or limit < 1:
        raise InputError(f"{name}.step_limit is {limit!r}. Set it to the number of steps after which time runs out.")
    function = compiled(lambda seed, action: _one_step(env, seed, action))
    arguments = seeds.root(0, 0), _resting_action(env)
    try:
        graph = function.get_concrete_function(*arguments).graph.as_graph_def()
    except tf.errors.OperatorNotAllowedInGraphError as error:
        place = next(
            frame for frame in traceback.extract_tb(error.__traceback__)[::-1] if "tensorflow" not in frame.filename
        )
        if place.filename == seeds.__file__:
            raise InputError("tfrl.seeds takes a shape of Python numbers first, and then the seed.") from error
        raise InputError(
            f"{place.filename}, line {place.lineno} uses a tensor as a Python value. It holds a whole batch, so use "
            "tf.where in place of if, & and | in place of and and or, and tf.unstack to take it apart."
        ) from error
    for node in (node for nodes in (graph.node, *(one.node_def for one in graph.library.function)) for node in nodes):
        for word, problem in _IMPURE.items():
            if word in node.op and not node.op.startswith("StatelessRandom"):
                raise InputError(f"{name} {problem}.")
    try:
        function.experimental_get_compiler_ir(*arguments)("hlo")
    except ValueError as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"XLA cannot compile {name}: {reason}. Use other operations, of fixed shapes.") from error


def batch_faults(env: CompiledEnv) -> list[str]:
    """What stepping one episode at a time cannot show. With any of these, training would learn another task."""
    action, faults = _resting_action(env), []

    @calls_user_code
    def play(first_seed: tf.Tensor, others_seed: tf.Tensor) -> list[tf.Tensor]:
        """All that is seen, where the first episode starts from one seed and the others from another."""
        state = where_rows(tf.range(_BATCH) == 0, env.reset(first_seed, _BATCH), env.reset(others_seed, _BATCH))
        seen = tf.nest.flatten(env.observe(state))
        for step in range(_STEPS):
            state, reward, _ = env.step(state, action, seeds.fold(first_seed, step))
            seen += [*tf.nest.flatten(env.observe(state)), reward]
        return seen

    def rows(*purposes: int) -> np.ndarray:
        seen = play(*(seeds.root(0, purpose) for purpose in purposes))  # op by op, which is sooner than compiling
        return np.concatenate([np.reshape(part, [_BATCH, -1]) for part in seen], -1, dtype=np.float64)

    usual, mixed = rows(0, 0), rows(0, 1)
    if not np.array_equal(usual, rows(0, 0), equal_nan=True):
        faults.append(
            "Running it again gave other episodes. Python's and NumPy's random numbers are drawn once and then "
            "frozen, so draw with tfrl.seeds, or in a tfrl.Plant with self.uniform and self.normal."
        )
    elif not np.allclose(usual[0], mixed[0], equal_nan=True):
        faults.append(
            "One episode's outcome depends on the others in its batch. Give each reduction an axis, or in a "
            "tfrl.Plant use sum() on a list."
        )
    elif (usual == usual[0]).all() and not np.array_equal(usual, mixed):
        faults.append("All episodes of a batch get the same random numbers. Start each draw's shape with the batch.")
    return faults


def _resting_action(env: CompiledEnv) -> dict[str, tf.Tensor]:
    """The action nearest to zero."""
    nothing, leaves = zeros(env.spec.action_outputs, (_BATCH,)), env.spec.action_leaves
    return {
        name: tf.constant(values.clip(leaves[name].low, leaves[name].high).astype(values.dtype))
        for name, values in nothing.items()
    }


@calls_user_code
def _one_step(env: CompiledEnv, seed: tf.Tensor, action: dict[str, tf.Tensor]) -> Any:
    state = env.reset(seed, _BATCH)
    for part in tf.nest.flatten(state):
        if not tf.is_tensor(part) or part.shape[:1] != [_BATCH]:
            raise InputError(
                f"reset() put {_text(part)} in the state. Each part must be a tensor, with the batch first."
            )
    _check_named("observe()", inputs := env.observe(state), env.spec.training_inputs)
    if not isinstance(result := env.step(state, action, seed), tuple) or len(result) != 3:
        raise InputError("step() must return (state, reward, terminated). tfrl applies step_limit itself.")
    following, reward, terminated = result
    if (before := tf.nest.map_structure(_text, state)) != (after := tf.nest.map_structure(_text, following)):
        raise InputError(f"reset() gives the state {before}, but step() gives {after}. Make the two agree.")
    shape = env.spec.team_shape
    wanted = {"reward": TensorInfo(shape, "float32"), "terminated": TensorInfo(shape, "bool")}
    _check_named("step()", {"reward": reward, "terminated": terminated}, wanted)
    metrics = env.metrics(following)
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and tf.is_tensor(value) and value.shape == [_BATCH] for name, value in metrics.items()
    ):
        given = tf.nest.map_structure(_text, metrics)
        raise InputError(f"metrics() gave {given}. Return a dict of named tensors, each with one number an episode.")
    return inputs, result, metrics


def _check_named(method: str, given: Any, infos: Mapping[str, TensorInfo]) -> None:
    if not isinstance(given, Mapping) or given.keys() != infos.keys():
        found = list(given) if isinstance(given, Mapping) else _text(given)
        raise InputError(f"{method} gave {found}. It must return a dict of {describe(infos)}, each after a batch axis.")
    for name, info in infos.items():
        if (found := _text(given[name])) != (wanted := _text(tf.TensorSpec([_BATCH, *info.shape], info.dtype))):
            raise InputError(f"{method} gave {name} as {found}, and it must be {wanted}. Use tf.cast or tf.reshape.")


def _text(value: Any) -> str:
    if not (tf.is_tensor(value) or isinstance(value, tf.TensorSpec)):
        return f"a {type(value).__name__}"
    return f"{value.dtype.name}[{', '.join('batch' if size == _BATCH else str(size) for size in value.shape)}]"
