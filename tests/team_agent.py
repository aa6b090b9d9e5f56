"""A team agent for tests: each member latches its first observation in `state` and regresses rewards on it."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.config.registry import Algorithm
from tfrl.config.settings import Preset, Settings
from tfrl.layers import Decision, Encoder, Head, Policy
from tfrl.learning import losses
from tfrl.learning.optimizers import Adam
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.specs.env import ALIVE
from tfrl.tensors import seeds


class LatchSettings(Settings, frozen=True, kw_only=True):
    ARCHITECTURE = ("remembers",)

    num_envs: int = 4
    rollout_steps: int = 8
    eval_episodes: int = 16
    remembers: bool = True


class LatchHead(Head):
    def __init__(self, values, width, remembers):
        super().__init__()
        self.values, self.remembers = values, remembers
        self.state_layout = {"memory": width, "age": 1}

    def call(self, features, legal, state):
        age = state[..., -1:]
        memory = tf.where(age == 0, features, state[..., :-1]) if self.remembers else features
        return Decision(scores=self.values(memory), next_state=tf.concat([memory, age + 1], -1))

    def member(self, index):
        return self.with_arguments(values=self.values.member(index))


class Latch(Agent):
    def __init__(self, spec, settings, builder):
        super().__init__(spec, settings, builder)
        self.encoder, self.codec = Encoder(spec, normalize=True), ActionCodec(spec)
        values = builder.network(self.encoder.layout, (), self.codec.score_size, "relu", spec.team_shape)
        self.head = LatchHead(
            values.initialize_uniformly(builder.rng, 0.1), self.encoder.layout.size, settings.remembers
        )
        self.policy = Policy(spec, self.encoder, self.head)
        self.state_size = sum(self.head.state_layout.values())

    def start_training(self):
        self.optimizer = Adam(self.head)

    def model_state(self):
        return {"head": self.head, "normalizer": self.encoder}

    def training_state(self):
        return {"optimizer": self.optimizer}

    def act(self, timestep, state, seed):
        legal = self.codec.legal(timestep.inputs)
        _, scores, state = self.head(self.encoder(timestep.inputs), legal, state)
        chosen = seeds.categorical(mask_scores(tf.zeros_like(scores), legal), seed)
        return self.codec.decode(None, [chosen]), state, {"chosen": chosen, "memory": state[..., :-1]}

    def learn(self, rollout, progress, seed):
        memory, chosen, reward, alive = (
            tf.reshape(values, [-1, *values.shape[2:]])
            for values in (rollout.extras["memory"], rollout.extras["chosen"], rollout.reward, rollout.inputs[ALIVE])
        )
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(alive * tf.square(losses.take(self.head.values(memory), chosen) - reward))
        self.optimizer.step(self.optimizer.gradients(tape, loss), 0.03 * (1 - progress))
        self.encoder.update(rollout.inputs)
        return {"loss": loss}


ALGORITHM = Algorithm(f"{__name__}:Latch", LatchSettings, {"default": Preset(4000, {})}, "tests.python_envs:Relay")
