"""tfrl/Power-v0, its baselines, and a power run from training to export."""

import re

import numpy as np
import pettingzoo
import pytest
import tensorflow as tf
from pettingzoo.test import parallel_api_test

import tfrl
from tests.support import ALL_FORMATS, ROOT
from tfrl.envs import parallel_env
from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.simulators.power import baselines
from tfrl.simulators.power.env import Power
from tfrl.simulators.power.network import Network, link_rates
from tfrl.specs.contract import Contract
from tfrl.tensors import seeds
from tfrl.tensors.loops import scan
from tfrl.training.baselines import evaluate_baseline
from tfrl.training.evaluation import FINAL_SEED, evaluate

SEED = seeds.root(0, 0)
# Mean rates over 1,000 layouts, from an independent implementation.
REFERENCE = {
    "physical": {"off": 4.27, "random": 5.69, "maximum": 5.63, "fp": 5.67, "wmmse": 5.67, "greedy": 8.57},
    "upstream": {"off": 4.02, "random": 5.14, "maximum": 5.25, "fp": 5.46, "wmmse": 5.46, "greedy": 8.49},
}


@pytest.mark.parametrize("profile", REFERENCE)
def test_baselines_match_the_reference_over_1000_layouts(profile):
    network = Network(profile=profile)

    @tf.function(jit_compile=True, autograph=False)
    def mean_rates(seed):
        path_gain = network.draw_layout(seeds.fold(seed, 50), 1000)["path_gain"]

        def slot(fading, index):
            return network.fade(fading, seeds.fold(seed, index), 1000), fading

        # Each layout is judged on one slot, and every slot of the episode is used equally often.
        _, fadings = scan(slot, network.fade(None, seeds.fold(seed, 51), 1000), 50)
        gains = network.link_gains(path_gain, tf.gather_nd(fadings, [[row % 50, row] for row in range(1000)]))
        powers = {name: baselines.RULES[name](network, gains, seeds.fold(seed, 52)) for name in baselines.RULES}
        return {name: tf.reduce_mean(link_rates(gains, network.all_powers(one)), -1) for name, one in powers.items()}

    rates = {name: values.numpy() for name, values in mean_rates(SEED).items()}
    assert {name: rates[name].mean() for name in REFERENCE[profile]} == pytest.approx(REFERENCE[profile], abs=0.1)
    if profile == "upstream":  # known only from the original's 100 layouts, with a standard error of 0.09
        assert [rates["fullrandom"].mean(), rates["fullmax"].mean()] == pytest.approx([3.59, 3.40], abs=0.27)
    np.testing.assert_allclose(rates["fp"], rates["wmmse"], rtol=1e-6)
    assert np.abs(rates["fp"] - rates["maximum"]).mean() > 0.05


def test_two_links_on_a_worked_sinr():
    gains = tf.constant([[[30.0, 0.5], [2.0, 4000.0]]])  # row: receiver; column: transmitter; over the noise
    # Sharing a block: 10 * 30 / (4 * 0.5 + 1) = 100 and 4 * 4000 / (10 * 2 + 1) = 761.9. Apart: 300, and the cap.
    shared, apart = tf.constant([[[10.0, 0], [4, 0]]]), tf.constant([[[10.0, 0], [0, 4]]])
    np.testing.assert_allclose(link_rates(gains, shared)[0], np.log2([101, 1 + 16000 / 21]), rtol=1e-6)
    np.testing.assert_allclose(link_rates(gains, apart)[0], np.log2([301, 1001]), rtol=1e-6)


@pytest.mark.parametrize(("profile", "shadowing_db", "power"), [("physical", 4, 1), ("upstream", 17.37, 1.65)])
def test_the_channel_has_its_path_loss_shadowing_and_fading(profile, shadowing_db, power):
    network = Network(profile=profile)
    draw = tf.function(lambda seed: network.draw_layout(seed, 500), jit_compile=True, autograph=False)
    layout = {name: values.numpy() for name, values in draw(SEED).items()}
    distance = np.linalg.norm(layout["listeners"][:, :, None] - layout["senders"][:, None], axis=-1)
    shadowing = 10 * np.log10(layout["path_gain"]) - 114 + 114.8 + 36.7 * np.log10(np.where(distance, distance, 0.503))
    assert [shadowing.mean(), shadowing.std()] == pytest.approx([0, shadowing_db], abs=0.15)
    fading = None
    for slot in range(20):
        earlier, fading = fading, network.fade(fading, seeds.fold(SEED, slot), 200)
    assert np.square(fading).sum(1).mean() == pytest.approx(power, abs=0.03)
    correlation = np.corrcoef(np.ravel(earlier[:, 0]), np.ravel(fading[:, 0]))[0, 1]
    assert correlation == pytest.approx(0.6425 if profile == "physical" else 0.2949, abs=0.02)


def test_actions_become_a_block_and_a_power():
    network = Network()
    scores = np.full((3, 8), 0.05, np.float32)
    scores[0, 2], scores[1, 7], scores[2, 4] = 0.5, 1, 0.13  # 19 dBm, 38 dBm, and 4.94 dBm, which is off
    expected = np.zeros((3, 8))
    expected[0, 2], expected[1, 7] = 10**1.9, 10**3.8
    np.testing.assert_allclose(network.continuous_powers(scores), expected, rtol=1e-5)
    expected[0, 2] = 10**0.5
    np.testing.assert_allclose(
        network.discrete_powers(tf.constant([21, 79, 40]), network.level_powers), expected, rtol=1e-5
    )


def test_observation_and_reward_describe_the_strongest_neighbours_in_the_slot_just_played():
    env = Power()
    state = env.reset(SEED, 1)
    assert not env.observe(state)["observation"].numpy().any()
    gains = env.network.link_gains(state["path_gain"], state["fading"]).numpy()[0]
    scores = np.float32(
        np.random.default_rng(0).uniform(size=(1, 10, 8)) * (np.arange(10) > 2)[:, None]
    )  # three are off
    state, reward, terminated = env.step(state, {"action": tf.constant(scores)}, SEED)
    powers, rates = state["powers"][0].numpy(), link_rates(gains[None], state["powers"])[0].numpy()
    assert (np.diag(powers[10:]).tolist(), terminated.numpy().any()) == ([10_000] * 4 + [1000] * 4, False)
    for pair in range(10):
        order = np.argsort(np.where(np.arange(18) == pair, np.inf, gains[pair] * powers.sum(1)), kind="stable")[2:]
        parts = (
            np.log10(1 + powers[order]) / 4,
            np.log10(1 + (gains[pair, :, None] * powers)[order]) / 10,
            rates[order] / 10,
        )
        np.testing.assert_allclose(state["observation"][0, pair], np.concatenate(parts, axis=None), atol=1e-5)
        assert reward[0, pair].numpy() == pytest.approx(rates[order].sum())


def play_a_random_slot(env):
    """The states before and after, the rewards, and the slot's gains and powers in float64."""
    before = env.reset(SEED, 1)
    scores = np.float32(np.random.default_rng(0).uniform(size=(1, 10, 8)) * (np.arange(10) > 0)[:, None])  # one is off
    after, reward, _ = env.step(before, {"action": tf.constant(scores)}, SEED)
    gains = env.network.link_gains(before["path_gain"], before["fading"])
    return before, after, reward[0], np.float64(gains[0]), np.float64(after["powers"][0])


def rates_with(gains, powers, pair=0, own_powers=None):
    powers = powers if own_powers is None else np.where(np.arange(len(powers))[:, None] == pair, own_powers, powers)
    others = np.where(np.eye(len(gains)), 0, gains)
    return np.log2(1 + np.minimum(np.diag(gains)[:, None] * powers / (others @ powers + 1), 1000).sum(-1))


def test_the_externality_reward_is_what_a_pair_adds_to_the_sum_rate():
    *_, reward, gains, powers = play_a_random_slot(Power(reward="externality"))
    added = [rates_with(gains, powers).sum() - rates_with(gains, powers, pair, 0).sum() for pair in range(10)]
    np.testing.assert_allclose(reward, added, atol=1e-4)
    assert min(added) < added[0] == 0 < max(added)


def test_block_features_describe_the_slot_just_played_and_keep_running_means():
    before, after, _, gains, powers = play_a_random_slot(Power(observation="blocks"))
    latest, means = np.split(after["observation"][0], 2, -1)
    for pair, block in np.ndindex(10, 8):
        others = np.arange(18) != pair
        victims, silent = others & (powers[:, block] > 0), np.where(others, powers[:, block], 0)
        floor = np.maximum(np.where(np.eye(18), 0, gains) @ silent + 1, np.diag(gains) * silent / 1000)
        harm = rates_with(gains, powers, pair, 0) - rates_with(gains, powers, pair, 100 * np.eye(8)[block])
        amounts = [gains[pair] @ silent, gains[victims, pair].sum(), 10**3.8 * (gains[:, pair] / floor)[victims].max()]
        own = np.log10(1 + np.array([gains[pair, pair], powers[pair].sum()])) / 4
        expected = [powers[pair, block] > 0, *np.log10(1 + np.array(amounts)) / 4, harm[others].sum() / 10, *own]
        np.testing.assert_allclose(latest[pair, block], [*expected, rates_with(gains, powers)[pair] / 10], atol=1e-4)
    np.testing.assert_allclose(means, 0.75 * before["observation"][0, ..., 8:] + 0.25 * latest, atol=1e-6)


def test_the_first_block_features_do_not_reveal_the_coming_fading():
    env = Power(observation="blocks")
    state = env.reset(SEED, 200)
    coming = tf.linalg.diag_part(env.network.link_gains(state["path_gain"], state["fading"]))[:, :10]
    shown = 10 ** (4 * state["observation"][:, :, 0, 5]) - 1
    pooled = [np.ravel(gains / np.mean(gains, 0)) for gains in (coming, shown)]
    assert np.corrcoef(*pooled)[0, 1] == pytest.approx(0.6425**2, abs=0.08)


def test_rules_that_act_a_slot_late_match_the_reference():
    env = Power(layout_seed=None)
    rates = [evaluate_baseline(env, name, 200, seed=2).metrics["rate"] for name in ("quietest", "greedy_late")]
    fp, greedy = REFERENCE["physical"]["fp"], REFERENCE["physical"]["greedy"]
    assert (np.array(rates) - fp) / (greedy - fp) == pytest.approx([0.55, 0.73], abs=0.05)


@pytest.mark.parametrize("learns", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.optimized
def test_the_shared_recipe_beats_the_quietest_block_if_it_learns(learns, monkeypatch):
    monkeypatch.setattr(Power, "baselines", ())  # each would be compiled for the report
    ablation = {} if learns else {"learning_rate": 0}
    run = tfrl.fit(config=ROOT / "examples" / "power_shared.yaml", steps=16_000, seed=1, eval_episodes=20, **ablation)
    rule = evaluate_baseline(run.env_source, "quietest", 20, FINAL_SEED)
    assert (run.result["metrics"]["rate"] > rule.metrics["rate"] + 0.2) == learns


def test_layouts_are_fixed_or_fresh_and_fading_is_always_fresh():
    def equal(name, first, second):
        return np.array_equal(Power(**first).reset(SEED, 1)[name], Power(**second).reset(seeds.root(1, 0), 1)[name])

    assert equal("path_gain", {}, {"layout_seed": 0})
    assert not equal("fading", {}, {})
    assert not equal("path_gain", {}, {"layout_seed": 1})
    assert not equal("path_gain", {"layout_seed": None}, {"layout_seed": None})


def test_fresh_layouts_stay_finite_inside_the_compiled_loop():
    env, full_power = Power(layout_seed=None), {"action": tf.ones([1, 10, 8])}

    def episode(_, index):
        seed = seeds.fold(SEED, index)
        state, reward, _ = env.step(env.reset(seed, 1), full_power, seed)
        return (), (reward, tf.reduce_max(state["observation"]), tf.linalg.diag_part(state["path_gain"])[0, 10:])

    rewards, peaks, own_gains = tf.function(lambda: scan(episode, (), 3000)[1], jit_compile=True, autograph=False)()
    assert np.isfinite(rewards).all()
    assert np.max(peaks) < 2
    assert np.max(own_gains) < 2000  # about 10 at 503 m, before shadowing


def test_baselines_meet_the_fading_that_a_policy_meets():
    env = Power(layout_seed=None, slots=5)
    full_power = np.tile(np.eye(8, dtype=np.float32)[np.arange(10) % 8], (3, 1, 1))
    policy = evaluate(lambda _: {"action": full_power}, Contract(env.spec), lambda: CompiledHostEnv(env), 3, seed=4)
    baseline = evaluate_baseline(env, "maximum", 3, seed=4)
    np.testing.assert_allclose(policy.returns, baseline.returns, rtol=1e-5)
    assert policy.metrics == pytest.approx(baseline.metrics, rel=1e-5)


@pytest.mark.parametrize(
    "arguments", [{}, {"actions": "discrete", "pairs": 3, "users": 2, "pair_blocks": 2, "observation": "blocks"}]
)
def test_it_is_a_pettingzoo_environment(arguments):
    env = pettingzoo.make("parallel", "tfrl/Power-v0", render_mode="rgb_array", **arguments)
    parallel_api_test(env, num_cycles=60)
    env.reset(seed=0)
    before = env.render()
    for slot in range(1, 51):
        observations, _, terminated, truncated, infos = env.step(
            {name: env.action_space(name).sample() for name in env.agents}
        )
        assert (terminated["pair_0"], truncated["pair_0"], infos["pair_0"]["slot"]) == (False, slot == 50, slot)
    info, links = infos["pair_0"], 7 if arguments else 18
    assert env.observation_space("pair_0").contains(observations["pair_0"])
    assert info["rate"] * links == pytest.approx(info["d2d"] + info["bs"] + info["cue"])
    assert set(info["metrics"]) == {"rate", "d2d", "bs", "cue"}
    assert before.shape == (640, 960, 3)
    assert (env.render() != before).any()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline", "gredy", "--env", "tfrl/Power-v0"], "Did you mean 'greedy'"),
        (["--baseline", "fp", "--env", "tfrl/Power"], "Did you mean 'tfrl/Power-v0'"),
        (["--baseline", "fp", "--env", "CartPole-v1"], "has no baselines"),
        (["--baseline", "fp", "--env", "tfrl/Power-v0", "--env-arg", "pair=3"], "Did you mean 'pairs'"),
        (["--baseline", "fp", "--env", "tfrl/Power-v0", "--env-arg", "profile=real"], "physical, upstream"),
        (["--baseline", "fp", "--env", "tfrl/Power-v0", "--env-arg", "user_radii=[2, 1]"], "inner radius"),
        (["--baseline", "fp"], "Name the environment that fp controls, with --env"),
        ([], "--baseline"),
    ],
)
def test_bad_input(flags, message, cli):
    finished = cli("evaluate", *flags)
    assert finished.status == 2
    assert message in finished.err


@pytest.fixture(scope="module")
def power_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("power")
    return tfrl.fit(
        "ddpg", "tfrl/Power-v0", env_args={"slots": 10}, steps=24_000, learning_rate=1e-4, eval_episodes=20, out=out
    )


@pytest.mark.slow
def test_a_run_learns_and_ends_beside_the_baselines(power_run, cli):
    result = power_run.result
    rates = {"maddpg": result["metrics"]["rate"]} | {
        name: one["metrics"]["rate"] for name, one in result["baselines"].items()
    }
    assert (rates["maddpg"] - rates["fp"]) / (rates["greedy"] - rates["fp"]) > 0.35  # an untrained actor is below 0.3
    logged = re.findall(r"(\w+): ([\d.]+)\r\n", (power_run.path / "results.log").read_bytes().decode())
    assert logged == [
        (name, str(rates[name])) for name in ("maddpg", "fp", "wmmse", "random", "maximum", "fullrandom", "fullmax")
    ]
    assert (
        cli(
            "evaluate",
            "--baseline",
            "fp",
            "--env",
            "tfrl/Power-v0",
            "--env-arg",
            "slots=10",
            "--episodes",
            20,
            "--json",
        ).json
        == result["baselines"]["fp"]
    )


@pytest.mark.slow
def test_ten_transmitters_take_exactly_the_team_files_actions(power_run):
    version, env = power_run.export("team", formats=ALL_FORMATS), parallel_env("tfrl/Power-v0")
    team = tfrl.load_policy(version)
    assert team.manifest["tensors"]["inputs"]["observation"]["shape"] == [None, 10, 272]
    files = {name: power_run.export(name, formats=["onnx"], agent=name) / "model.onnx" for name in env.possible_agents}
    assert files["pair_3"].stat().st_size < (version / "model.onnx").stat().st_size / 5
    alone = {name: tfrl.load_policy(file) for name, file in files.items()}
    observations, _ = env.reset(seed=0)
    while env.agents:
        actions = team.act(observations)
        assert all(np.array_equal(alone[name].act(observations[name]), actions[name]) for name in env.agents)
        observations, *_ = env.step(actions)
