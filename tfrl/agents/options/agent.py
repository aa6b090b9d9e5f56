"""Deep covering options: acting and learning at both levels, with a discovery at each pause."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent, team_refusal
from tfrl.agents.dqn import exploration
from tfrl.agents.options import covering, dceo, discovery, storage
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
from tfrl.learning.schedules import ramp
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import epsilon_greedy
from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.support.text import say
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import join_leading, scan
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_LEVELS = ("high", "primitive", "options")


class Options(Agent):
    settings: OptionsSettings

    def __init__(self, spec: EnvSpec, settings: OptionsSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        if spec.members:
            raise team_refusal("options", spec)
        self.policy = OptionsPolicy.of(spec, settings, builder)
        self.encoder, self.hierarchy, self.codec = self.policy.encoder, self.policy.head, self.policy.codec
        self.settings, self.slots = self.hierarchy.settings, self.hierarchy.slots  # with each `auto` resolved
        noise_size = exploration.STATE_SIZE if settings.exploration == "ez" else self.codec.continuous_size
        self.state_size = 2 + noise_size  # the option, its age, and the exploration noise
        self.reward_moments = RunningMoments(())

        def learner(method: str, controller: Controller, rate: float | None) -> Learner:
            return LEARNERS[method](controller, rate, self.settings, self.encoder.layout, builder)

        high_method, low_method = self.hierarchy.high_method, self.settings.low_method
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
        self.progress = tf.Variable(0.0, trainable=False)  # which the flat mode's epsilon follows
        self.pretrain = compiled(self._pretrain)

    def model_state(self) -> State:
        levels = {level: getattr(self, level).model_state() for level in _LEVELS}
        return levels | {"scale": self.encoder, "reward_scale": self.reward_moments, "slots": self.slots}

    def training_state(self) -> State:
        return {
            "optimizers": {level: getattr(self, level).training_state() for level in _LEVELS},
            "memory": self.memory.named_variables() | {"offline_counts": self.offline_counts},
        } | ({"progress": self.progress} if self.settings.is_flat else {})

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
        settings, views, noise = self.settings, self.encoder(inputs), state[:, 2:]
        option, age, is_random = self._choose_slot(views, state, seeds.fold(seed, 0), at_random, use_options)
        output, is_random = self.hierarchy.output_of(option, views), is_random | (settings.low_method == "rand")
        if self.hierarchy.continuous:
            noise = ornstein_uhlenbeck(noise, settings.ou_theta, settings.ou_dt, seeds.fold(seed, 1))
            noisy = tf.clip_by_value(output + settings.noise_scale * noise, -1, 1)
            action = tf.where(is_random, seeds.uniform(output.shape, seeds.fold(seed, 2), -1.0, 1.0), noisy)
            named = self.codec.decode(action, [])
        else:
            has_tossed = (option == 0) & settings.is_flat  # in choosing the slot
            epsilon = tf.where(is_random, 1.0, tf.where(has_tossed, 0.0, settings.epsilon))
            legal = self.codec.legal(inputs)
            if settings.exploration == "ez":
                action, noise = exploration.ez_greedy(output, legal, epsilon[:, 0], noise, seeds.fold(seed, 1))
            else:
                action = epsilon_greedy(output, legal, epsilon, seeds.fold(seed, 1))
            named = self.codec.decode(None, [action])
        return named, tf.concat([option, age, noise], -1), {"action": action, "option": option[:, 0], "age": age[:, 0]}

    def _choose_slot(
        self, views: Views, state: tf.Tensor, seed: tf.Tensor, at_random: tf.Tensor, use_options: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The slot that acts, its age, and whether it is the primitive one acting at random. Each is [B, 1]."""
        settings = self.settings
        if not settings.is_flat:

            def choose(values: tf.Tensor, available: tf.Tensor) -> tf.Tensor:
                chosen = epsilon_greedy(values, available, tf.where(at_random, 1.0, settings.epsilon), seed)
                return chosen * tf.cast(use_options, tf.int64)

            option, age = self.hierarchy.advance(views, state, choose)
            return option, age, at_random & (option == 0)
        epsilon = tf.where(at_random, 1.0, ramp(1.0, settings.epsilon, settings.exploration_fraction, self.progress))
        lot = seeds.uniform([state.shape[0]], seeds.fold(seed, 0))
        wanted = (lot < epsilon * settings.option_chance) & use_options
        option, age = self.hierarchy.advance(
            views,
            dceo.interrupted(state, settings.mean_duration, seeds.fold(seed, 1)),
            lambda _, available: dceo.any_option(available, wanted, seeds.fold(seed, 2)),
        )
        return option, age, (lot[:, None] < epsilon) & (option == 0)

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        settings, memory = self.settings, self.memory
        self.progress.assign(progress)
        option, age = (join_leading(rollout.extras[name])[:, None] for name in ("option", "age"))
        goes_on = self.slots.goes_on(self.slots.f(self.encoder(join_leading(rollout.next_inputs))), option, age)
        memory.add(rollout, tf.reshape(goes_on, rollout.last.shape))
        self.encoder.update_range(join_leading(rollout.inputs), then_freeze=~self.warming_up)
        self.reward_moments.update(rollout.reward)
        added = tf.stack([memory.steps.added, memory.decisions.added])
        self.offline_counts.assign(tf.where(self.discovering_offline, added, self.offline_counts))
        on_task = tf.minimum(added - self.offline_counts, settings.recent_steps or settings.buffer_size)

        def high_batch(seed: tf.Tensor) -> EncodedBatch:
            return self.high_batch(memory.decisions.sample(settings.batch_size, seed, on_task[1]))

        def primitive_batch(seed: tf.Tensor) -> EncodedBatch:
            numbers = memory.steps.draw(settings.batch_size, seed, on_task[0])
            return self.primitive_batch(memory.followed(numbers, settings.n_step))

        learning = self.slots.filled & ~self.slots.frozen
        plans = {
            "high_loss": (self.high, high_batch, settings.high_updates_per_step, on_task[1] > 0),
            "primitive_loss": (self.primitive, primitive_batch, settings.updates_per_step, on_task[0] > 0),
            "option_loss": (
                self.options,
                self._option_sampler(learning),
                settings.option_updates_per_step or settings.updates_per_step,
                tf.reduce_any(learning),
            ),
        }
        metrics = {}
        for use, (name, (learner, sample, rate, is_due)) in enumerate(plans.items()):
            if settings.is_flat and learner is self.high:
                continue
            count = max(round(rate * settings.iteration_steps), 1)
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
        reward, discount = self._scaled(step["reward"], primitive), step["discount"]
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
        if not discovery.open_slots(self.slots, self.settings):
            return None
        settings = self.settings
        passed = max(0, (done * settings.iteration_steps - settings.option_min_steps) // settings.option_freq + 1)
        return math.ceil((settings.option_min_steps + passed * settings.option_freq) / settings.iteration_steps)

    def pause(self, seed: tf.Tensor) -> None:
        """Discovers options, and trains their policies on the steps already taken."""
        before, at = self.slots.count, f"at step {int(self.memory.steps.added):,}"
        filled = discovery.discover(self.slots, self.memory, self.settings, seeds.fold(seed, 0))
        if not filled:
            say(f"warning: no option was added {at}: the states seen are too alike to tell its start from its end.")
            return
        is_new = tf.constant(np.isin(range(self.slots.size), filled))
        if isinstance(options := self.options, TabularQ):
            batch = self.option_batch(self.memory.steps.contents(), is_new)
            for slot in filled:
                options.iterate(batch, slot)
        elif self.settings.pretrain_updates:
            self.pretrain(is_new, seeds.fold(seed, 1))
        if added := self.slots.names[1 + before :]:
            say(f"Discovered {f'{len(added)} options' if len(added) > 2 else ' and '.join(added)} {at}")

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
