"""The C format, under strict compilers and on an emulated Cortex-M4, and files for LiteRT for Microcontrollers."""

import ctypes
import json
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from keras import layers

import tfrl
from benchmarks import cortex_m4
from benchmarks.cortex_m4 import STRICT
from tests import networks
from tests.export import avr
from tests.python_envs import Anything
from tests.support import ROOT, SMALL
from tfrl.envs.source import EnvSource
from tfrl.export.c.host import CompiledC, compile_library
from tfrl.export.c.program import Program
from tfrl.export.c.source import source_text, translate
from tfrl.export.checks.verification import Verifier
from tfrl.export.formats import c_format
from tfrl.export.formats.job import Job
from tfrl.export.formats.table import open_format
from tfrl.runtime.local import OnnxFile, converted, in_batches_of
from tfrl.runtime.manifest import find_version
from tfrl.specs import teams
from tfrl.specs.env import TensorInfo
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.spaces import row_count, rows_of
from tfrl.training.evaluation import evaluate

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="the C format needs a compiler: install gcc")
needs_board = pytest.mark.skipif(
    not cortex_m4.is_installed(), reason="install gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm"
)
needs_avr = pytest.mark.skipif(not avr.is_installed(), reason="install arduino-core-avr and simavr")
needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="tflite-micro installs only on Linux, x86-64")
SHIPPED = sorted(path.parent.name for path in ROOT.glob("saved_models/*/score.json"))
FIRMWARE, RUNS = ROOT / "examples" / "firmware", ROOT / "tests" / "fixtures" / "runs"
OLD_MICRO = Path(f"{sys.prefix}-old-micro", "bin", "python")  # `make test` installs the oldest tflite-micro there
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

    def awkward():
        """With a GRU's state, and every function that avr-libc lacks."""

        def network(inputs):
            values = layers.LayerNormalization()(layers.Dense(8, "elu")(inputs["observation"]))
            return layers.Dense(8, "gelu")(layers.Dense(8, "softplus")(values))

        run = tfrl.fit(
            network=network, network_formats=["onnx"], recurrent=True, memory_size=8, out=out / "run", **BRIEF
        )
        return run.export(out / "awkward", formats=["c"], episodes=1) / "c"

    def of_shipped(name):
        version = shutil.copytree(find_version(ROOT / "saved_models" / name), out / name)
        policy, file = tfrl.load_policy(version), OnnxFile(version / "model.onnx")
        source = EnvSource(policy.manifest["env"], policy.manifest["env_args"])

        def play(function, contract, episodes):
            if policy.manifest["agent"]:
                function, contract = teams.copy_for_each(source.spec, function, contract)
            return evaluate(function, contract, source.make, episodes, 0)

        verifier = Verifier(file, policy.contract, play, episodes=1, promised=Safeguards.from_json(policy.manifest))
        rng = np.random.default_rng(0)

        def sample(rows):
            return rows_of(verifier.visited, rng.integers(row_count(verifier.visited), size=rows))

        c_format.write(policy, Job(version, None, ("c",), json.dumps(policy.manifest), sample))
        assert verifier.check_exact(CompiledC(version / "c", policy.contract))["max_error"] < 5e-5
        return version / "c"

    def folder_of(name):
        if name not in folders:
            folders[name] = awkward() if name == "awkward" else of_shipped(name)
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
@pytest.mark.parametrize("name", [*SHIPPED, "heater", "awkward"])
def test_the_self_test_passes_on_a_cortex_m4(name, sources):
    assert cortex_m4.run(*sources(name).glob("*.c"), main_of(name), program=Path("test.elf")).returncode == 0


def main_of(name):
    return f"-D{'HEATER' if name == 'heater' else 'POLICY'}_SELFTEST_MAIN"


@needs_board
def test_the_self_test_brings_no_main_into_firmware(sources):
    source = sources("cartpole") / "selftest.c"
    for compiler in (cortex_m4.COMPILER, ["gcc", "-DARDUINO=10819"]):
        assert "int main" not in subprocess.check_output([*compiler, "-E", source], text=True)


SKETCH = """
#include <Arduino.h>
#include <avr/sleep.h>
#include "policy.h"
extern uint8_t __heap_start;
policy_inputs in;
policy_outputs out;
void setup() {
    cli();
    uint8_t *const top = (uint8_t *)SP, *lowest = &__heap_start;
    for (volatile uint8_t *at = lowest; at < top; at++) *at = 0xA5;
    policy_act(&in, &out);
    while (*lowest == 0xA5) lowest++;
    sei();
    Serial.begin(115200);
    Serial.print("ram ");
    Serial.print(top - lowest + sizeof in + sizeof out);
    Serial.print(" failures ");
    Serial.println(policy_selftest());
    Serial.flush();
    cli();
    sleep_mode();
}
void loop() {}
"""


@pytest.fixture(scope="module")
def arduino_core(tmp_path_factory):
    return avr.build_core(tmp_path_factory.mktemp("core"))


def ram_and_failures_on_avr(folder, core):
    prefix = next(folder.glob("*.h")).stem
    Path(shutil.copytree(folder, "sketch"), "sketch.cpp").write_text(SKETCH.replace("policy", prefix))
    return tuple(map(int, re.search(r"ram (\d+) failures (\d+)", avr.run_sketch(Path("sketch"), core)).groups()))


@needs_avr
@pytest.mark.parametrize("name", ["cartpole", "heater", "awkward"])
def test_in_an_arduino_sketch_the_self_test_passes_and_the_headers_figures_hold(name, sources, arduino_core):
    ram, failures = ram_and_failures_on_avr(sources(name), arduino_core)
    header = " ".join(next(sources(name).glob("*.h")).read_text().replace(" * ", " ").replace(",", "").split())
    flash, most_ram = map(int, re.search(r"or an AVR it needs (\d+) bytes .* at most (\d+) bytes", header).groups())
    built = next(path for path in Path("sketch").glob("*.c.o") if path.name != "selftest.c.o")
    assert failures == 0 and most_ram - 320 < ram <= most_ram
    assert 0.95 * flash <= avr.sections(built)["flash"] <= flash and avr.sections(built)["ram"] == 0


@needs_avr
def test_the_self_test_fails_on_avr_where_it_should(sources, arduino_core):
    source = shutil.copytree(sources("heater"), Path("c")) / "heater.c"
    source.write_text(source.read_text().replace("sum0 += x * weights[0]", "sum0 -= x * weights[0]"))
    assert ram_and_failures_on_avr(Path("c"), arduino_core)[1] > 0


@needs_avr
def test_a_policy_that_is_too_large_for_avr_says_so():
    folder = tfrl.fit(**BRIEF | {"hidden": [128, 128]}).export(formats=["c"], episodes=1) / "c"
    done = subprocess.run(["avr-gcc", "-mmcu=atmega2560", "-c", folder / "policy.c"], capture_output=True, text=True)
    header = " ".join((folder / "policy.h").read_text().replace(" * ", " ").split())
    assert "too large for AVR" in done.stderr and "On a Cortex-M4, it needs" in header


def test_no_array_starts_with_a_nan(sources):
    text = (sources("cartpole") / "selftest.c").read_text()
    assert "NAN" in text and "NAN" not in "".join(re.findall(r"= \{.*?\};", text, re.S))


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("y = Slice (observation, before_first, far_before, one, backwards)", 1),
        ("bytes = Cast <to = 2> (observation)\n y = Cast <to = 1> (bytes)", 4),
        ("at = Cast <to = 7> (observation)\n hot = OneHot (at, depth, off_on)\n y = Flatten (hot)", 12),
        ("y = Round (observation)", 4),
        ("y = Erf (observation)", 4),
    ],
)
def test_awkward_operators_give_onnx_runtimes_values(nodes, outputs):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]> test (float[1, 4] observation) => (float[1, {outputs}] action)
        <int64[1] before_first = {{-9}}, int64[1] far_before = {{-99}}, int64[1] one = {{1}},
         int64[1] backwards = {{-1}}, int64 depth = {{3}}, float[2] off_on = {{0, 1}}>
        {{ {nodes}\n action = Identity (y) }}"""
    )
    sides = ({name: TensorInfo((size,), "float32")} for name, size in (("observation", 4), ("action", outputs)))
    source = source_text(translate(model, mock.Mock(**dict(zip(("inputs", "outputs"), sides, strict=True)))), "p")
    Path("p.h").write_text(
        "#include <stdint.h>\ntypedef struct { float observation[4]; } p_inputs;"
        f"typedef struct {{ float action[{outputs}]; }} p_outputs;"
    )
    Path("p.c").write_text(source)
    compile_library([Path("p.c")], [], library := Path("p.so").resolve())
    given, found = np.float32([[-1, 2.5, 300, 1.5]]), np.zeros((1, outputs), np.float32)
    ctypes.CDLL(str(library)).p_act(*(ctypes.c_void_p(one.ctypes.data) for one in (given, found)))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"observation": given})
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("where", ["host", pytest.param("board", marks=needs_board)])
@pytest.mark.parametrize(
    ("old", "new"), [("0.13446794f", "0.14f"), ("!= 0x7f800000u", "!= 0x7f000000u")], ids=["tanh", "guard"]
)
def test_the_self_test_fails_on_wrong_arithmetic_and_on_a_lost_guard(where, old, new, sources):
    source = shutil.copytree(sources("unbounded"), Path("c")) / "policy.c"
    source.write_text(source.read_text().replace(old, new))
    run = partial(built_and_run, "gcc") if where == "host" else partial(cortex_m4.run, program=Path("test.elf"))
    assert 1 <= run(source, "c/selftest.c", main_of("policy")).returncode <= 32


@needs_board
def test_a_64_by_64_policy_is_small_and_its_report_says_so(sources, cli):
    source = sources("cartpole") / "policy.c"
    costs = cli("inspect", source.parents[1], "--json").json["verification"]["c"]
    flash, stack = cortex_m4.footprint(source, Path())
    assert costs["multiply_adds"] == 4 * 64 + 64 * 64 + 64 * 2
    assert (
        0 < flash - costs["flash_bytes"] <= 4096
        and costs["ram_bytes"] - 384 < stack <= min(costs["ram_bytes"], 1024) - 32
    )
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
    done = run(*files, f"-I{sources('heater')}", *["-DHEATER_SELFTEST_NO_MAIN"] * (where == "host"))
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


def in_the_oldest_interpreter(version, tensors, inputs):
    """Its Python wrapper would import TensorFlow, so this calls the module beneath."""
    code = """
import sys, sysconfig, numpy as np
sys.path.append(sysconfig.get_path("platlib") + "/tflite_micro/python/tflite_micro")
import _runtime
model, config = open(sys.argv[1], "rb").read(), _runtime.PythonInterpreterConfig.kAllocationRecording
interpreter = _runtime.InterpreterWrapper(model, [], 2**24, 0, config)
rows = []
for row in zip(*np.load("inputs.npz").values()):
    for index, values in enumerate(row):
        interpreter.SetInputTensor(np.array(values)[None], index)
    interpreter.Invoke()
    rows.append([interpreter.GetOutputTensor(index)[0].copy() for index in range(int(sys.argv[2]))])
np.savez("outputs.npz", *map(np.array, zip(*rows)))
"""
    np.savez("inputs.npz", *(converted(inputs[one["name"]], one["dtype"]) for one in tensors["inputs"]))
    command = [OLD_MICRO, "-I", "-c", code, version / "model.tflite", str(len(tensors["outputs"]))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""  # its only sign of a fault
    with np.load("outputs.npz") as outputs:
        return dict(zip((one["name"] for one in tensors["outputs"]), outputs.values(), strict=True))


def varied_rows(inputs):
    """The test vector, with other readings, and in the last row with a failed sensor."""
    rows, rng = {name: np.repeat(values[:1], 20, 0) for name, values in inputs.items()}, np.random.default_rng(0)
    for name, values in rows.items():
        if name.startswith("observation") and values.dtype == np.float32:
            values[1:] *= rng.uniform(0, 1, values[1:].shape)
            values[-1] = np.nan
    return rows


def check_micro(run, **options):
    version = run.export("model", target="micro", episodes=2, **options)
    manifest = tfrl.load_policy(version).manifest
    types = {one["dtype"] for side in ("inputs", "outputs") for one in manifest["verification"]["litert"][side]}
    assert manifest["formats"] == ["litert"] and manifest["batch_size"] == 1 and types <= {"float32", "int32", "int16"}
    with np.load(version / "test_vectors.npz") as vectors:
        inputs = {name: vectors[name] for name in run.policy.contract.inputs}
    found = open_format(version, "litert", target="micro")(inputs)
    if OLD_MICRO.exists() and "BATCH_MATMUL" not in manifest["verification"]["litert"]["ops"]:
        rows = varied_rows(inputs)
        newest = in_batches_of(1, open_format(version, "litert", target="micro"))(rows)
        for name, values in in_the_oldest_interpreter(version, manifest["verification"]["litert"], rows).items():
            np.testing.assert_allclose(values, newest[name], 1e-4, 1e-4)
    if not options:
        expected = run.policy(inputs)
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
    assert not {"QUANTIZE", "REDUCE_MIN", "BATCH_MATMUL"} & set(check_micro(run)["verification"]["litert"]["ops"])
    assert "QUANTIZE" in check_micro(run, quantize="int8", tolerance=10)["verification"]["litert"]["ops"]


def test_a_version_may_not_rename_the_files_that_firmware_includes(cartpole):
    cartpole.export("model", formats=["c"], prefix="pole", episodes=1)
    with pytest.raises(tfrl.VerificationError, match=r"prefix from pole to policy.*give it again"):
        cartpole.export("model", formats=["c"], episodes=1)
    assert cartpole.export("model", formats=["c"], prefix="pole", episodes=1).name == "2"


def test_an_actuator_that_is_locked_reaches_litert():
    locked = spaces.Dict(valve=spaces.Box(0, 1, (1,)), pump=spaces.Box(3, 3, (1,)))
    run = tfrl.fit("ppo", partial(Anything, spaces.Box(-1, 1, (2,)), locked), **BRIEF)
    assert tfrl.load_policy(run.export(formats=["litert"], episodes=1)).act([0.5, 0.5])["pump"] == 3
