"""FRAP++ takes a gradient step after each decision. MetaLight runs one for each task, and moves their shared start."""

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.metalight.gradients import global_gradient, individual_gradient
from tfrl.agents.metalight.network import FrapHead, FrapNetwork, JunctionEncoder, q_values
from tfrl.agents.metalight.settings import FrapSettings, MetaLightSettings
from tfrl.learning.optimizers import Adam
from tfrl.learning.replay import Records, Ring
from tfrl.learning.schedules import scheduled
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionCodec, epsilon_greedy, mask_scores
from tfrl.policy.model import Policy
from tfrl.specs.env import EnvSpec, TensorInfo, zeros
from tfrl.tensors import seeds
from tfrl.tensors.loops import join_leading, when
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_FLOAT, _INDEX = TensorInfo((), "float32"), TensorInfo((), "int64")


class Frap(Agent):
    """`learners` sets of parameters, each with an equal share of the environments. Alone, FRAP++ has one."""

    settings: FrapSettings

    def __init__(self, spec: EnvSpec, settings: FrapSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        self.encoder, self.codec = JunctionEncoder(spec), ActionCodec(spec)
        self.network = FrapNetwork().initialize(builder.rng)
        self.policy = Policy(spec, self.encoder, FrapHead(self.network))
        self.shared = self.network.parameters.value

    def start_training(self) -> None:
        spec, settings = self.spec, self.settings
        self.individual, self.target = tf.Variable(self._copies()), tf.Variable(self._copies(), trainable=False)
        self.adam = Adam({"individual": self.individual}) if settings.optimizer == "adam" else None
        step = {"action": _INDEX, "reward": _FLOAT, "terminated": TensorInfo((), "bool")}
        fields = {"inputs": spec.policy_inputs, "next_inputs": spec.policy_inputs, "step": step}
        self.replay = Ring(fields, settings.buffer_size * settings.num_envs, "Lower buffer_size.")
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

    def values(self, inputs: Tensors) -> tf.Tensor:
        """Each row's Q-values under its own learner."""
        junction, learners = self.encoder(inputs), self.settings.learners
        grouped = {name: tf.reshape(part, [learners, -1, *part.shape[1:]]) for name, part in junction.items()}
        return join_leading(q_values(self.individual.value(), grouped))

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        inputs = timestep.inputs
        values = self.network(self.encoder(inputs)) if timestep.is_evaluation else self.values(inputs)
        chosen = epsilon_greedy(values, self.codec.legal(inputs), self.epsilon, seed)
        return self.codec.decode(None, [chosen]), state, {"chosen": chosen}

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        decisions = self._record(rollout)
        self._adapt(decisions > self.settings.warmup_steps, decisions, progress, seed)
        self.shared.assign(self.individual[0])
        return {"loss": self.latest_loss.value(), "epsilon": self.epsilon}

    def sample(self, newest: tf.Tensor, seed: tf.Tensor) -> Records:
        """Each learner's own draws from its environments' `newest` decisions, with their targets."""
        settings, copies = self.settings, self.settings.num_envs // self.settings.learners
        held = tf.minimum(newest, settings.buffer_size) * copies
        draw = tf.cast(seeds.integers([settings.learners, settings.batch_size], seed, held), tf.int64)
        env = np.arange(settings.learners)[:, None] * copies + draw % copies
        batch = self.replay.at(self.replay.added - (1 + draw // copies) * settings.num_envs + env)
        later = q_values(self.target.value(), self.encoder(batch["next_inputs"]))
        best, step = tf.reduce_max(mask_scores(later, self.codec.legal(batch["next_inputs"])), -1), batch["step"]
        target = step["reward"] + settings.gamma * tf.where(step["terminated"], 0.0, best)
        return {"junction": self.encoder(batch["inputs"]), "step": {"action": step["action"], "target": target}}

    def _record(self, rollout: Rollout) -> tf.Tensor:
        """Returns how many decisions each environment has taken."""
        step = {"action": rollout.extras["chosen"], "reward": rollout.reward, "terminated": rollout.terminated}
        self.replay.append(join_leading({"inputs": rollout.inputs, "next_inputs": rollout.next_inputs, "step": step}))
        self.episodes.assign_add(tf.reduce_sum(tf.cast(rollout.last, tf.int64)))
        return self.replay.added // self.settings.num_envs

    def _adapt(self, is_due: tf.Tensor, newest: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> None:
        settings = self.settings

        def update() -> None:
            before, batch = self.individual.value(), self.sample(newest, seed)
            rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, progress)
            self._remember_step(before, batch, rate)
            gradient, loss = individual_gradient(before, batch, settings.gradient_clip)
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
    """A round gives each learner one task. The policy that is evaluated and exported is the shared start."""

    settings: MetaLightSettings

    def start_training(self) -> None:
        super().start_training()
        spec, settings = self.spec, self.settings
        self.optimizer = Adam(self.network)
        self.pending = tf.Variable(0, dtype=tf.int64, trainable=False)  # individual steps since the start was copied
        self.global_loss = tf.Variable(0.0, trainable=False)
        batch = settings.learners, settings.batch_size
        junction = self.encoder(zeros(spec.policy_inputs, batch))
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
            lambda: self._move_start(self.sample(fresh, seeds.fold(seed, 1)), progress),
        )
        self.target.assign(tf.where(taken == length, self._copies(), self.target))
        self.updates.assign(tf.where(taken == length, np.int64(0), self.updates))
        return {"loss": self.latest_loss.value(), "global_loss": self.global_loss.value(), "epsilon": self.epsilon}

    def _remember_step(self, parameters: tf.Tensor, batch: Records, rate: tf.Tensor) -> None:
        self.pending.assign_add(1)
        if self.settings.second_order:
            record = batch | {"from": {"parameters": parameters, "rate": rate}}
            self.trail.append(tf.nest.map_structure(lambda part: part[None], record))

    def _move_start(self, query: Records, progress: tf.Tensor) -> None:
        settings, clip = self.settings, self.settings.gradient_clip

        def step_before(count: tf.Tensor) -> tuple[tf.Tensor, Records, tf.Tensor]:
            record = self.trail.at(self.trail.added - 1 - count)
            return record["from"]["parameters"], record, record["from"]["rate"]

        trail = step_before if settings.second_order else None
        gradient, loss = global_gradient(self.individual.value(), query, clip, self.pending.value(), trail)
        gradient = tf.clip_by_value(gradient, -clip, clip)
        rate = scheduled(settings.global_learning_rate, settings.global_schedule, progress)
        if settings.global_optimizer == "adam":
            self.optimizer.step([gradient], rate)
        else:
            self.shared.assign_sub(rate * gradient)
        self.individual.assign(self._copies())
        self.pending.assign(0)
        self.global_loss.assign(loss)
