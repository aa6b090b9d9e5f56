"""The peers' side of `benchmarks.speed`. It runs in their own environment and prints one rate, per second."""

import os
import sys
import time
from collections.abc import Callable

# To solve CartPole is to average this over so many greedy episodes, which are played after each stretch of steps.
SOLVED, SOLVING_EPISODES, STRETCH, MOST_STRETCHES = 475, 16, 2048 * 10, 50
SEED = int(os.environ.get("BENCHMARK_SEED", 0))


def arguments() -> list[int | str]:
    return [int(word) if word.isdecimal() else word for word in sys.argv[2:]]


def rate(work: Callable[[], object], count: int) -> float:
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


def _rejax_ppo(steps: int):
    from rejax import PPO

    return PPO.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        num_envs=16,
        num_steps=128,
        num_epochs=4,
        num_minibatches=4,
        learning_rate=1e-3,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    ).replace(eval_callback=lambda *_: ())


def rejax_ppo(threads: int) -> float:
    import jax

    steps, key = 2048 * 300, jax.random.PRNGKey(0)
    train = jax.jit(_rejax_ppo(steps).train).lower(key).compile()
    return rate(lambda: jax.block_until_ready(train(key)), steps)


def rejax_solve(threads: int) -> None:
    import jax
    from rejax.evaluate import evaluate

    algo, key = _rejax_ppo(STRETCH), jax.random.PRNGKey(SEED)

    @jax.jit
    def stretch(state, key):
        state, _ = algo.train(train_state=state)

        def act(observation, _):
            return algo.actor.apply(state.actor_ts.params, observation[None], method="_action_dist").mode()[0]

        return state, evaluate(act, key, algo.env, algo.env_params, SOLVING_EPISODES, 500)[1].mean()

    state = jax.jit(algo.init_state)(key)
    for _ in range(MOST_STRETCHES):
        state, score = stretch(state, key)
        if score >= SOLVED:
            return
    sys.exit("rejax did not solve CartPole")


def sb3_ppo(threads: int, iterations: int) -> float:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    workload = {"n_steps": 128, "n_epochs": 4, "batch_size": 512, "learning_rate": 1e-3}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 16), device="cpu", seed=SEED, **workload).learn(2048)
    steps = 2048 * iterations
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def sbx_sac(threads: int) -> float:
    from sbx import SAC

    networks, steps = {"net_arch": [128, 128], "layer_norm": True}, 3000
    model = SAC("MlpPolicy", "Pendulum-v1", policy_delay=2, policy_kwargs=networks, device="cpu").learn(300)
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*arguments()))
