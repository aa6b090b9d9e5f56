"""What every agent must do, as a pytest class to inherit from."""

import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pytest

from tfrl.agents.building import build_agent
from tfrl.experiments import training
from tfrl.experiments.run import Run, fit, load_run
from tfrl.export.formats.table import open_format
from tfrl.networks.builder import NetworkBuilder
from tfrl.runtime.manifest import RUNTIMES, Manifest
from tfrl.specs.spaces import Arrays, rows_of
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors
from tfrl.testing.failures import check_failures
from tfrl.training.callbacks import Callback
from tfrl.training.checkpoints import Checkpoints, snapshot

_Trained = Callable[[str], tuple[Run, Any]]  # from a backend to a run on `Match`, and its driver


class AgentContract:
    """Subclass this as `TestSomething`, and set `algo`, `steps`, and `settings` that learn the probes in that many.

    It tests learning on both drivers, legal actions, seeds, exact resuming, every format, values at time limits, and an
    ablation that must fail. The attributes `continuous` and `agents` choose the probes' spaces, and the test of values
    needs `value`.
    """

    algo: str
    steps: int
    settings: Mapping[str, Any] = {}
    continuous = False  # the probes have Box actions, and otherwise Discrete ones with a mask
    agents = 0  # above 0, the probes are teams of this size
    probes = "tfrl.testing.probes"  # the module that holds Match, Constant and Patience
    sensor = "observation_sensor"  # an input of theirs, which is given extreme values
    backends: Sequence[str] = ("compiled", "host")
    ablation: Mapping[str, Any] = {"gamma": 0.0}  # settings under which the agent cannot wait for a reward
    value_settings: Mapping[str, Any] = {"gamma": 0.9}  # a discount of 0.9, and one value for one observation

    def value(self, agent: Any, inputs: Tensors) -> Any:
        """The agent's estimate of the return from a batch of inputs, in the reward's own units."""
        raise NotImplementedError

    def fit(self, probe: str, out: Path, probe_args: Mapping[str, Any] | None = None, **overrides: Any) -> Run:
        env_args = {"continuous": self.continuous, "agents": self.agents}
        options = {"steps": self.steps, "seed": 3, **self.settings, **overrides}
        env = f"{self.probes}:{probe}"
        return fit(self.algo, env, env_args={**env_args, **(probe_args or {})}, out=out, **options)

    def per_agent(self, run: Run) -> float:
        return run.result["mean_return"] / max(self.agents, 1)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "backend" in metafunc.fixturenames:
            metafunc.parametrize("backend", self.backends)

    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls, tmp_path_factory: pytest.TempPathFactory) -> _Trained:
        """Trains once for each backend."""
        results: dict[str, tuple[Run, Any]] = {}

        def train(backend: str) -> tuple[Run, Any]:
            if backend not in results:
                drivers, assemble = [], training.assemble

                def assemble_and_keep(*arguments: Any, **keywords: Any) -> Any:
                    agent, driver = assemble(*arguments, **keywords)
                    drivers.append(driver)
                    return agent, driver

                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(training, "assemble", assemble_and_keep)
                    results[backend] = cls().fit("Match", tmp_path_factory.mktemp("run"), backend=backend), drivers[0]
            return results[backend]

        return train

    def test_learns_from_badly_scaled_sensors_with_only_legal_actions(self, trained: _Trained, backend: str) -> None:
        assert self.per_agent(trained(backend)[0]) > 0.9

    def test_each_function_is_traced_once(self, trained: _Trained, backend: str) -> None:
        functions = trained(backend)[1].compiled_functions
        assert {function.experimental_get_tracing_count() for function in functions} == {1}

    def test_another_seed_gives_other_weights(self, trained: _Trained) -> None:
        run, _ = trained("compiled")
        builders = (NetworkBuilder(seed, run.networks()) for seed in (1, 2))
        agents = (build_agent(self.algo, run.spec, run.config.settings, builder) for builder in builders)
        assert differing(*(snapshot(staged.agent.model_state()) for staged in agents))

    def test_an_interrupted_run_resumes_to_the_unbroken_one(self, trained: _Trained, tmp_path: Path) -> None:
        with pytest.raises(KeyboardInterrupt, match="--resume"):
            self.fit("Match", tmp_path, callbacks=[_PressCtrlC(self.steps // 2)])
        halfway, whole = final_arrays(tmp_path), final_arrays(trained("compiled")[0].path)
        assert differing(halfway, whole)
        assert differing(final_arrays(load_run(tmp_path).resume().path), whole) == []

    def test_equal_seeds_give_equal_weights(self, trained: _Trained, tmp_path: Path) -> None:
        backend = self.backends[-1]
        if backend == "compiled":
            pytest.skip("on the compiled driver, the test of resuming shows this")
        again = self.fit("Match", tmp_path, backend=backend)
        assert differing(final_arrays(again.path), final_arrays(trained(backend)[0].path)) == []

    def test_evaluation_changes_nothing(self, trained: _Trained) -> None:
        run, _ = trained("compiled")
        before = snapshot(run.agent.model_state())
        assert run.evaluate(episodes=run.config.settings.eval_episodes)["mean_return"] == run.mean_return
        assert differing(before, snapshot(run.agent.model_state())) == []

    def test_every_format_is_the_policy_and_is_safe_on_failed_sensors(self, trained: _Trained, tmp_path: Path) -> None:
        run, _ = trained("compiled")
        formats = [name for name, package in RUNTIMES.items() if find_spec(package)]
        if shutil.which("cc"):
            formats.append("c")
        version = run.export(tmp_path / "model", formats=formats)
        run.model.save(tmp_path / "policy.keras")
        with np.load(version / "test_vectors.npz") as vectors:
            inputs = {name: vectors[name] for name in run.policy.contract.inputs}
        files = {name: open_format(version, name, run.policy.contract) for name in formats}
        for file in files.values():
            check_failures(file, Manifest.of_version(version).content, rows_of(inputs, slice(8)))
        sensor = inputs[self.sensor]
        sensor[..., 1] += np.random.default_rng(0).normal(0, 1e-4, sensor.shape[:-1])
        sensor[0], sensor[1], sensor[2] = 1e6, -1e6, 0
        for name, file in (files | {"keras": keras.saving.load_model(tmp_path / "policy.keras")}).items():
            outputs = file(inputs)
            for tensor, values in run.policy(inputs).items():
                np.testing.assert_allclose(outputs[tensor], values, rtol=1e-5, atol=2e-5, err_msg=f"{name} {tensor}")

    @pytest.mark.parametrize(("terminates", "worth"), [(False, 10), (True, 1)])
    def test_a_time_limit_bootstraps_and_an_ending_does_not(self, terminates: bool, worth: int, tmp_path: Path) -> None:
        if type(self).value is AgentContract.value:
            pytest.skip("the agent has no estimate of value")
        run = self.fit("Constant", tmp_path, {"terminates": terminates}, steps=4 * self.steps, **self.value_settings)
        env = run.env_source.compiled
        assert env
        np.testing.assert_allclose(self.value(run.agent, env.observe(env.reset(seeds.root(0, 0), 1))), worth, rtol=0.05)

    def test_waits_for_a_later_reward_unless_ablated(self, tmp_path: Path) -> None:
        assert self.per_agent(self.fit("Patience", tmp_path / "patient")) > 0.9
        assert self.per_agent(self.fit("Patience", tmp_path / "ablated", **self.ablation)) < 0


class _PressCtrlC(Callback):
    def __init__(self, at_step: int) -> None:
        self._at_step = at_step

    def on_log(self, row: dict[str, Any]) -> None:
        if row["step"] >= self._at_step:
            signal.raise_signal(signal.SIGINT)


def final_arrays(run: Path | str) -> Arrays:
    """Everything in the newest checkpoint but the loop's timings."""
    with np.load(Checkpoints(Path(run), algo="").paths()[0]) as archive:
        return {name: archive[name] for name in archive if name != "loop"}


def differing(left: Arrays, right: Arrays) -> list[str]:
    shared = left.keys() & right.keys()
    return [name for name in left | right if name not in shared or left[name].tobytes() != right[name].tobytes()]
