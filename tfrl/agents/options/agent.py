"""Deep covering options: acting and learning at both levels, and discovering an option at each pause."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent, team_refusal
from tfrl.agents.options import covering, storage
from tfrl.agents.options.controllers import Controller
from tfrl.agents.options.hierarchy import OptionsPolicy
from tfrl.agents.options.learners import LEARNERS, Learner, TabularQ
from tfrl.agents.options.memory import Memory
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.transfer import put_options
from tfrl.agents.options.views import Views
from tfrl.learning.distributions import ornstein_uhlenbeck
from tfrl.learning.moments import RunningMoments
from tfrl.learning.replay import EncodedBatch, Records
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import epsilon_greedy
from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.support.text import say
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import join_leading, scan
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_MOST_RANKED_ROWS = 100_000
_LEVELS = ("high", "primitive", "options")


class Options(Agent):
    settings: OptionsSettings

    def __init__(self, spec: EnvSpec, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        if spec.members:
            raise team_refusal("options", spec)
        self.policy = OptionsPolicy(spec, settings, builder)
        self.encoder, self.hierarchy, self.codec = self.policy.encoder, self.policy.head, self.policy.codec
        self.settings, self.slots = self.hierarchy.settings, self.hierarchy.slots  # with each `auto` settled
        self.state_size = 2 + self.codec.continuous_size  # the option, its age, and the exploration noise
        self.reward_moments = RunningMoments(())

        def learner(method: str, controller: Controller, rate: float | None) -> Learner:
            return LEARNERS[method](controller, rate, self.settings, self.encoder.layout, builder)

        high_method, low_method = self.settings.high_method, self.settings.low_method
        self.high = learner(high_method, self.hierarchy.high, settings.learning_rate)
        self.primitive = learner(low_method, self.hierarchy.primitive, settings.primitive_learning_rate)
        self.options = learner(low_method, self.hierarchy.options, settings.option_learning_rate)

    def start_training(self) -> None:
        for level in _LEVELS:
            getattr(self, level).start_training()
        size = self.codec.continuous_size
        action = TensorInfo((size,), "float32") if size else TensorInfo((), "int64")
        self.memory = Memory(self.spec, action, self.settings, 1 + self.slots.size)
        # The steps and decisions that offline discovery took. The task is learned only from later ones.
        self.offline_counts = tf.Variable(tf.zeros([2], tf.int64), trainable=False)
        self.pretrain = compiled(self._pretrain)

    def model_state(self) -> State:
        levels = {level: getattr(self, level).model_state() for level in _LEVELS}
        return levels | {"scale": self.encoder, "reward_scale": self.reward_moments, "slots": self.slots}

    def training_state(self) -> State:
        return {
            "optimizers": {level: getattr(self, level).training_state() for level in _LEVELS},
            "memory": self.memory.named_variables() | {"offline_counts": self.offline_counts},
        }

    def prepare(self) -> None:
        if self.settings.load_options:
            saved = storage.read(Path(self.settings.load_options))
            put_options(saved, self.policy, self.options)

    @property
    def discovering_offline(self) -> tf.Tensor:
        """Whether offline discovery is still going on."""
        has_room = tf.reduce_sum(tf.cast(self.slots.filled, tf.int32)) < self.slots.capacity
        return has_room & (self.settings.discovery == "offline")

    @property
    def warming_up(self) -> tf.Tensor:
        return self.memory.steps.added < self.settings.warmup_steps

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        return self.explore(timestep.inputs, state, seed, at_random=self.discovering_offline | self.warming_up)

    def explore(
        self, inputs: Tensors, state: tf.Tensor, seed: tf.Tensor, at_random: tf.Tensor, use_options: tf.Tensor = True
    ) -> tuple[Tensors, tf.Tensor, Tensors]:
        """`act`. With `at_random`, the high level and the primitive slot choose uniformly."""
        settings, views = self.settings, self.encoder(inputs)

        def choose(values: tf.Tensor, available: tf.Tensor) -> tf.Tensor:
            chosen = epsilon_greedy(values, available, tf.where(at_random, 1.0, settings.epsilon), seeds.fold(seed, 0))
            return chosen * tf.cast(use_options, tf.int64)

        option, age = self.hierarchy.advance(views, state, choose)
        output, noise = self.hierarchy.output_of(option, views), state[:, 2:]
        is_random = (at_random & (option == 0)) | (settings.low_method == "rand")
        if self.hierarchy.continuous:
            noise = ornstein_uhlenbeck(noise, settings.ou_theta, settings.ou_dt, seeds.fold(seed, 1))
            noisy = tf.clip_by_value(output + settings.noise_scale * noise, -1, 1)
            action = tf.where(is_random, seeds.uniform(output.shape, seeds.fold(seed, 2), -1.0, 1.0), noisy)
            named = self.codec.decode(action, [])
        else:
            epsilon = tf.where(is_random, 1.0, settings.epsilon)
            action = epsilon_greedy(output, self.codec.legal(inputs), epsilon, seeds.fold(seed, 1))
            named = self.codec.decode(None, [action])
        return named, tf.concat([option, age, noise], -1), {"action": action, "option": option[:, 0], "age": age[:, 0]}

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        settings, memory = self.settings, self.memory
        option, age = (join_leading(rollout.extras[name])[:, None] for name in ("option", "age"))
        goes_on = self.slots.goes_on(self.slots.f(self.encoder(join_leading(rollout.next_inputs))), option, age)
        memory.add(rollout, tf.reshape(goes_on, rollout.last.shape))
        self.encoder.measure(join_leading(rollout.inputs), settles=~self.warming_up)
        self.reward_moments.update(rollout.reward)
        added = tf.stack([memory.steps.added, memory.decisions.added])
        self.offline_counts.assign(tf.where(self.discovering_offline, added, self.offline_counts))
        on_task = tf.minimum(added - self.offline_counts, settings.recent_steps or settings.buffer_size)

        def high_batch(seed: tf.Tensor) -> EncodedBatch:
            return self.high_batch(memory.decisions.sample(settings.batch_size, seed, on_task[1]))

        def primitive_batch(seed: tf.Tensor) -> EncodedBatch:
            return self.primitive_batch(memory.steps.sample(settings.batch_size, seed, on_task[0]))

        learning = self.slots.filled & ~self.slots.frozen
        plans = {
            "high_loss": (self.high, high_batch, settings.high_updates_per_step, on_task[1] > 0),
            "primitive_loss": (self.primitive, primitive_batch, settings.updates_per_step, on_task[0] > 0),
            "option_loss": (
                self.options,
                self._option_sampler(learning),
                settings.updates_per_step,
                tf.reduce_any(learning),
            ),
        }
        metrics = {}
        for use, (name, (learner, sample, rate, is_due)) in enumerate(plans.items()):
            count = round(rate * settings.iteration_steps)
            metrics[name] = _run_updates(
                learner, sample, count, is_due & ~self.warming_up, progress, seeds.fold(seed, use)
            )
        return metrics | self._usage(option)

    def high_batch(self, batch: Records) -> EncodedBatch:
        step, views = batch["step"], self._views(batch)
        available = self.slots.available(self.slots.f(views[1]))
        reward = self._scaled(step["reward"], self.high)
        return _encoded(self.high, views, step["option"], reward[:, None], step["discount"][:, None], available)

    def primitive_batch(self, batch: Records) -> EncodedBatch:
        step, primitive = batch["step"], self.primitive
        reward, discount = (
            self._scaled(step["reward"], primitive),
            tf.where(step["terminated"], 0.0, self.settings.gamma),
        )
        legal = self.codec.legal(batch["next_inputs"])
        return _encoded(primitive, self._views(batch), step["action"], reward[:, None], discount[:, None], legal)

    def option_batch(self, batch: Records, learning: tf.Tensor) -> EncodedBatch:
        """Every option learns from every step, whichever slot took it."""
        settings, step, views = self.settings, batch["step"], self._views(batch)
        here, there = (self.slots.f(side) for side in views)
        share = 1.0 if settings.f_func == "rand" else settings.env_reward_weight
        reward = covering.option_reward(here, there) + share * self._scaled(step["reward"], self.options)[:, None]
        discount = tf.where(step["terminated"][:, None] | self.slots.ends(there), 0.0, settings.option_gamma)
        legal = self.codec.legal(batch["next_inputs"])
        encoded = _encoded(self.options, views, step["action"], reward, discount, legal)
        return encoded._replace(weight=encoded.weight * tf.cast(learning, tf.float32), learning=learning)

    def next_pause(self, done: int) -> int | None:
        if self.slots.count >= self.slots.capacity:
            return None
        settings = self.settings
        passed = max(0, (done * settings.iteration_steps - settings.option_min_steps) // settings.option_freq + 1)
        return math.ceil((settings.option_min_steps + passed * settings.option_freq) / settings.iteration_steps)

    def pause(self, seed: tf.Tensor) -> None:
        """Discovers one option, or a pair, and trains its policy on the steps already taken."""
        rules = [covering.rule_without_function()] if self.settings.f_func == "rand" else self._fit(seeds.fold(seed, 0))
        at = f"at step {int(self.memory.steps.added):,}"
        if not rules:
            say(f"warning: no option was added {at}: the states seen are too alike to tell its start from its end.")
            return
        before, number = self.slots.count, 1 + float(np.max(self.slots.rules["discovery"]))
        for rule in rules:
            self.slots.add(rule | {"discovery": number, "max_duration": float(self.settings.max_duration)})
        is_new = self.slots.rules["discovery"] == number
        if isinstance(options := self.options, TabularQ):
            batch = self.option_batch(self.memory.steps.contents(), is_new)
            for slot in range(before, self.slots.count):
                options.iterate(batch, slot)
        elif self.settings.pretrain_updates:
            self.pretrain(is_new, seeds.fold(seed, 1))
        say(f"Discovered {' and '.join(self.slots.names[1 + before :])} {at}")

    def _fit(self, seed: tf.Tensor) -> list[covering.Rule]:
        model, memory = self.slots.model, self.memory
        model.fit(memory.steps if self.settings.f_transitions == "primitive" else memory.decisions, seed)

        def values(inputs: Tensors) -> np.ndarray:
            return model(model.weights, model.features(inputs)).numpy()

        seen = np.concatenate([values(part["inputs"]) for part in memory.steps.parts(_MOST_RANKED_ROWS)])
        return covering.rules_for(seen.astype(np.float64), float(values(memory.episode_starts).mean()), self.settings)

    def _pretrain(self, learning: tf.Tensor, seed: tf.Tensor) -> None:
        count = self.settings.pretrain_updates
        _run_updates(self.options, self._option_sampler(learning), count, tf.constant(True), tf.constant(0.0), seed)

    def _option_sampler(self, learning: tf.Tensor) -> Callable[[tf.Tensor], EncodedBatch]:
        return lambda seed: self.option_batch(self.memory.steps.sample(self.settings.batch_size, seed), learning)

    def _views(self, batch: Records) -> tuple[Views, Views]:
        return self.encoder(batch["inputs"]), self.encoder(batch["next_inputs"])

    def _scaled(self, reward: tf.Tensor, learner: Learner) -> tf.Tensor:
        is_scaled = learner.wants_unit_rewards and self.settings.normalize_rewards
        return reward * self.reward_moments.inverse_magnitude() if is_scaled else reward

    def _usage(self, option: tf.Tensor) -> Tensors:
        runs, steps = (tf.cast(counts, tf.float32) for counts in (self.memory.runs, self.memory.steps_run))
        usage = {}
        for slot in range(1, 1 + self.slots.capacity):
            usage[f"option_{slot}_share"] = tf.reduce_mean(tf.cast(option == slot, tf.float32))
            usage[f"option_{slot}_runs"] = runs[slot]
            usage[f"option_{slot}_duration"] = steps[slot] / tf.maximum(runs[slot], 1)
        return usage


def _encoded(
    learner: Learner,
    views: tuple[Views, Views],
    action: tf.Tensor,
    reward: tf.Tensor,
    discount: tf.Tensor,
    next_legal: tf.Tensor | None,
) -> EncodedBatch:
    """`reward` and `discount` are [B, slots]. The slots share the rest."""
    action = tf.repeat(action[:, None], reward.shape[1], 1)
    next_legal = None if next_legal is None else next_legal[:, None]
    features, next_features = map(learner.controller.read, views)
    return EncodedBatch(features, action, reward, discount, next_features, next_legal, tf.ones_like(reward))


def _run_updates(
    learner: Learner,
    sample: Callable[[tf.Tensor], EncodedBatch],
    count: int,
    is_due: tf.Tensor,
    progress: tf.Tensor,
    seed: tf.Tensor,
) -> tf.Tensor:
    """Makes `count` updates if they are due, and returns their mean loss."""

    def update(total: tf.Tensor, index: tf.Tensor) -> tuple[tf.Tensor, tuple[()]]:
        sample_seed, update_seed = (seeds.fold(seeds.fold(seed, index), use) for use in range(2))
        return total + learner.update(sample(sample_seed), progress, update_seed), ()

    return scan(update, tf.constant(0.0), count, stop=tf.where(is_due, count, 0))[0] / count
