"""A team agent for tests: each member latches its first observation in `state` and regresses rewards on it."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.config.registry import Algorithm
from tfrl.config.settings import Preset, Settings
from tfrl.learning import losses
from tfrl.learning.optimizers import Adam
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import ALIVE
from tfrl.tensors import seeds


class LatchSettings(Settings, frozen=True, kw_only=True):
    ARCHITECTURE = ("remembers",)

    num_envs: int = 4
    rollout_steps: int = 8
    eval_episodes: int = 16
    remembers: bool = True


class LatchHead(Head):
    def __init__(self, weights, remembers):
        self.weights, self.remembers = tf.Variable(weights), remembers
        self.state_layout = {"memory": weights.shape[1], "age": 1}

    def __call__(self, features, legal, state):
        age = state[..., -1:]
        memory = tf.where(age == 0, features, state[..., :-1]) if self.remembers else features
        return Decision(scores=self.values(memory), next_state=tf.concat([memory, age + 1], -1))

    def values(self, memory):
        return tf.transpose(tf.transpose(memory, [1, 0, 2]) @ self.weights, [1, 0, 2])

    def member(self, index):
        return LatchHead(self.weights[index : index + 1], self.remembers)


class Latch(Agent):
    def __init__(self, spec, settings, rng):
        self.encoder, self.codec = Encoder(spec, normalize=True), ActionCodec(spec)
        shape = (len(spec.members), self.encoder.size, self.codec.score_size)
        self.head = LatchHead(rng.normal(0, 0.1, shape).astype("float32"), settings.remembers)
        self.optimizer = Adam([self.head.weights])
        self.policy = Policy(spec, self.encoder, self.head)
        self.state_size = self.policy.contract.state_size

    def model_state(self):
        return {"weights": [self.head.weights], "normalizer": self.encoder.variables}

    def training_state(self):
        return {"optimizer": self.optimizer.variables}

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
        self.optimizer.apply(tape.gradient(loss, [self.head.weights]), 0.03 * (1 - progress))
        self.encoder.update(rollout.inputs)
        return {"loss": loss}


ALGORITHM = Algorithm(f"{__name__}:Latch", LatchSettings, {"default": Preset(4000, {})}, "tests.python_envs:Relay")
