"""The peers' side of `benchmarks.speed`. It runs in their own environment and prints one rate, per second."""

import sys
import time
from collections.abc import Callable


def rate(work: Callable[[], object], count: int) -> float:
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


def rejax_ppo(threads: int) -> float:
    import jax
    from rejax import PPO

    steps = 2048 * 500
    algo = PPO.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        num_envs=16,
        num_steps=128,
        num_epochs=4,
        num_minibatches=4,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    ).replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(0)
    train = jax.jit(algo.train).lower(key).compile()
    return rate(lambda: jax.block_until_ready(train(key)), steps)


def _sb3_ppo(threads: int):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    return PPO("MlpPolicy", make_vec_env("CartPole-v1", 16), n_steps=128, n_epochs=4, batch_size=512, device="cpu")


def sb3_ppo(threads: int) -> float:
    model, steps = _sb3_ppo(threads).learn(2048), 2048 * 25
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def sb3_act(threads: int) -> float:
    model, calls = _sb3_ppo(threads), 10_000
    observation = model.env.reset()[0]
    model.predict(observation, deterministic=True)
    return rate(lambda: [model.predict(observation, deterministic=True) for _ in range(calls)], calls)


def _ddpg(algorithm, width: int, steps: int) -> float:
    model = algorithm(
        "MlpPolicy",
        "Pendulum-v1",
        batch_size=256,
        learning_starts=100,
        train_freq=1,
        gradient_steps=1,
        policy_kwargs={"net_arch": [width, width]},
        device="cpu",
    ).learn(300)
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def sbx_ddpg(threads: int, width: int) -> float:
    from sbx import DDPG

    return _ddpg(DDPG, width, 128_000 // width)


def sb3_ddpg(threads: int, width: int) -> float:
    import torch
    from stable_baselines3 import DDPG

    torch.set_num_threads(threads)
    return _ddpg(DDPG, width, 128_000 // width)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*map(int, sys.argv[2:])))
