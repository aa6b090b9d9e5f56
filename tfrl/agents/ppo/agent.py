"""PPO with separate actor and critic: acting, a rollout as a batch, and the loop over epochs and minibatches.

`learner.py` has the advantages, the losses and the gradient steps.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from tfrl.agents.ppo.exploration import Exploration
from tfrl.agents.ppo.head import GaussianOrLogitsHead
from tfrl.agents.ppo.learner import Batch, Estimates, Part, PPOLearner, Step
from tfrl.agents.ppo.settings import PPOSettings
from tfrl.agents.ppo.streams import shuffled_minibatches, streams_of, successors
from tfrl.agents.privileged import PrivilegedInputs
from tfrl.agents.replicable import ReplicableAgent, Replicas
from tfrl.config.groups import Rows
from tfrl.learning.moments import RewardScaler
from tfrl.learning.novelty import Novelty
from tfrl.learning.schedules import ramp
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.networks.recurrent import RecurrentNetwork
from tfrl.policy.actions import ActionCodec
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Policy
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.tensors.loops import join_leading, scan
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_NOVELTY_SHARE = 0.5  # of a run. The rest is left to the real reward


class PPO(ReplicableAgent):
    settings: PPOSettings
    episodic = ("running_return", "critic_state")

    def __init__(self, spec: EnvSpec, settings: PPOSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        self.encoder = Encoder.of(spec, settings, settings.group(Rows).per_row, builder.raw_inputs)
        self.codec = ActionCodec(spec)
        self.privileged = PrivilegedInputs(
            spec,
            settings,
            with_state=settings.central_critic,
            with_presence=True,
            with_identity=settings.agent_identity,
        )
        agents, layout = len(spec.members), self.encoder.layout
        identity_size = agents if settings.agent_identity else 0
        sizes = self.codec.continuous_size, self.codec.score_size

        self.actor = self._network(partial(builder.network, layout, extra_inputs=identity_size), sum(sizes), "actor")
        self.actor.initialize_orthogonally(builder.rng, last_gain=0.01)
        self.critic = self._network(partial(builder.critic, layout, privileged=self.privileged.layout), 1, "critic")
        self.critic.initialize_orthogonally(builder.rng, last_gain=1)
        inputs = self.encoder.output_shape[-1] + identity_size
        self.exploration = Exploration(self.codec, inputs, layout.without_raw, settings, builder.rng)
        self.head = GaussianOrLogitsHead(self.actor, *sizes, agents, list(range(agents)), settings.agent_identity)
        self.policy = Policy(spec, self.encoder, self.head)

        self.stream_count = settings.num_envs * math.prod(spec.team_shape)
        self.state_size = settings.memory_size if settings.recurrent else 0
        self.reward_scaler = RewardScaler(self.stream_count, settings.gamma)
        self.learner = PPOLearner(self.head, self.exploration, self.critic, self.reward_scaler.moments, settings)

    def start_training(self) -> None:
        self.learner.start_training()
        # The critic never runs while acting, so its memory is carried from one rollout to the next here.
        memory = tf.zeros([self.stream_count, self.state_size])
        self.critic_state = tf.Variable(memory, trainable=False) if self.state_size else None
        self.novelty = Novelty(self.encoder.output_shape[-1]) if self.settings.novelty_weight else None

    def model_state(self) -> State:
        return self.learner.model_state() | {
            "normalizer": self.encoder.moments,
            "image_range": self.encoder.image_range,
            "privileged": self.privileged,
            "reward_scale": self.reward_scaler.moments,
        }

    def training_state(self) -> State:
        episodic = {"running_return": self.reward_scaler.running_return, "critic_state": self.critic_state}
        return self.learner.training_state() | episodic | {"novelty": self.novelty}

    def keep_imitated(self) -> None:
        super().keep_imitated()
        self.learner.anchor.capture_reference()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        inputs = timestep.inputs
        features = self.encoder(inputs)
        decision = self.head(features, None, state)
        distribution = self.exploration.distribution(
            decision, self.head.actor_inputs(features), self.codec.legal(inputs), self.exploration.movable
        )
        sample, chosen = distribution.draw(seed)

        extras = {}
        if chosen:
            extras["chosen"] = self.codec.join(chosen)
        if sample is not None:
            extras["sample"] = sample  # not clipped, so that its probability is the Gaussian's
        extras["log_prob"], _ = distribution.log_prob_and_entropy(sample, extras.get("chosen"))
        if self.state_size:
            extras["actor_state"] = state
            present = inputs[ALIVE][..., None] > 0 if ALIVE in inputs else True
            state = tf.where(present, decision.next_state, state)
        return self.codec.decode(sample, chosen), state, extras

    def learn_together(
        self, replicas: Replicas, rollouts: Sequence[Rollout], progress: tf.Tensor, own_seeds: Sequence[tf.Tensor]
    ) -> Tensors:
        """Every epoch over a rollout. A list has an element for each replica, and so just one in an ordinary run."""

        @replicas.program
        def prepare(
            rollouts: list[Rollout], own_seeds: list[tf.Tensor], progress: tf.Tensor
        ) -> tuple[list[Batch], list[list[tf.Tensor]]]:
            measured = replicas.gather(replicas.each(PPO.measure, rollouts))
            batches = replicas.each(lambda agent, rollout: agent.make_batch(rollout, measured, progress), rollouts)
            return batches, replicas.each(PPO.draw_rounds, own_seeds)

        @replicas.program
        def estimate_again(batches: list[Batch]) -> list[Estimates]:
            return replicas.each(lambda agent, batch: agent.learner.estimate_again(batch), batches)

        # Alone, the two networks train side by side on two cores. Replicas train both at once, to exchange only once.
        groups: list[tuple[Part, ...]] = [("actor", "critic")] if replicas.exchanges else [("actor",), ("critic",)]
        trainers = [replicas.program(partial(_train, replicas, parts)) for parts in groups]

        batches, rounds = prepare(rollouts, own_seeds, progress)
        history = []
        for number, minibatches in enumerate(zip(*rounds, strict=True)):
            if number > 0:
                estimates = estimate_again(batches)
                batches = [batch._replace(estimates=new) for batch, new in zip(batches, estimates, strict=True)]
            metrics: Tensors = {}
            for train in trainers:
                metrics |= train(batches, minibatches, progress)
            history.append(metrics)
        return tf.nest.map_structure(lambda *values: tf.add_n(values) / len(values), *history)

    def measure(self, rollout: Rollout) -> dict[str, Tensors]:
        """What each normaliser learns from, as [time, envs, ...]."""
        measured = {"seen": self.encoder.measurements(rollout.inputs)}
        measured["privileged"] = self.privileged.measurements(rollout.inputs)
        if self.settings.normalize_rewards:
            streams = streams_of(rollout, self.settings.team_reward)
            measured["rewards"] = {"returns": self.reward_scaler.returns(streams.reward, streams.first)}
        if self.novelty:
            features = self.encoder.layout.without_raw(self.encoder(join_leading(rollout.inputs)))
            measured["novelty"] = {"features": tf.reshape(features, [*rollout.last.shape, -1])}
        return measured

    def make_batch(self, rollout: Rollout, measured: dict[str, Tensors], progress: tf.Tensor) -> Batch:
        """Also updates the normalisers, from what all replicas have `measured`."""
        settings, as_rows = self.settings, self.head.as_rows
        streams = join_leading(streams_of(rollout, settings.team_reward))
        if settings.normalize_rewards:
            self.reward_scaler.moments.update(measured["rewards"]["returns"])
            streams = streams._replace(reward=self.reward_scaler(streams.reward))

        inputs, next_inputs = join_leading(rollout.inputs), join_leading(successors(rollout))
        features = self.encoder(inputs)
        critic_features = self.critic_features(features, inputs)
        next_features = self.encoder(next_inputs)
        next_critic_features = self.critic_features(next_features, next_inputs)
        if self.novelty:
            weight = ramp(settings.novelty_weight, 0.0, _NOVELTY_SHARE, progress)
            bonus = self.novelty.bonus(self.encoder.layout.without_raw(next_features))
            streams = streams._replace(reward=streams.reward + weight * bonus)
            self.novelty.remember(measured["novelty"]["features"])
        estimates, critic_state = self.learner.estimate(
            critic_features, next_critic_features, streams, self.critic_state
        )
        if self.critic_state is not None:
            self.critic_state.assign(critic_state)
        # Only now, so that the batch holds the very features that the actions were drawn on.
        self.encoder.update_from(measured["seen"])
        self.privileged.update_from(measured["privileged"])

        def for_every_row(mask: tf.Tensor | None) -> tf.Tensor | None:
            return None if mask is None else as_rows(tf.broadcast_to(mask, [*features.shape[:-1], mask.shape[-1]]))

        extras = tf.nest.map_structure(as_rows, join_leading(rollout.extras))
        return Batch(
            features=self.head.actor_inputs(features),
            sample=extras.get("sample"),
            chosen=extras.get("chosen"),
            log_prob=extras["log_prob"],
            streams=streams,
            estimates=estimates,
            critic_features=critic_features if self.privileged.layout.size else None,
            next_critic_features=next_critic_features if settings.recompute_advantages else None,
            actor_state=extras.get("actor_state"),
            legal=for_every_row(self.codec.legal(inputs)),
            movable=for_every_row(self.exploration.movable),
            present=as_rows(inputs[ALIVE]) if ALIVE in inputs else None,
        )

    def critic_features(self, features: tf.Tensor, inputs: Tensors) -> tf.Tensor:
        """The critic's rows: the policy's `features`, then what only the critic reads of the `inputs`."""
        privileged = self.privileged(inputs)
        return self.head.as_rows(features if privileged is None else tf.concat([features, privileged], -1))

    def draw_rounds(self, seed: tf.Tensor) -> list[tf.Tensor]:
        """The rows [minibatches, size] of each round: one epoch with `recompute_advantages`, and otherwise all."""
        epochs = shuffled_minibatches(self.settings, self.stream_count, seed)
        return tf.unstack(epochs) if self.settings.recompute_advantages else [join_leading(epochs)]

    def _network(self, build: Callable[..., Network], outputs: int, name: str) -> Network | RecurrentNetwork:
        settings = self.settings
        if not settings.recurrent:
            return build(settings.hidden, outputs=outputs, activation=settings.activation, name=name)
        *earlier, last = settings.hidden or [settings.memory_size]
        embed = build(earlier, outputs=3 * settings.memory_size + last, activation=settings.activation, name="embed")
        return RecurrentNetwork.around(embed, settings.memory_size, outputs, name)


def _train(
    replicas: Replicas,
    parts: Sequence[Part],
    batches: Sequence[Batch],
    minibatches: Sequence[tf.Tensor],
    progress: tf.Tensor,
) -> Tensors:
    """One round: a gradient step of these networks on each minibatch in turn. Returns the mean of each metric."""

    def update(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], Tensors]:
        def gradients(agent: PPO, batch: Batch, rows: tf.Tensor) -> dict[Part, Step]:
            return agent.learner.gradients(parts, batch.take(tf.gather(rows, index)), progress)

        steps = replicas.mean(replicas.each(gradients, batches, minibatches))
        replicas.each(lambda agent, step: agent.learner.apply(step, progress), steps)
        return (), {name: value for step in steps[0].values() for name, value in step.metrics.items()}

    _, metrics = scan(update, (), minibatches[0].shape[0])
    return tf.nest.map_structure(tf.reduce_mean, metrics)
