import gc
import json
import os
from contextlib import closing
from typing import NamedTuple

import pytest
from hypothesis import settings

import tfrl
from tests.compiler import compiling
from tests.model_server import ModelServer
from tests.support import ALL_FORMATS, SMALL
from tfrl.cli.main import main
from tfrl.config import registry

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["TFRL_CACHE"] = "off"  # tests change the compiler's flags. tests/tensors/test_program_cache.py turns it on
registry.ALGORITHMS["latch"] = "tests.team_agent:ALGORITHM"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Tests that share a trained run should share a worker: by default, those of one class or file.
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.cls.__name__ if item.cls else item.module.__name__))


def pytest_collection_finish():
    # The imports made over a million objects, which every full collection would search again.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with compiling(optimized=any(item.get_closest_marker(name) for name in ("optimized", "slow"))):
        return (yield)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs a command in this process, which spares it TensorFlow's import."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Finished(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def cartpole(tmp_path_factory):
    """Solved, with the default settings."""
    with compiling(optimized=True):
        return tfrl.fit(seed=11, out=tmp_path_factory.mktemp("cartpole"), eval_episodes=16)


@pytest.fixture(scope="session")
def cartpole_version(cartpole, tmp_path_factory):
    return cartpole.export(tmp_path_factory.mktemp("models") / "cartpole", formats=ALL_FORMATS)


@pytest.fixture(scope="session")
def pendulum(tmp_path_factory):
    with compiling(optimized=True):
        return tfrl.fit("ppo", "Pendulum-v1", seed=11, out=tmp_path_factory.mktemp("pendulum"), eval_episodes=16)


@pytest.fixture(scope="session")
def masked(tmp_path_factory):
    out = tmp_path_factory.mktemp("masked")
    with compiling(optimized=False):
        return tfrl.fit("ppo", "tests.python_envs:Masked", steps=3000, learning_rate=0.01, out=out, **SMALL)


@pytest.fixture(scope="session")
def masked_version(masked, tmp_path_factory):
    return masked.export(tmp_path_factory.mktemp("models") / "masked", formats=ALL_FORMATS)


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """Stateful, masked, with a Dict observation, unequal members and one that leaves early."""
    with compiling(optimized=False):
        return tfrl.fit("latch", "tests.python_envs:Relay", steps=6000, out=tmp_path_factory.mktemp("team"))


@pytest.fixture(scope="session")
def team_version(team, tmp_path_factory):
    return team.export(tmp_path_factory.mktemp("models") / "team", formats=ALL_FORMATS)


@pytest.fixture
def server():
    with closing(ModelServer()) as running:
        yield running
