"""The peers' side of `benchmarks.speed`. It runs in their own environment and prints one rate, per second."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

# To solve CartPole is to average this over so many greedy episodes, which are played after each stretch of steps.
SOLVED, SOLVING_EPISODES, STRETCH, MOST_STRETCHES = 475, 16, 2048 * 10, 50
# The race on HalfCheetah is to this mean of so many greedy episodes, played after each stretch of steps.
RACE_RETURN, RACE_EPISODES, RACE_STRETCH = 5000, 5, {"ppo": 51_200, "sac": 5000}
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


_PENDULUM = """#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""  # noqa: E501


def rltools_ppo(threads: int) -> float:
    """On its own Pendulum in C++, with MKL and its quickest tanh."""
    import rltools

    (folder := Path(rltools.CACHE_PATH, "pendulum")).mkdir(parents=True, exist_ok=True)
    (folder / "environment.h").write_text(_PENDULUM)
    os.environ["MKL_NUM_THREADS"], iterations = str(threads), 200
    workload = {"N_ENVIRONMENTS": 16, "ON_POLICY_RUNNER_STEPS_PER_ENV": 128, "N_EPOCHS": 4, "BATCH_SIZE": 512}
    workload |= {"ACTOR_ACTIVATION_FUNCTION": "FAST_TANH", "CRITIC_ACTIVATION_FUNCTION": "FAST_TANH"}
    plant = {"path": str(folder), "action_dim": 1, "observation_dim": 3}
    ppo = rltools.PPO(plant, enable_evaluation=False, STEP_LIMIT=iterations, EPISODE_STEP_LIMIT=200, **workload)
    state = ppo.State(SEED)
    return rate(lambda: [state.step() for _ in range(iterations)], 2048 * iterations)


def _sb3_ppo(threads: int, env: str = "CartPole-v1"):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    workload = {"n_steps": 128, "n_epochs": 4, "batch_size": 512, "learning_rate": 1e-3}
    return PPO("MlpPolicy", make_vec_env(env, 16), device="cpu", seed=SEED, **workload)


def sb3_ppo(threads: int, env: str, iterations: int) -> float:
    model, steps = _sb3_ppo(threads, env).learn(2048), 2048 * iterations
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def sb3_solve(threads: int) -> None:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, judge = _sb3_ppo(threads), make_vec_env("CartPole-v1", SOLVING_EPISODES)
    for _ in range(MOST_STRETCHES):
        if evaluate_policy(model.learn(STRETCH, reset_num_timesteps=False), judge, SOLVING_EPISODES)[0] >= SOLVED:
            return
    sys.exit("Stable-Baselines3 did not solve CartPole")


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


def sbx_sac(threads: int) -> float:
    from sbx import SAC

    networks, steps = {"net_arch": [128, 128], "layer_norm": True}, 3000
    model = SAC("MlpPolicy", "Pendulum-v1", policy_delay=2, policy_kwargs=networks, device="cpu").learn(300)
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def contrib_recurrent_ppo(threads: int) -> float:
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    workload = {"n_steps": 128, "n_epochs": 4, "batch_size": 128}
    networks, steps = {"lstm_hidden_size": 64, "net_arch": [64]}, 2048 * 3
    envs = make_vec_env("CartPole-v1", 16)
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=networks, device="cpu", **workload).learn(2048)
    return rate(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def _race(model, judge, stretch: int) -> None:
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import sync_envs_normalization

    while model.num_timesteps < 1_000_000:
        model.learn(stretch, reset_num_timesteps=False)
        sync_envs_normalization(model.env, judge)
        score = evaluate_policy(model, judge, RACE_EPISODES)[0]
        print(f"{model.num_timesteps:,} steps: {score:.0f}", flush=True)
        if score >= RACE_RETURN:
            return
    sys.exit(f"The peer did not reach {RACE_RETURN}")


def sb3_race(threads: int) -> None:
    """The RL Zoo's settings for HalfCheetah."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(threads)
    zoo = {"n_steps": 512, "batch_size": 64, "n_epochs": 20, "learning_rate": 2.0633e-5, "gamma": 0.98}
    zoo |= {"gae_lambda": 0.92, "clip_range": 0.1, "max_grad_norm": 0.8, "ent_coef": 4.01762e-4, "vf_coef": 0.58096}
    networks = {"net_arch": [256, 256], "activation_fn": torch.nn.ReLU, "log_std_init": -2, "ortho_init": False}
    env = VecNormalize(make_vec_env("HalfCheetah-v5"), gamma=zoo["gamma"])
    judge = VecNormalize(make_vec_env("HalfCheetah-v5", RACE_EPISODES), training=False, norm_reward=False)
    _race(PPO("MlpPolicy", env, policy_kwargs=networks, device="cpu", seed=SEED, **zoo), judge, RACE_STRETCH["ppo"])


def sbx_race(threads: int) -> None:
    """SBX's defaults, with the Zoo's warm-up."""
    from sbx import SAC
    from stable_baselines3.common.env_util import make_vec_env

    model = SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=10_000, device="cpu", seed=SEED)
    _race(model, make_vec_env("HalfCheetah-v5", RACE_EPISODES), RACE_STRETCH["sac"])


def torch_qmix(threads: int) -> float:
    """Our own PyTorch QMIX, arranged as EPyMARL is: a GRUCell stepped from Python. The batch is already in memory."""
    import copy

    import torch
    from torch import nn

    torch.set_num_threads(threads)
    agents, seen_size, state_size, actions, batch, steps = 3, 75, 72, 8, 32, 32

    def generator(hidden, outputs):
        return nn.Sequential(nn.Linear(state_size, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    parts = {"embed": nn.Linear(seen_size + actions + agents, 64), "gru": nn.GRUCell(64, 64)}
    parts |= {"value": nn.Linear(64, actions), "w1": generator(64, agents * 32), "b1": nn.Linear(state_size, 32)}
    online = nn.ModuleDict(parts | {"w2": generator(64, 32), "v": generator(32, 1)})
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    inputs = torch.randn(steps + 1, batch * agents, seen_size + actions + agents)
    state, reward = torch.randn(steps + 1, batch, state_size), torch.randn(steps, batch)
    chosen, illegal = (
        torch.randint(actions, (steps, batch, agents, 1)),
        torch.rand(steps + 1, batch, agents, actions) < 0.1,
    )

    def unroll(model):
        hidden, values = None, []
        for step in inputs:
            hidden = model["gru"](model["embed"](step).relu(), hidden)
            values.append(model["value"](hidden))
        return torch.stack(values).view(illegal.shape)

    def mix(model, values, state):
        first = values.transpose(-1, -2) @ model["w1"](state).abs().unflatten(-1, (agents, 32))
        hidden = nn.functional.elu(first.squeeze(-2) + model["b1"](state))
        return (hidden * model["w2"](state).abs()).sum(-1) + model["v"](state).squeeze(-1)

    def update():
        values = unroll(online)
        with torch.no_grad():
            best = values.masked_fill(illegal, -1e9).argmax(-1, keepdim=True)
            later = mix(target, unroll(target).gather(-1, best)[1:], state[1:])
            returns = [later[-1]]
            for time_step in reversed(range(steps)):
                returns.append(reward[time_step] + 0.99 * (0.4 * later[time_step] + 0.6 * returns[-1]))
        loss = (mix(online, values[:-1].gather(-1, chosen), state[:-1]) - torch.stack(returns[:0:-1])).square().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        optimizer.step()

    update()
    return rate(lambda: [update() for _ in range(100)], 100)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*arguments()))
