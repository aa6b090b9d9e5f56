"""tfrl's side of `benchmarks.speed`. Beside a peer, it uses the public interface, logs and checkpoints included."""

import math
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import tensorflow as tf

import tfrl
from benchmarks.peers import rate
from tfrl import registry, seeds
from tfrl.config import Request, resolve
from tfrl.envs.power.env import Power
from tfrl.specs import spaces, teams
from tfrl.specs.env import EnvSpec
from tfrl.training.compiled import CompiledDriver

PPO_WORKLOAD = {"num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 4, "hidden": [64, 64]}


def ppo(out: Path) -> float:
    return tfrl.fit("ppo", "CartPole-v1", steps=2048 * 500, out=out, eval_episodes=1, **PPO_WORKLOAD).result[
        "steps_per_second"
    ]


def act(out: Path) -> float:
    run = tfrl.fit("ppo", "CartPole-v1", steps=2048, out=out / "run", eval_episodes=1, **PPO_WORKLOAD)
    policy, calls = tfrl.load_policy(run.export(out / "model", formats=["onnx"])), 100_000
    observation, _ = gym.make("CartPole-v1").reset(seed=0)
    policy.act(observation)
    return rate(lambda: [policy.act(observation) for _ in range(calls)], calls)


def ddpg(out: Path, width: int) -> float:
    workload = {"num_envs": 1, "rollout_steps": 1, "updates_per_step": 1, "batch_size": 256, "hidden": [width, width]}
    run = tfrl.fit("ddpg", "Pendulum-v1", steps=512_000 // width, warmup_steps=0, out=out, eval_episodes=1, **workload)
    return run.result["steps_per_second"]


def team(out: Path, agents: int) -> float:
    """Independent DDPG with the power preset, on the bare driver, since a whole run also plays the baselines."""
    # More users make up for few pairs, so that every observation has 272 values.
    env = Power(pairs=agents, users=max(4, math.ceil((16 - agents) / 2)), resource_blocks=8)
    settings = resolve(Request(algo="ddpg", env="tfrl/Power-v0", settings={"warmup_steps": 0})).settings
    driver = CompiledDriver(registry.find("ddpg").build(env.spec, settings, 0), settings, 0, env)
    iterations = 1000 // agents
    driver.advance(0, 1, iterations + 1)
    return rate(lambda: driver.advance(1, iterations, iterations + 1), iterations * settings.updates_per_iteration)


def qmix(out: Path) -> float:
    """Updates alone, at the sizes of SMAX 3m, with each batch drawn from replay."""
    member = EnvSpec(spaces.box(-1, 1, (75,)), spaces.discrete(8), masked=True)
    settings = resolve(Request(algo="qmix", env="tfrl/SMAX-v0")).settings
    agent = registry.find("qmix").build(teams.team_spec(dict.fromkeys("abc", member), 72), settings, 0)

    @tf.function(jit_compile=True, autograph=False)
    def update(seed):
        return agent.update(agent.replay.sample(settings.batch_size, seed), tf.constant(0.0))

    update(seeds.root(0, 0))
    return rate(lambda: [update(seeds.root(0, count)).numpy() for count in range(100)], 100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(globals()[sys.argv[1]](Path(folder), *map(int, sys.argv[2:])))
