"""The C format, under strict compilers and on an emulated Cortex-M4, and files for LiteRT for Microcontrollers."""

import json
import re
import shutil
import subprocess
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces
from keras import layers

import tfrl
from benchmarks import cortex_m4
from benchmarks.cortex_m4 import STRICT
from tests import networks
from tests.python_envs import Anything
from tests.support import ROOT, SMALL
from tfrl.envs.source import EnvSource
from tfrl.export.c.host import CompiledC
from tfrl.export.c.program import Program
from tfrl.export.checks import probes
from tfrl.export.checks.verification import Verifier
from tfrl.export.formats import c_format
from tfrl.export.formats.job import Job
from tfrl.export.formats.table import open_format
from tfrl.runtime.local import OnnxFile
from tfrl.runtime.manifest import find_version
from tfrl.specs import teams
from tfrl.specs.spaces import row_count, rows_of
from tfrl.training.evaluation import evaluate

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="the C format needs a compiler: install gcc")
needs_board = pytest.mark.skipif(
    not cortex_m4.is_installed(), reason="install gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm"
)
needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="tflite-micro installs only on Linux, x86-64")
SHIPPED = sorted(path.parent.name for path in ROOT.glob("saved_models/*/score.json"))
FIRMWARE, RUNS = ROOT / "examples" / "firmware", ROOT / "tests" / "fixtures" / "runs"
BRIEF = SMALL | {"steps": 128, "eval_episodes": 1}


def built_and_run(*command):
    subprocess.run([*command, "-lm", "-o", "built"], check=True)
    return subprocess.run(["./built"], capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    """The control tutorial's, but for its training."""
    out, env = tmp_path_factory.mktemp("heater"), f"{ROOT}/examples/heater.py:Heater"
    return tfrl.fit("ppo", env, preset="control", track=[0, 1], steps=1, eval_episodes=1, out=out)


@pytest.fixture(scope="module")
def sources(heater, cartpole, tmp_path_factory):
    """The folder of C for a name. A shipped model has no run, so its C is verified against its ONNX file."""
    folders, out = {}, tmp_path_factory.mktemp("c")
    folders["heater"] = heater.export(out / "heater", formats=["c"], episodes=2, prefix="heater") / "c"
    folders["cartpole"] = cartpole.export(out / "cartpole", formats=["c"], episodes=2) / "c"

    folders["unbounded"] = cartpole.export(out / "unbounded", formats=["c"], episodes=2, check_bounds=False) / "c"

    def of_shipped(name):
        version = shutil.copytree(find_version(ROOT / "saved_models" / name), out / name)
        policy, file = tfrl.load_policy(version), OnnxFile(version / "model.onnx")
        source = EnvSource(policy.manifest["env"], policy.manifest["env_args"])

        def play(function, contract, episodes):
            if policy.manifest["agent"]:
                function, contract = teams.copy_for_each(source.spec, function, contract)
            return evaluate(function, contract, source.make, episodes, 0)

        def with_finite_state(*arguments, extreme=probes.extreme):
            """These files are of the first release, which promised nothing for a damaged state."""
            return {
                name: np.nan_to_num(rows, posinf=0, neginf=0) if name == "state" else rows
                for name, rows in extreme(*arguments).items()
            }

        with mock.patch.object(probes, "extreme", with_finite_state):
            verifier, rng = Verifier(file, policy.contract, play, episodes=1), np.random.default_rng(0)

        def sample(rows):
            return rows_of(verifier.visited, rng.integers(row_count(verifier.visited), size=rows))

        c_format.write(policy, Job(version, None, ("c",), json.dumps(policy.manifest), sample))
        assert verifier.check_exact(CompiledC(version / "c", policy.contract))["max_error"] < 5e-5
        return version / "c"

    def folder_of(name):
        if name not in folders:
            pytest.importorskip("sumo" if name == "frap-network" else "tfrl")
            folders[name] = of_shipped(name)
        return folders[name]

    return folder_of


@pytest.mark.parametrize("name", [*SHIPPED, "heater"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_is_strict_c_and_cpp_and_its_self_test_is_clean_under_sanitisers(name, compiler, sources):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    files = sorted(sources(name).glob("*.c"))
    subprocess.run([compiler, "-x", "c++", *STRICT, "-fsyntax-only", *files], check=True)
    sanitisers = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    done = built_and_run(compiler, "-std=c99", "-O2", *STRICT, "-Wdouble-promotion", *sanitisers, *files)
    assert (done.returncode, done.stderr) == (0, "")


@needs_board
@pytest.mark.parametrize("name", [*SHIPPED, "heater"])
def test_the_self_test_passes_on_a_cortex_m4(name, sources):
    assert cortex_m4.run(*sources(name).glob("*.c"), program=Path("test.elf")).returncode == 0


@pytest.mark.parametrize("where", ["host", pytest.param("board", marks=needs_board)])
@pytest.mark.parametrize(
    ("old", "new"), [("0.13446794f", "0.14f"), ("!= 0x7f800000u", "!= 0x7f000000u")], ids=["tanh", "guard"]
)
def test_the_self_test_fails_on_wrong_arithmetic_and_on_a_lost_guard(where, old, new, sources):
    source = shutil.copytree(sources("unbounded"), Path("c")) / "policy.c"
    source.write_text(source.read_text().replace(old, new))
    run = partial(built_and_run, "gcc") if where == "host" else partial(cortex_m4.run, program=Path("test.elf"))
    assert 1 <= run(source, "c/selftest.c").returncode <= 32


@needs_board
def test_a_64_by_64_policy_is_small_and_its_report_says_so(sources, cli):
    source = sources("cartpole") / "policy.c"
    costs = cli("inspect", source.parents[1], "--json").json["verification"]["c"]
    flash, stack = cortex_m4.footprint(source, Path())
    assert costs["multiply_adds"] == 4 * 64 + 64 * 64 + 64 * 2
    assert 0 < flash - costs["flash_bytes"] <= 4096 and costs["ram_bytes"] - 64 < stack <= 1024 - 32
    assert re.findall("#include (.*)", source.read_text()) == ['"policy.h"', "<math.h>", "<string.h>"]
    assert f"{costs['flash_bytes']:,} bytes of flash" in cli("inspect", source.parents[1]).out


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_it_refuses_fast_maths_with_a_cure_that_works(flag, sources):
    files = list(sources("cartpole").glob("*.c"))
    refusal = subprocess.run(["gcc", flag, "-fsyntax-only", *files], capture_output=True, text=True, check=False)
    assert refusal.returncode and "-fno-fast-math" in refusal.stderr
    assert built_and_run("gcc", flag, "-fno-fast-math", *files).returncode == 0


@pytest.mark.parametrize("where", ["host", pytest.param("board", marks=needs_board)])
def test_the_firmware_example_falls_back_while_its_thermometer_is_dead(where, sources):
    files = [FIRMWARE / "main.c", FIRMWARE / "simulated_board.c", *sources("heater").glob("*.c")]
    run = partial(built_and_run, "gcc", *STRICT) if where == "host" else partial(cortex_m4.run, program=Path("fw.elf"))
    done = run(*files, f"-I{sources('heater')}", "-DHEATER_SELFTEST_NO_MAIN")
    assert done.returncode == 0 and re.findall(r"(\d+) W  alarm", done.stdout) == ["0"] * 3
    assert int(re.findall(r"(\d+) W", done.stdout)[-1]) > 0


def test_the_header_gives_each_reading_its_bounds_and_says_what_an_invalid_one_does(sources):
    header = " ".join((sources("heater") / "heater.h").read_text().replace(" * ", " ").split())
    for words in (
        '[0] "outlet" in "K": 273 to 400, trained on 3',
        "every 2 s",
        "outside its bounds",
        "is 0 for command (W)",
    ):
        assert words in header


def test_names_cannot_break_out_of_a_comment_or_an_identifier():
    names = ["*/ int main; /*", "a??/\n#error x", "back\\", "température"]
    seen = spaces.Dict({name: spaces.Box(-1, 1, (2,)) for name in names} | {"code": spaces.Discrete(3, start=-1)})
    run = tfrl.fit("ppo", partial(Anything, seen, spaces.MultiDiscrete([2, 3])), **BRIEF)
    folder = run.export(formats=["c"], episodes=1, fallback="hold") / "c"
    assert built_and_run("gcc", "-std=c99", *STRICT, *folder.glob("*.c")).returncode == 0
    quoted = re.findall(r'observation\[(".*?")\]', " ".join((folder / "policy.h").read_text().split("\n     * ")))
    assert set(map(json.loads, quoted)) == {*names, "code"}


def test_wrong_c_is_not_published(cartpole, monkeypatch):
    weighed = Program.weighed
    monkeypatch.setattr(Program, "weighed", lambda self, inputs, weights: weighed(self, inputs, weights * 1.001))
    with pytest.raises(tfrl.VerificationError, match="The c file failed verification"):
        cartpole.export("model", formats=["c"], episodes=1)
    assert not Path("model/1").exists()


def test_c_stays_float_beside_a_quantised_file_and_verify_does_not_run_it(cartpole, cli, monkeypatch):
    given = ["--format", "c", "--quantize", "int8", "--episodes", 2, "--prefix", "Pole", "--out", "model"]
    assert "multiply-adds" in cli("export", cartpole.path, *given).err
    assert sorted(path.name for path in Path("model/1/c").iterdir()) == ["Pole.c", "Pole.h", "selftest.c"]
    monkeypatch.setenv("CC", "absent")
    assert cli("verify", "model", "--json").json["formats"]["c"]["status"].startswith("skipped")
    Path("model/1/c/Pole.c").write_text("")
    assert "c/Pole.c" in cli("verify", "model").err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--format c --prefix 2fast", "cannot name C's files"),
        ("--format c --prefix ../up", "cannot name C's files"),
        ("--format c --prefix Math", "cannot name C's files"),
        ("--prefix pole", "Add --format c"),
        ("--format c --batch-size 4", "one row at a time"),
        ("--target macro", "Did you mean 'micro'"),
        ("--target micro --quantize float16", "has no float16"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, words, cartpole, cli):
    done = cli("export", cartpole.path, *flags.split())
    assert done.status == 2 and words in done.err


def test_without_a_compiler_the_error_names_the_cure(cartpole, cli, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    assert "Install gcc or clang" in cli("export", cartpole.path, "--format", "c").err


def test_codes_beyond_int32_are_refused():
    run = tfrl.fit("ppo", partial(Anything, spaces.Discrete(2, start=2**40), spaces.Discrete(2)), **BRIEF)
    with pytest.raises(tfrl.InputError, match="observation is an int32"):
        run.export(formats=["c"])


def with_sums_and_gelu(inputs):
    return layers.Dense(4, "gelu")(networks.Applying("cumsum")(networks.small(inputs)))


def test_an_operation_that_is_lacking_is_named():
    run = tfrl.fit("ppo", network=with_sums_and_gelu, network_formats=["onnx"], **BRIEF)
    with pytest.raises(tfrl.VerificationError, match="no C for ONNX's CumSum"):
        run.export(formats=["c"], episodes=1)
    if find_spec("tflite_micro"):
        with pytest.raises(tfrl.VerificationError, match="Microcontrollers lacks GELU"):
            run.export(target="micro", episodes=1)


def check_micro(run, **options):
    version = run.export("model", target="micro", episodes=2, **options)
    manifest = tfrl.load_policy(version).manifest
    types = {one["dtype"] for side in ("inputs", "outputs") for one in manifest["verification"]["litert"][side]}
    assert manifest["formats"] == ["litert"] and manifest["batch_size"] == 1 and types <= {"float32", "int32", "int16"}
    with np.load(version / "test_vectors.npz") as vectors:
        inputs = {name: vectors[name] for name in run.policy.contract.inputs}
    if not options:
        found, expected = open_format(version, "litert", target="micro")(inputs), run.policy(inputs)
        assert all(np.allclose(found[name], expected[name], 1e-4, 1e-4) for name in run.spec.action_leaves)
    return manifest


@needs_micro
@pytest.mark.xdist_group("micro")
@pytest.mark.parametrize("name", ["dqn-team-frames", "frap", "options-pixels", "qmix"])
def test_teams_images_and_options_run_in_the_micro_interpreter(name):
    assert check_micro(tfrl.load_run(RUNS / name))["target"] == "micro"


@needs_micro
@pytest.mark.xdist_group("micro")
@pytest.mark.parametrize("kind", ["discrete", "continuous", "recurrent"])
def test_the_micro_interpreter_runs_float_and_int8(kind):
    env = "MountainCarContinuous-v0" if kind == "continuous" else "tests.python_envs:Masked"
    short = {"env_args": {"max_episode_steps": 20}} if kind == "continuous" else {}
    run = tfrl.fit("ppo", env, recurrent=kind == "recurrent", **BRIEF, **short)
    assert "QUANTIZE" not in check_micro(run)["verification"]["litert"]["ops"]
    assert "QUANTIZE" in check_micro(run, quantize="int8", tolerance=10)["verification"]["litert"]["ops"]


def test_a_version_may_not_rename_the_files_that_firmware_includes(cartpole):
    cartpole.export("model", formats=["c"], prefix="pole", episodes=1)
    with pytest.raises(tfrl.VerificationError, match=r"prefix from pole to policy.*give it again"):
        cartpole.export("model", formats=["c"], episodes=1)
    assert cartpole.export("model", formats=["c"], prefix="pole", episodes=1).name == "2"
