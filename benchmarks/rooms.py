"""On four rooms: how well the spectral function is found, and how far its options take a random walk."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import tfrl
from tfrl.agents.building import build_agent
from tfrl.agents.options.settings import OptionsSettings
from tfrl.learning.replay import Ring
from tfrl.networks.builder import NetworkBuilder
from tfrl.simulators.four_rooms import MOVES, FourRooms
from tfrl.support.text import table
from tfrl.tensors import seeds
from tfrl.training.checkpoints import Checkpoints

FUNCTIONS = {
    "fourier": {"f_func": "fourier", "f_order": 7},
    "nn": {"f_func": "nn", "f_hidden": (64, 64)},
}
ROUND = 50 * 200
REACH = {
    **{"num_envs": 50, "rollout_steps": 200, "buffer_size": 6 * ROUND, "warmup_steps": 0, "pictures": False},
    **{"discovery": "offline", "option_min_steps": ROUND, "option_freq": ROUND, "num_options": 6},
    **{"f_func": "fourier", "f_order": 7, "term_dist": 0.02, "max_duration": 50, "epsilon": 0.05},
    **{"high_method": "rand", "low_method": "tabular", "option_gamma": 0.99, "option_learning_rate": 0},
    **{"updates_per_step": 1 / ROUND, "high_updates_per_step": 1 / ROUND, "eval_episodes": 1},
}
ARMS = {
    "learned options": {},
    "untrained network": {"f_func": "nn", "f_steps": 0},
    "no options": {"num_options": 1},
}


class Walk:
    """The uniform random walk on the 104 cells, and its exact spectrum."""

    def __init__(self) -> None:
        self.env = FourRooms(goal=None)
        self.cells = np.argwhere(self.env.free)
        number = {tuple(cell): index for index, cell in enumerate(self.cells)}
        self.successor = np.array([[number.get(tuple(c + move), i) for move in MOVES] for c, i in number.items()])
        self.laplacian = np.eye(len(self.cells)) - np.eye(len(self.cells))[self.successor].mean(1)
        self.eigenvalues, self.eigenvectors = np.linalg.eigh(self.laplacian)

    def judge(self, f: np.ndarray) -> tuple[float, float]:
        """The absolute correlation with the Fiedler vector, and the Rayleigh quotient over the second eigenvalue."""
        f = f - f.mean()
        quotient = f @ self.laplacian @ f / (f @ f)
        return abs(np.corrcoef(f, self.eigenvectors[:, 1])[0, 1]), quotient / self.eigenvalues[1]

    def functions(self, settings: dict, fit_seeds: list[int], transitions: int = 50_000) -> list[np.ndarray]:
        """The agent's functions as [functions, cells], fitted to uniform transitions, once for each seed."""
        given = OptionsSettings(**settings, buffer_size=transitions)
        agent, found = build_agent("options", self.env.spec, given, NetworkBuilder(seed=0)).agent, []
        agent.start_training()
        model, places = agent.slots.model, self.cells.astype(np.float32)
        for seed in fit_seeds:
            rng = np.random.default_rng(seed)
            cell, action = rng.integers(len(places), size=transitions), rng.integers(len(MOVES), size=transitions)
            step = {"action": action, "reward": np.zeros(transitions, np.float32), "terminated": action < 0}
            ends = {"inputs": places[cell], "next_inputs": places[self.successor[cell, action]]}
            agent.memory.steps.append({name: {"observation": end} for name, end in ends.items()} | {"step": step})
            functions = model.fit(agent.memory.steps, seeds.root(seed, 0))
            found.append(np.stack([model(one, model.features({"observation": places})) for one in functions]))
        return found

    def fit(self, settings: dict, fit_seeds: list[int]) -> list[tuple[float, float]]:
        return [self.judge(values[0]) for values in self.functions(settings, fit_seeds)]


def replay_of(run: Path) -> Ring:
    """The steps in an options run's last checkpoint."""
    agent = tfrl.load_run(run).agent
    agent.start_training()
    Checkpoints(run, "options").restore(agent.training_state())
    return agent.memory.steps


def reach(arm: str, seed: int, out: Path) -> tuple[bool, bool]:
    """Whether half of the last round's episodes enter the opposite room, and whether the far corner is reached."""
    env_args, settings = {"layout": "large", "goal": None}, REACH | ARMS[arm]
    tfrl.fit("options", "tfrl/FourRooms-v0", env_args=env_args, steps=6 * ROUND, seed=seed, out=out, **settings)
    cells = replay_of(out).contents()["next_inputs"]["observation"].numpy().reshape(6, 200, 50, 2)
    return (cells[-1] > 10).all(-1).any(0).mean() >= 0.5, (cells == 20).all(-1).any()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["spectral", "reach"])
    parser.add_argument("--first-seed", type=int, default=1)
    options = parser.parse_args()
    rows = []
    if options.experiment == "spectral":
        for name, settings in FUNCTIONS.items():
            columns = zip(*Walk().fit(settings, list(range(options.first_seed, options.first_seed + 5))), strict=True)
            rows.append(
                [name, *(f"{statistics.median(one):.3f} ({min(one):.3f} to {max(one):.3f})" for one in columns)]
            )
        print(table(["function", "correlation", "Rayleigh quotient / lambda 2"], rows))
        return
    for arm in ARMS:
        with tempfile.TemporaryDirectory() as folder:
            found = [reach(arm, options.first_seed + n, Path(folder, str(n))) for n in range(20)]
        rows.append([arm, *np.sum(found, 0)])
    print(table(["of 20 seeds", "opposite room", "far corner"], rows))


if __name__ == "__main__":
    main()
