"""FRAP++ takes a gradient step after each decision. MetaLight runs one for each task, from shared weights."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.metalight.gradients import global_gradient, individual_gradient
from tfrl.agents.metalight.lanes import FrapNetwork, JunctionEncoder, ValuedFrapNetwork
from tfrl.agents.metalight.movements import MovementEncoder, MovementNetwork
from tfrl.agents.metalight.network import FrapHead
from tfrl.agents.metalight.observations import is_by_movement
from tfrl.agents.metalight.settings import FrapSettings, MetaLightSettings
from tfrl.learning.optimizers import Adam
from tfrl.learning.replay import Records, Ring
from tfrl.learning.schedules import scheduled
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionCodec, epsilon_greedy, mask_scores
from tfrl.policy.model import Policy
from tfrl.specs.env import MASK, EnvSpec, TensorInfo, zeros
from tfrl.tensors import seeds
from tfrl.tensors.loops import join_leading, when
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_FLOAT, _INDEX = TensorInfo((), "float32"), TensorInfo((), "int64")


class Frap(Agent):
    """`learners` sets of parameters, each with an equal share of the environments. Alone, FRAP++ has one.

    Each light of a team is a stream of decisions of its own, as if it were one more environment.
    """

    settings: FrapSettings

    def __init__(self, spec: EnvSpec, settings: FrapSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        by_lane = JunctionEncoder, ValuedFrapNetwork if settings.value_term else FrapNetwork
        encoder, network = (MovementEncoder, MovementNetwork) if is_by_movement(spec) else by_lane
        self.encoder, self.codec = encoder(spec), ActionCodec(spec)
        self.network = network().initialize(builder.rng)
        self.policy = Policy(spec, self.encoder, FrapHead(self.network, spec.team_shape))
        self.streams = settings.num_envs * math.prod(spec.team_shape)
        self.shared = self.network.parameters.value

    def start_training(self) -> None:
        settings = self.settings
        self.individual, self.target = tf.Variable(self._copies()), tf.Variable(self._copies(), trainable=False)
        self.adam = Adam({"individual": self.individual}) if settings.optimizer == "adam" else None
        step = {"action": _INDEX, "reward": _FLOAT, "terminated": TensorInfo((), "bool")}
        fields = {"inputs": self._light_inputs, "next_inputs": self._light_inputs, "step": step}
        self.replay = Ring(fields, settings.buffer_size * self.streams, "Lower buffer_size.")
        self.updates, self.episodes = (tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(2))
        self.latest_loss = tf.Variable(0.0, trainable=False)  # the latest, since some decisions bring no update

    def model_state(self) -> State:
        return {"network": self.network}

    def training_state(self) -> State:
        return {
            "learners": {"individual": self.individual, "target": self.target, "optimizer": self.adam},
            "replay": self.replay,
            "counters": {"updates": self.updates, "episodes": self.episodes, "loss": self.latest_loss},
        }

    def prepare(self) -> None:
        self.individual.assign(self._copies())
        self.target.assign(self._copies())

    @property
    def epsilon(self) -> tf.Tensor:
        settings, hours = self.settings, tf.cast(self.episodes // self.settings.num_envs, tf.float32)
        return tf.maximum(settings.epsilon * settings.epsilon_decay**hours, settings.final_epsilon)

    def values(self, inputs: Tensors, is_shared: bool = False) -> tf.Tensor:
        """Each row's Q-values, under its own learner or under the shared weights."""
        junction = self.encoder(inputs)
        if is_shared:
            own = self.network(junction)
        else:
            own = self.network.q_values(self.individual.value(), self._by_learner(junction))
        return tf.reshape(own, [-1, *self.spec.team_shape, own.shape[-1]])

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        inputs = timestep.inputs
        values = self.values(inputs, is_shared=timestep.is_evaluation)
        chosen = epsilon_greedy(values, self.codec.legal(inputs), self.epsilon, seed)
        return self.codec.decode(None, [chosen]), state, {"chosen": chosen}

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        decisions = self._record(rollout)
        self._adapt(decisions > self.settings.warmup_steps, decisions, progress, seed)
        self.shared.assign(self.individual[0])
        return {"loss": self.latest_loss.value(), "epsilon": self.epsilon}

    def sample(self, newest: tf.Tensor, seed: tf.Tensor) -> Records:
        """Each learner's own draws from its environments' `newest` decisions, with their targets."""
        settings, copies = self.settings, self.streams // self.settings.learners
        held = tf.minimum(newest, settings.buffer_size) * copies
        draw = tf.cast(seeds.integers([settings.learners, settings.batch_size], seed, held), tf.int64)
        stream = np.arange(settings.learners)[:, None] * copies + draw % copies
        numbers = join_leading(self.replay.added - (1 + draw // copies) * self.streams + stream)
        batch = self.replay.followed(numbers, settings.n_step, self.streams, settings.gamma)
        step, reached = self._by_learner(batch["step"]), batch["next_inputs"]
        later = join_leading(self.network.q_values(self.target.value(), self._by_learner(self.encoder(reached))))
        best = tf.reduce_max(mask_scores(later, reached[MASK] != 0 if MASK in reached else None), -1)
        target = step["reward"] + step["discount"] * self._by_learner(best)
        junction = self._by_learner(self.encoder(batch["inputs"]))
        return {"junction": junction, "step": {"action": step["action"], "target": target}}

    @property
    def _light_inputs(self) -> dict[str, TensorInfo]:
        rank = len(self.spec.team_shape)
        return {name: info._replace(shape=info.shape[rank:]) for name, info in self.spec.policy_inputs.items()}

    def _by_learner(self, rows: Any) -> Any:
        learners = self.settings.learners
        return tf.nest.map_structure(lambda part: tf.reshape(part, [learners, -1, *part.shape[1:]]), rows)

    def _record(self, rollout: Rollout) -> tf.Tensor:
        """Returns how many decisions each stream has taken."""
        step = {"action": rollout.extras["chosen"], "reward": rollout.reward, "terminated": rollout.terminated}
        ends = {"inputs": rollout.inputs, "next_inputs": rollout.next_inputs}
        ends = {end: {name: inputs[name] for name in self._light_inputs} for end, inputs in ends.items()}
        records = join_leading(ends | {"step": step})
        self.replay.append(join_leading(records) if self.spec.members else records)
        self.episodes.assign_add(tf.reduce_sum(tf.cast(rollout.last, tf.int64)))
        return self.replay.added // self.streams

    def _adapt(self, is_due: tf.Tensor, newest: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> None:
        settings = self.settings

        def update() -> None:
            before, batch = self.individual.value(), self.sample(newest, seed)
            rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, progress)
            self._remember_step(before, batch, rate)
            gradient, loss = individual_gradient(self.network, before, batch, settings.gradient_clip)
            if self.adam:
                self.adam.step([gradient], rate)
            else:
                self.individual.assign_sub(rate * gradient)
            self.latest_loss.assign(loss)
            is_copied = self.updates.assign_add(1) % settings.target_period == 0
            self.target.assign(tf.where(is_copied, self.individual, self.target))

        when(is_due, update)

    def _remember_step(self, parameters: tf.Tensor, batch: Records, rate: tf.Tensor) -> None: ...

    def _copies(self) -> tf.Tensor:
        return tf.tile(self.shared[None], [self.settings.learners, 1])


class MetaLight(Frap):
    """A round gives each learner one task. The policy that is evaluated and exported has the shared weights."""

    settings: MetaLightSettings

    def start_training(self) -> None:
        super().start_training()
        settings = self.settings
        self.optimizer = Adam(self.network)
        self.pending = tf.Variable(0, dtype=tf.int64, trainable=False)  # individual steps since the last global update
        self.global_loss = tf.Variable(0.0, trainable=False)
        batch = settings.learners, settings.batch_size
        junction = self._by_learner(self.encoder(zeros(self._light_inputs, (math.prod(batch),))))
        fields = {
            "junction": {name: TensorInfo(tuple(part.shape), "float32") for name, part in junction.items()},
            "step": {"action": TensorInfo(batch, "int64"), "target": TensorInfo(batch, "float32")},
            "from": {"parameters": TensorInfo(tuple(self.individual.shape), "float32"), "rate": _FLOAT},
        }
        self.trail = Ring(fields if settings.second_order else {}, settings.global_period, "Lower global_period.")

    def training_state(self) -> State:
        held = {"optimizer": self.optimizer, "pending": self.pending, "loss": self.global_loss, "trail": self.trail}
        return super().training_state() | {"global": held}

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        settings, length = self.settings, self.settings.task_sharing[1]
        taken = (self._record(rollout) - 1) % length + 1  # in this round; older decisions were another task's
        if settings.adaptation == "decision":
            is_due, period, fresh = taken > settings.warmup_steps, settings.global_period, taken
        else:  # MAML: one step after the first episode, judged on the second
            is_due, period, fresh = taken == settings.round_steps, 2, taken - settings.round_steps
        self._adapt(is_due, taken, progress, seeds.fold(seed, 0))
        when(
            (self.pending >= period) | (taken == length),
            lambda: self._global_update(self.sample(fresh, seeds.fold(seed, 1)), progress),
        )
        self.target.assign(tf.where(taken == length, self._copies(), self.target))
        self.updates.assign(tf.where(taken == length, np.int64(0), self.updates))
        return {"loss": self.latest_loss.value(), "global_loss": self.global_loss.value(), "epsilon": self.epsilon}

    def _remember_step(self, parameters: tf.Tensor, batch: Records, rate: tf.Tensor) -> None:
        self.pending.assign_add(1)
        if self.settings.second_order:
            record = batch | {"from": {"parameters": parameters, "rate": rate}}
            self.trail.append(tf.nest.map_structure(lambda part: part[None], record))

    def _global_update(self, query: Records, progress: tf.Tensor) -> None:
        settings, clip = self.settings, self.settings.gradient_clip

        def step_before(count: tf.Tensor) -> tuple[tf.Tensor, Records, tf.Tensor]:
            record = self.trail.at(self.trail.added - 1 - count)
            return record["from"]["parameters"], record, record["from"]["rate"]

        trail = step_before if settings.second_order else None
        gradient, loss = global_gradient(
            self.network, self.individual.value(), query, clip, self.pending.value(), trail
        )
        gradient = tf.clip_by_value(gradient, -clip, clip)
        rate = scheduled(settings.global_learning_rate, settings.global_schedule, progress)
        if settings.global_optimizer == "adam":
            self.optimizer.step([gradient], rate)
        else:
            self.shared.assign_sub(rate * gradient)
        self.individual.assign(self._copies())
        self.pending.assign(0)
        self.global_loss.assign(loss)
