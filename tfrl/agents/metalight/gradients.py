"""The individual and the global gradient, as pure functions. Parameters are [tasks, size], batches [tasks, B, ...]."""

from collections.abc import Callable

import tensorflow as tf

from tfrl.agents.metalight.network import PhaseNetwork
from tfrl.learning.replay import Records


def task_losses(network: PhaseNetwork, parameters: tf.Tensor, batch: Records) -> tf.Tensor:
    """The weighted squared error, averaged over the batch. -> [tasks]."""
    junction, step = batch["junction"], batch["step"]
    error = network.q_values(parameters, junction, step["action"])[..., 0] - step["target"]
    return tf.reduce_mean(tf.square(error) / network.error_scale(junction), -1)


def task_gradients(network: PhaseNetwork, parameters: tf.Tensor, batch: Records) -> tuple[tf.Tensor, tf.Tensor]:
    """Each task's gradient, and the mean loss."""
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        loss = task_losses(network, parameters, batch)
    return tape.gradient(loss, parameters), tf.reduce_mean(loss)


def individual_gradient(
    network: PhaseNetwork, parameters: tf.Tensor, batch: Records, clip: float
) -> tuple[tf.Tensor, tf.Tensor]:
    gradient, loss = task_gradients(network, parameters, batch)
    return tf.clip_by_value(gradient, -clip, clip), loss


def global_gradient(
    network: PhaseNetwork,
    adapted: tf.Tensor,
    query: Records,
    clip: float,
    steps: tf.Tensor | None = None,
    step_before: Callable[[tf.Tensor], tuple[tf.Tensor, Records, tf.Tensor]] | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The gradient of the tasks' mean loss on `query` for their shared weights, and that loss.

    It is of first order, unless `step_before(n)` gives the parameters, batch and rate of the `steps` individual
    steps that led to `adapted`, the latest as 0. It then goes back through each of them in turn.
    """
    gradient, loss = task_gradients(network, adapted, query)

    def back(count: tf.Tensor, gradient: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        assert step_before
        parameters, batch, rate = step_before(count)
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            stepped = parameters - rate * individual_gradient(network, parameters, batch, clip)[0]
        return count + 1, tape.gradient(stepped, parameters, output_gradients=gradient)

    if step_before:
        _, gradient = tf.while_loop(lambda count, _: count < steps, back, (tf.constant(0, tf.int64), gradient))
    return tf.reduce_mean(gradient, 0), loss
