"""`load_policy`, `inspect` and `verify`."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tfrl
from tests.python_envs import Relay
from tests.support import ALL_FORMATS, ROOT, SMALL
from tfrl.runtime.integrity import file_hash

OBSERVATIONS = np.random.default_rng(0).normal(0, 0.05, (20, 4)).astype(np.float32)
both_formats = pytest.mark.parametrize("name", ["onnx", "litert"])


def edit_manifest(version, **changes):
    path = Path(version, "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_every_kind_of_source_and_of_observation(cartpole, cartpole_version):
    for number in (9, 10):
        shutil.copytree(cartpole_version, f"model/{number}")
    Path("model/9/model.onnx").unlink()  # 10 is the newest, though it sorts first as text
    lone = [shutil.copy(cartpole_version / f"model.{suffix}", f"alone.{suffix}") for suffix in ("onnx", "tflite")]
    expected = cartpole.policy({"observation": OBSERVATIONS})
    assert set(expected["action"]) == {0, 1}
    for source in (cartpole_version, "model", *lone):
        policy = tfrl.load_policy(source)
        assert policy.manifest["verification"]["onnx"]["mean_return"] >= 475
        assert policy.act(OBSERVATIONS).tolist() == expected["action"].tolist()
        for convert in (np.float32, np.float64, np.ndarray.tolist):
            actions, scores = zip(*((policy.act(convert(row)), policy.scores) for row in OBSERVATIONS), strict=True)
            assert list(actions) == expected["action"].tolist()
            assert type(actions[0]) is int
            np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)


def test_continuous_actions_are_the_callers_own(pendulum):
    policy = tfrl.load_policy(pendulum.export(formats=["onnx"]))
    actions = [policy.act(row) for row in OBSERVATIONS[:, :3]]
    np.testing.assert_allclose(actions, pendulum.policy({"observation": OBSERVATIONS[:, :3]})["action"], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(3),), "needs an action mask"),
        ((np.zeros(5), np.ones(4)), r"observation has shape \[5\], but the policy takes \[3\]"),
        ((np.zeros((2, 3)), np.ones(4)), r"action_mask has shape \[4\]"),
        ((np.zeros((0, 3)), np.ones((0, 4))), "non-empty"),
        ((["a", "b", "c"], np.ones(4)), "numbers"),
        (([0, None, 0], np.ones(4)), "numbers"),
        (((np.zeros(3), {}), np.ones(4)), "numbers"),
    ],
)
def test_wrong_input_is_named(arguments, message, masked_version):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.load_policy(masked_version).act(*arguments)


def test_a_mask_comes_beside_or_inside_the_observation_and_is_never_ignored(masked_version, cartpole_version):
    policy = tfrl.load_policy(masked_version)
    assert (
        policy.act({"observation": [0, 0, 0], "action_mask": [0, 1, 0, 0]}) == policy.act([0, 0, 0], (0, 1, 0, 0)) == 1
    )
    with pytest.raises(tfrl.InputError, match="without action masks"):
        tfrl.load_policy(cartpole_version).act(OBSERVATIONS[0], [1, 0])


@both_formats
def test_the_caller_is_told_of_invalid_rows(name, cartpole_version):
    rows = OBSERVATIONS[:3].copy()
    rows[1, 0] = np.inf
    policy = tfrl.load_policy(cartpole_version, format=name)
    with pytest.warns(RuntimeWarning, match=r"rows \[1\]"):
        policy.act(rows)
    assert policy.valid.tolist() == [True, False, True]
    with pytest.warns(RuntimeWarning) as warned:
        assert policy.act(rows[1]) == 0
    assert (policy.valid, warned[0].filename) == (False, __file__)
    with pytest.raises(tfrl.InputError, match="not finite"):
        tfrl.load_policy(cartpole_version, format=name, on_invalid="raise").act(rows[1])


def test_providers_are_the_callers_choice(cartpole_version):
    assert tfrl.load_policy(cartpole_version, providers=[("CPUExecutionProvider", {})]).act(OBSERVATIONS[0]) in (0, 1)
    with pytest.raises(tfrl.InputError, match=r"CPUExecutionProvider.*onnxruntime-gpu"):
        tfrl.load_policy(cartpole_version, providers=["NoSuchExecutionProvider"])


def team_stream(rng, streams):
    observation = {"z": rng.uniform(-1, 1, (streams, 2, 3)), "a": rng.integers(-1, 3, (streams, 2))}
    return observation, np.ones((streams, 2, 4))


@both_formats
def test_resetting_one_stream_leaves_the_others_alone(name, team_version):
    rng = np.random.default_rng(0)
    together, *alone = (tfrl.load_policy(team_version, format=name) for _ in range(4))
    for step in range(50):
        if step == 20:
            together.reset([1])
            alone[1].reset()
        observation, mask = team_stream(rng, 3)
        actions = together.act(observation, mask)
        for stream, policy in enumerate(alone):
            own = policy.act({key: values[stream] for key, values in observation.items()}, mask[stream])
            assert own.tolist() == actions[stream].tolist()
    assert together.state["age"][:, 0, 0].tolist() == [50, 30, 50]
    with pytest.raises(tfrl.InputError, match=r"Call reset\(\)"):
        together.act(*team_stream(rng, 2))


@both_formats
def test_an_invalid_agent_keeps_its_state(name, team_version):
    policy, rng = tfrl.load_policy(team_version, format=name, on_invalid="ignore"), np.random.default_rng(0)
    policy.act(*team_stream(rng, 2))
    observation, mask = team_stream(rng, 2)
    observation["z"][0, 1, 0], observation["a"][1, 0] = np.nan, 9
    policy.act(observation, mask)
    assert policy.valid.tolist() == [[True, False], [False, True]]
    assert policy.state["age"][..., 0].tolist() == [[2, 1], [1, 2]]


def test_agents_exported_alone_take_the_teams_actions(team, team_version):
    whole, env = tfrl.load_policy(team_version), Relay()
    members = {name: tfrl.load_policy(team.export(agent=name, formats=ALL_FORMATS)) for name in env.possible_agents}
    assert members["agent_2"].manifest["tensors"]["inputs"]["observation_z"]["shape"] == [None, 2]
    for seed in range(10):
        observations, infos = env.reset(seed)
        for policy in (whole, *members.values()):
            policy.reset()
        while env.agents:
            seen = {name: observations[name] | infos[name] for name in reversed(env.agents)}
            actions = whole.act(seen)
            assert actions == {name: members[name].act(seen[name]) for name in seen}
            observations, _, _, _, infos = env.step(actions)
    with pytest.raises(tfrl.InputError, match="Did you mean 'agent_2'"):
        whole.act({"agent2": seen["agent_10"]})


def test_inspect_and_verify(cli, cartpole_version):
    for source in (cartpole_version.parent, cartpole_version / "model.tflite"):
        shown = cli("inspect", source).out
        assert all(part in shown for part in ("CartPole-v1", "observation", "[batch, 4]", "savedmodel", "500.00"))
    findings = cli("verify", cartpole_version, "--json").json["formats"]
    assert list(findings) == list(ALL_FORMATS)
    assert all(0 < found["median_microseconds"] <= found["p99_microseconds"] for found in findings.values())


def test_verify_notices_a_changed_file_even_under_a_matching_hash(cli, cartpole_version):
    path = Path(shutil.copytree(cartpole_version, "1"), "model.onnx")
    model = onnx.load(path)
    kernel = max(model.graph.initializer, key=lambda stored: len(stored.raw_data))
    kernel.raw_data = (np.frombuffer(kernel.raw_data, np.float32) * 1.01).tobytes()
    onnx.save(model, path)
    assert "missing or changed: model.onnx" in cli("verify", "1").err
    with pytest.raises(tfrl.InputError, match="not the file that was verified"):
        tfrl.load_policy("1")
    edit_manifest("1", hashes={"model.onnx": file_hash(path)})
    finished = cli("verify", "1")
    assert finished.status == 1
    assert "does not reproduce its test vectors" in finished.err


def test_unusable_sources_are_explained(cartpole, cartpole_version):
    edit_manifest(shutil.copytree(cartpole_version, "newer"), format_version=4)
    edit_manifest(shutil.copytree(cartpole_version, "damaged"), spaces={})
    Path("junk.onnx").write_text("junk")
    Path("junk.tflite").write_text("junk")
    for source, message in [
        ("newer", "Upgrade tfrl"),
        ("damaged", "is damaged"),
        ("junk.onnx", "cannot load"),
        ("junk.tflite", "cannot load"),
        (cartpole.path, "Export it first"),
        (cartpole_version / "saved_model.pb", "neither"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            tfrl.load_policy(source)


@both_formats
def test_threads_that_share_a_policy_get_their_own_answers(name, cartpole_version):
    policy = tfrl.load_policy(cartpole_version, format=name)

    def right_answers(side):
        seen = np.float32([0, 0, 0.2, 1]) * (2 * side - 1)
        return sum(policy.act(seen) == side and policy.scores.argmax() == side for _ in range(5000))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(right_answers, [0, 1, 0, 1])) == [5000] * 4


def test_a_policy_with_state_says_that_threads_cannot_share_it(team_version):
    policy, step = tfrl.load_policy(team_version), team_stream(np.random.default_rng(0), 1)
    pooled = tfrl.load_policy(team_version, any_thread=True)
    with ThreadPoolExecutor(1) as pool:
        policy.act(*step)
        pooled.act(*step)
        pool.submit(pooled.act, *step).result()
        with pytest.raises(tfrl.InputError, match="any_thread"):
            pool.submit(policy.act, *step).result()
        policy.reset()
        policy.function = lambda _: pool.submit(policy.act, *step).result()
        with pytest.raises(tfrl.InputError, match="Two threads"):
            policy.act(*step)


def test_a_mask_of_integers_is_not_taken_for_indices(team_version):
    policy = tfrl.load_policy(team_version)
    policy.act(*team_stream(np.random.default_rng(0), 4))
    for dones in (np.array([0, 0, 1, 0]), [0, 0, 0, 0], [0.0, 1.0, 1.0, 0.0]):
        with pytest.raises(tfrl.InputError, match="as booleans"):
            policy.reset(dones)
    policy.reset(np.asarray([0, 0, 1, 0], bool))
    policy.reset([0])
    assert policy.state["age"][:, 0, 0].tolist() == [0, 1, 0, 1]


def test_a_provider_that_is_installed_but_cannot_start_is_an_error(cartpole_version, monkeypatch):
    """As onnxruntime-gpu behaves without CUDA's libraries: it lists the provider, and runs on the CPU."""
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda path, *_: session(path, None, ["CPUExecutionProvider"]))
    with pytest.raises(tfrl.InputError, match="could not start CUDAExecutionProvider"):
        tfrl.load_policy(cartpole_version, providers=["CUDAExecutionProvider"])


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_a_lone_file_can_be_verified_and_is_refused_once_damaged(name, cartpole, cartpole_version, cli):
    path = Path(shutil.copy(cartpole_version / name, name))
    Path("manifest.json").write_text('{"name": "a web app"}')
    assert [found["status"] for found in cli("verify", path, "--json").json["formats"].values()] == ["ok"]
    weight = cartpole.model.head.actor.dense[1].kernel.numpy()[3, 3].tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes(4)))
    assert cli("verify", path).status == 1
    with pytest.raises(tfrl.InputError, match="fails its checksum"):
        tfrl.load_policy(path)


def test_an_older_file_is_checked_against_the_version_around_it(cli):
    path = Path(shutil.copytree(ROOT / "tests/fixtures/version", "1"), "model.onnx")
    assert cli("verify", path).status == 0
    assert "carries no test vectors" in cli("verify", shutil.copy(path, ".")).err
    weights = max((stored.raw_data for stored in onnx.load(path).graph.initializer), key=len)
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    with pytest.raises(tfrl.InputError, match="beside it lists"):
        tfrl.load_policy(path)


def test_litert_runs_while_a_watchdog_or_a_debugger_holds_its_frames(cartpole_version):
    frames = []
    sys.setprofile(lambda frame, *_: frames.append(frame))
    try:
        policy = tfrl.load_policy(cartpole_version, format="litert")
    finally:
        sys.setprofile(None)
    assert len(policy.act(OBSERVATIONS)) == len(OBSERVATIONS)


def test_arrays_with_a_mask_and_a_state_take_the_fast_path_and_get_the_same_answers():
    run = tfrl.fit("ppo", "tests.python_envs:Masked", steps=1, frame_stack=3, **SMALL)
    version, rng = run.export(formats=["onnx"], episodes=1), np.random.default_rng(0)
    fast, general, mixed = (tfrl.load_policy(version, on_invalid="ignore") for _ in range(3))
    fast.function = None  # only the general path calls it
    for step, observation in enumerate(rng.uniform(-1, 1, (40, 3))):
        mask = (rng.random(4) < 0.5).astype([bool, np.int8, np.float32][step % 3])
        observation[0] *= np.nan if step % 7 == 5 else 1
        expected = general.act(observation.tolist(), mask.tolist())
        assert fast.act(observation, mask) == mixed.act(observation, mask if step % 2 else list(mask)) == expected
        for policy in (fast, mixed):
            assert policy.valid == general.valid == (mask.any() and step % 7 != 5)
            np.testing.assert_array_equal(policy.scores, general.scores)
            np.testing.assert_equal(policy.state, general.state)
        for policy in (fast, general, mixed) if step % 10 == 0 else ():
            policy.reset([True] if step % 20 else None)
    mixed.reset()
    mixed.act(np.zeros((2, 3)), np.ones((2, 4)))
    with pytest.raises(tfrl.InputError, match="2 streams but got 1"):
        mixed.act(np.zeros(3), np.ones(4))
