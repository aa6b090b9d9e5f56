"""Trains on Brax's inverted pendulum with the defaults, and plays the ONNX file in Brax itself, without tfrl.

python -m benchmarks.brax ppo apg --seeds 1 2 3
"""

import argparse
import tempfile
import time

import numpy as np

import tfrl
from benchmarks.learning import FIRST_EPISODE_SEED, bare_session

TASK, EPISODES, STEPS = "inverted_pendulum", 20, 1000


def returns_in_brax(model) -> np.ndarray:
    import jax
    from brax import envs

    env, session = envs.get_environment(TASK, backend="positional"), bare_session(model)
    state = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(FIRST_EPISODE_SEED), EPISODES))
    step, returns, is_up = jax.jit(jax.vmap(env.step)), np.zeros(EPISODES), np.ones(EPISODES, bool)
    for _ in range(STEPS):
        state = step(state, session.run(["action"], {"observation": np.asarray(state.obs)})[0])
        returns += np.where(is_up, state.reward, 0)
        is_up &= np.asarray(state.done) == 0
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algos", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=300_000)
    options = parser.parse_args()
    for algo in options.algos:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                run = tfrl.fit(algo, f"brax:{TASK}", steps=options.steps, seed=seed, out=f"{folder}/run")
                seconds = time.perf_counter() - started
                found = returns_in_brax(run.export(f"{folder}/model", formats=["onnx"]) / "model.onnx")
            print(f"{algo} seed {seed}: mean {found.mean():.0f}, lowest {found.min():.0f}; {seconds:.0f} s", flush=True)
