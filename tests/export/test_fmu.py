"""`--format fmu`."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import tfrl
from examples.reactor import Reactor
from tests.python_envs import Masked
from tests.support import SMALL
from tfrl.export.fmu import writing

fmpy = pytest.importorskip("fmpy")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="an FMU must be compiled: install gcc")
READINGS = "concentration", "kelvin", "set_point"
ODD = 'a <"b"> & 100%s */ \\ é'


class OddlyNamed(Reactor):
    observation_names, action_names = READINGS, (ODD,)

    def __init__(self):
        super().__init__()
        self.units = {"kelvin": "K", ODD: "°C"}


class TimedMasked(Masked):
    step_seconds = 0.1


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tfrl.fit("ppo", OddlyNamed, steps=1024, track=[0, 2], out=tmp_path_factory.mktemp("run"), **SMALL)


@pytest.fixture(scope="module")
def version(run, tmp_path_factory):
    return run.export(tmp_path_factory.mktemp("saved"), formats=["fmu"], prefix="reactor", force=["exploration"])


def started(path, messages=None):
    description = fmpy.read_model_description(folder := str(fmpy.extract(path, Path(path).stem).absolute()))
    fmu = fmpy.instantiate_fmu(folder, description, logger=lambda *said: messages.append(said[-1].decode()))
    fmu.setupExperiment(), fmu.enterInitializationMode(), fmu.exitInitializationMode()
    references = {one.name: one.valueReference for one in description.modelVariables}
    return fmu, lambda *names: [references[name] for name in names]


def test_it_describes_itself_and_holds_the_verified_c(version, cli):
    description = fmpy.read_model_description(version / "model.fmu")
    outer = [
        (one.name, one.causality, one.type, one.unit) for one in description.modelVariables if one.causality != "local"
    ]
    assert outer == [
        ("concentration", "input", "Real", None),
        ("kelvin", "input", "Real", "K"),
        ("set_point", "input", "Real", None),
        (ODD, "output", "Real", "°C"),
        ("valid", "output", "Boolean", None),
    ]
    assert float(description.defaultExperiment.stepSize) == pytest.approx(13)
    assert (
        zipfile.ZipFile(version / "model.fmu").read("sources/reactor.c") == (version / "c" / "reactor.c").read_bytes()
    )
    assert cli("verify", version).status == 0


@pytest.mark.parametrize("reads_first", [False, True])
def test_it_gives_the_onnx_files_actions_whenever_the_master_reads_them(version, reads_first):
    (fmu, own), policy, env = started(version / "model.fmu"), tfrl.load_policy(version, on_invalid="ignore"), Reactor()
    observation, _ = env.reset(seed=0)
    for step in range(30):
        observation[1] *= step != 20  # the thermometer fails once
        fmu.setReal(own(*READINGS), observation.tolist())
        early = reads_first and fmu.getReal(own(ODD))
        fmu.doStep(13.0 * step, 13.0)
        action = fmu.getReal(own(ODD))
        assert action == pytest.approx(policy.act(observation).tolist(), abs=1e-4) and early in (False, action)
        assert fmu.getBoolean(own("valid")) == [step != 20]
        observation, *_ = env.step([299])


def test_it_refuses_another_step_and_says_why(version):
    fmu, _ = started(version / "model.fmu", messages := [])
    with pytest.raises(fmpy.fmi1.FMICallException):
        fmu.doStep(0, 1)
    assert messages == ["This controller acts every 13 s. Make that the communication step size."]


def test_its_sources_compile_without_warnings(version):
    sources, headers = fmpy.extract(version / "model.fmu", "fmu") / "sources", Path(fmpy.__file__).with_name("c-code")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wno-unused-parameter", "-pedantic", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *flags, f"-I{headers}", *sources.glob("*.c")], check=True)


def test_a_wrong_wrapper_is_not_published(run, monkeypatch):
    table = writing._table
    monkeypatch.setattr(writing, "_table", lambda *given: table(*given).replace("HAS_STATE 1", "HAS_STATE 0"))
    with pytest.raises(tfrl.VerificationError, match=r"The fmu file failed verification.*next_state"):
        run.export("saved", formats=["fmu"], force=["exploration"])


def test_a_choice_is_an_integer_and_has_its_mask():
    version = tfrl.fit("ppo", TimedMasked, steps=1024, **SMALL).export("saved", formats=["fmu"], force=["exploration"])
    types = {one.name: one.type for one in fmpy.read_model_description(version / "model.fmu").modelVariables}
    assert types["action"] == "Integer" and "action_mask_0" in types


def test_it_needs_the_length_of_a_step(masked):
    with pytest.raises(tfrl.InputError, match="step_seconds"):
        masked.export("saved", formats=["fmu"])
