"""On four rooms: how well the spectral function is found."""

import numpy as np

from tfrl.agents.building import build_agent
from tfrl.agents.options.settings import OptionsSettings
from tfrl.networks.builder import NetworkBuilder
from tfrl.simulators.four_rooms import MOVES, FourRooms
from tfrl.tensors import seeds

FUNCTIONS = {
    "fourier": {"f_func": "fourier", "f_order": 7},
    "nn": {"f_func": "nn", "f_hidden": (64, 64)},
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
