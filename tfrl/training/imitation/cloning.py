"""Behaviour cloning: fits a policy's head to a teacher's actions, on the features that the policy computes."""

import numpy as np
import tensorflow as tf

from tfrl.learning import losses
from tfrl.learning.optimizers import Adam
from tfrl.learning.schedules import scheduled
from tfrl.policy.actions import ActionVector, mask_scores
from tfrl.policy.memory import join_state, split_state
from tfrl.policy.model import Decision, Policy
from tfrl.specs.contract import STATE
from tfrl.specs.env import ALIVE
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import join_leading, scan, take_rows, where_rows
from tfrl.tensors.rollout import Tensors
from tfrl.training.imitation.demonstrations import Demonstrations

_BATCH_SIZE, _LEARNING_RATE = 256, 3e-3
_STREAMS, _WINDOW = 16, 32  # a head with memory learns on so many sequences of so many steps
_WANTED, _FIRST = "wanted_action", "first"
_LARGEST_UNSCALED = 100.0
_HUBER_DELTA = 0.02  # beyond this, on the scale of -1 to 1, an error counts by its size and not by its square
# Of each feature's standard deviation. In a teacher's own episodes, the closest fit may be to repeat its last action.
_FEATURE_NOISE = 0.03


class Cloner:
    """Holds up to `capacity` steps, which arrive in rounds. With `is_corrected`, some are the learner's own."""

    def __init__(self, policy: Policy, capacity: int, seed: int, is_corrected: bool = False) -> None:
        self._noise = 0.0 if is_corrected else _FEATURE_NOISE
        self._policy, self._capacity, self._seed = policy, capacity, seeds.root(seed, 6)
        self._actions, self._optimizer = ActionVector(policy.spec), Adam(policy.head, max_grad_norm=1.0)
        self._head_width = sum(policy.head.state_layout.values())
        self._rounds: list[Tensors] = []
        self._see, self._recall = compiled(self._through_stages), compiled(self._head_states)
        self._improve = compiled(self._updates)

    def add(self, shown: Demonstrations) -> None:
        wanted = self._actions.join(shown.wanted)
        if (largest := np.abs(self._actions.to_unit(wanted)).max()) > _LARGEST_UNSCALED:
            raise InputError(
                f"The teacher's actions reach {largest:g} where the action space lacks a bound, so nothing scales them "
                "to a size that a network can learn. Give the Box the actuator's real limits."
            )
        seen, self._newest_memory = self._see(shown.inputs, shown.first, shown.taken)
        self._newest_inputs = shown.inputs
        self._policy.encoder.update(seen)
        self._rounds.append(seen | {_WANTED: wanted, _FIRST: tf.constant(shown.first)})

    def fit(self, updates: int) -> float:
        """On all steps so far. Returns how far the actions stay from the teacher's, as `_misfit` measures it."""
        held = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *self._rounds)
        count = held[_WANTED].shape[0]
        rows = take_rows(held, np.arange(self._capacity) % count)  # of one shape in every round, to compile once
        self._seed = seeds.fold(self._seed, 0)
        self._improve(rows, tf.constant(count), tf.constant(updates), self._seed)
        if self._head_width:
            self._states = held[STATE] = self._recall(rows)[:count]
        return float(self._misfit(take_rows(held, np.linspace(0, count - 1, min(count, 4096), dtype=int))))

    def newest_inputs(self) -> Arrays:
        """The newest round as the fitted policy's inputs, with the `state` that it would have had."""
        state = self._newest_memory.numpy()
        if self._head_width:
            state = np.concatenate([self._states[-len(state) :], state], -1)
        inputs = self._newest_inputs | {STATE: state}
        return {name: inputs[name] for name in self._policy.contract.inputs}

    def _through_stages(self, inputs: Tensors, first: tf.Tensor, taken: Tensors) -> tuple[Tensors, tf.Tensor]:
        """What the network sees at each step, and the stages' memory before it."""
        pipeline, layout = self._policy.pipeline, self._policy.pipeline.state_layout
        row_shape = (*self._policy.spec.team_shape, sum(layout.values()))
        if not layout:
            return pipeline.observe(inputs, {})[0], tf.zeros([first.shape[0], *row_shape])

        def step(state: tf.Tensor, index: tf.Tensor) -> tuple[tf.Tensor, tuple[Tensors, tf.Tensor]]:
            shown, is_first, action = take_rows((inputs, first, taken), index[None])
            state = tf.where(is_first[0], 0.0, state)
            before = split_state(state, layout)
            seen, memory = pipeline.observe(shown, before)
            memory = pipeline.remember(action, memory, before, shown.get(ALIVE))
            return join_state(memory, layout), tf.nest.map_structure(lambda part: part[0], (seen, state))

        return scan(step, tf.zeros([1, *row_shape]), first.shape[0])[1]

    def _updates(self, rows: Tensors, count: tf.Tensor, updates: tf.Tensor, seed: tf.Tensor) -> None:
        """Without memory, on random steps. With it, on streams that walk through the steps and carry their state."""

        def update(index: tf.Tensor, places: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            own_seed = seeds.fold(seed, index)
            if self._head_width:
                chosen = tf.reshape(places + tf.range(_WINDOW, dtype=places.dtype)[:, None], [-1]) % count
            else:
                chosen = seeds.integers([_BATCH_SIZE], seeds.fold(own_seed, 0), count)
            batch = take_rows(rows, chosen)
            features = self._policy.encoder(batch)
            noise = self._noise * seeds.normal(features.shape, seeds.fold(own_seed, 1))
            features += self._policy.encoder.layout.without_raw(noise)
            with tf.GradientTape() as tape:
                if self._head_width:
                    decision, state = self._policy.head.unroll(features, state, batch[_FIRST], batch.get(ALIVE))
                else:
                    decision = self._policy.head(features, self._policy.codec.legal(batch), None)
                loss = self._loss(decision, batch)
            rate = scheduled(_LEARNING_RATE, "cosine", tf.cast(index / updates, tf.float32))
            self._optimizer.step(self._optimizer.gradients(tape, loss), rate)
            return index + 1, (places + _WINDOW) % count, state

        starts = seeds.integers([_STREAMS], seeds.fold(seed, updates), count)
        tf.while_loop(lambda index, *_: index < updates, update, (0, starts, self._fresh_state(_STREAMS)))

    def _head_states(self, rows: Tensors) -> tf.Tensor:
        """The head's memory before each step."""

        def step(state: tf.Tensor, index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            row = take_rows(rows, index[None])
            state = where_rows(row[_FIRST], self._fresh_state(1), state)
            following = self._policy.head(self._policy.encoder(row), None, state).next_state
            return where_rows(row[ALIVE] > 0, following, state) if ALIVE in row else following, state

        return join_leading(scan(step, self._fresh_state(1), self._capacity)[1])

    def _fresh_state(self, streams: int) -> tf.Tensor:
        return tf.zeros([streams, *self._policy.spec.team_shape, self._head_width])

    def _loss(self, decision: Decision, batch: Tensors) -> tf.Tensor:
        """Huber's loss for continuous actions, and the cross-entropy for discrete ones."""
        errors, groups = self._compared(decision, batch)
        size = tf.abs(errors)
        loss = tf.reduce_sum(tf.where(size < _HUBER_DELTA, 0.5 * size**2 / _HUBER_DELTA, size - _HUBER_DELTA / 2), -1)
        if groups:
            # A teacher's action that the mask forbids would cost 1e30, and teaches nothing.
            log_probs = [tf.maximum(losses.take(tf.nn.log_softmax(scores), chosen), -100) for scores, chosen in groups]
            loss -= tf.reduce_sum(self._policy.codec.join(log_probs), -1)
        return tf.reduce_sum(losses.batch_mean(loss, batch.get(ALIVE)))

    def _misfit(self, batch: Tensors) -> tf.Tensor:
        """The mean, over the action's elements, of the distance as a share of the range, or of choosing otherwise."""
        policy = self._policy
        decision = policy.head(policy.encoder(batch), policy.codec.legal(batch), batch.get(STATE))
        errors, groups = self._compared(decision, batch)
        differs = [tf.cast(tf.argmax(scores, -1) != chosen, tf.float32) for scores, chosen in groups]
        misfits = tf.concat([tf.abs(errors) / 2, *([policy.codec.join(differs)] if groups else [])], -1)
        return tf.reduce_mean(losses.batch_mean(tf.reduce_mean(misfits, -1), batch.get(ALIVE)))

    def _compared(self, decision: Decision, batch: Tensors) -> tuple[tf.Tensor, list[tuple[tf.Tensor, tf.Tensor]]]:
        """The errors of the continuous elements, and each group of masked scores with the teacher's choices."""
        codec, is_discrete = self._policy.codec, self._actions.is_discrete
        errors, groups = batch[_WANTED][..., :0], []
        if decision.continuous is not None:
            wanted = tf.gather(self._actions.to_unit(batch[_WANTED]), np.flatnonzero(~is_discrete), axis=-1)
            errors = decision.continuous - wanted
            # Where the teacher is at a bound, going beyond it gives the same action.
            is_beyond = self._actions.is_bounded[..., ~is_discrete] & (tf.abs(wanted) > 0.9999) & (errors * wanted > 0)
            errors = tf.where(is_beyond, 0.0, errors) * codec.movable()
        if decision.scores is not None:
            chosen = tf.cast(tf.gather(batch[_WANTED], np.flatnonzero(is_discrete), axis=-1), tf.int64)
            scores = codec.split(mask_scores(decision.scores, codec.legal(batch)))
            groups = list(zip(scores, codec.grouped(chosen), strict=True))
        return errors, groups
