"""The original's faults, each as the behaviour that replaces it. Agents here run uncompiled, on made-up experience."""

import msgspec
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.options.rooms import Walk
from tests.support import ready_agent
from tfrl import InputError
from tfrl.agents.options import storage
from tfrl.agents.options.covering import rules_for
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.transfer import take_options
from tfrl.config.resolution import Config, checked_choices, resolve
from tfrl.learning.replay import EncodedBatch
from tfrl.policy.tracing import as_function
from tfrl.specs.env import zeros
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Rollout, TimeStep
from tfrl.testing.probes import Patience
from tfrl.training.checkpoints import snapshot

WALK, SEED = Walk(), seeds.root(0, 0)
SPEC, CELLS = WALK.env.spec, {"observation": tf.constant(WALK.cells, tf.float32)}


def configured(**settings):
    settings = {"mode": "hierarchy", "buffer_size": 4000} | settings
    return resolve(checked_choices({"algo": "options", "settings": settings}), "default")


def build(spec=SPEC, **settings):
    return ready_agent("options", spec, configured(**settings).settings)


def explored(**settings):
    """An agent that has taken every move from every cell, for a reward of 1, and has had one pause."""
    agent = build(**{"f_order": 7, "option_gamma": 0.99} | settings)
    cell, action = np.divmod(np.arange(WALK.successor.size), 4)
    ends = {"inputs": cell, "next_inputs": WALK.successor[cell, action]}
    step = {"action": action, "reward": np.ones(len(cell), np.float32), "terminated": action < 0}
    seen = {name: {"observation": tf.gather(CELLS["observation"], end)} for name, end in ends.items()}
    agent.memory.steps.append(seen | {"step": step})
    agent.pause(SEED)
    return agent


@pytest.fixture(scope="module")
def agent():
    return explored(max_duration=30)


def remembered(option, age, reward, last, terminated, goes_on, spec=SPEC, **settings):
    """The memory after one environment's steps, whose observations count them."""
    memory, steps = build(spec, gamma=0.5, **settings).memory, len(option)
    inputs, next_inputs = (zeros(spec.policy_inputs, (steps, 1)) for _ in range(2))
    for later, side in enumerate((inputs, next_inputs)):
        next(iter(side.values()))[:, 0, 0] = np.arange(steps) + later

    def column(values, dtype):
        return tf.constant(np.array(values, dtype)[:, None])

    extras = {"action": column([0] * steps, np.int64), "option": column(option, "f4"), "age": column(age, "f4")}
    flags = column(reward, "f4"), column(terminated, bool), column(last, bool)
    inputs, next_inputs = tf.nest.map_structure(tf.constant, (inputs, next_inputs))
    memory.add(Rollout(inputs, column([1, *last[:-1]], bool), extras, *flags, next_inputs), column(goes_on, bool))
    return memory


def test_01_an_options_return_is_its_discounted_rewards():
    step = remembered([1] * 3, [1, 2, 3], [1, 2, 8], [0] * 3, [0] * 3, [1, 1, 0]).decisions.contents()["step"]
    assert (step["reward"].numpy().tolist(), step["discount"].numpy().tolist()) == ([1 + 1 + 2], [0.125])


@pytest.mark.parametrize(("initiation", "share"), [("all", 0.9), ("around_goal", 0.8), ("far", 0.1)])
def test_02_an_option_never_starts_where_it_ends(initiation, share):
    values = np.linspace(0, 1, 1000)
    rules = rules_for(values, 1.0, configured(initiation=initiation, bidirectional=True).settings)
    for rule, goal in zip(rules, (0, -1), strict=True):
        f = (values - rule["centre"]) * rule["scale"]
        starts, ends = (f > rule["start_above"]) & (f <= rule["start_up_to"]), f <= rule["end"]
        assert (starts.mean(), ends.mean()) == pytest.approx((share, 0.1), abs=0.002)
        assert ends[goal] and not (starts & ends).any()


def test_03_a_pair_shares_its_function_has_two_names_and_fits_the_slots():
    pair = explored(bidirectional=True)
    forward, backward = pair.slots.f(pair.encoder(CELLS)).numpy().T
    np.testing.assert_array_equal(forward, -backward)
    assert pair.slots.names == ["primitive", "option 1", "option 2, reverse of 1"]
    assert pair.next_pause(0) is None
    with pytest.raises(InputError, match="num_options must be odd"):
        configured(bidirectional=True, num_options=4)


def test_04_a_buffer_too_small_to_learn_from_is_refused():
    with pytest.raises(InputError, match="buffer_size must hold batch_size"):
        configured(buffer_size=31, batch_size=32)


def test_05_random_parts_work_and_no_slots_at_all_is_refused(tmp_path):
    aimless = explored(f_func="rand", high_method="rand", epsilon=0.5)
    _, state, _ = aimless.explore(CELLS, tf.zeros([104, 2]), SEED, tf.constant(False))
    assert set(state.numpy()[:, 0]) == {0, 1}
    storage.write(tmp_path / "o.npz", take_options(aimless.policy, aimless.options))
    assert storage.read(tmp_path / "o.npz").count == 1
    with pytest.raises(InputError, match="num_options cannot be 0"):
        configured(num_options=0)


@pytest.mark.parametrize("weight", [0, 0.5])
def test_06_the_primitive_learns_the_task_and_options_their_function(weight):
    agent = explored(env_reward_weight=weight)
    batch = agent.memory.steps.contents()
    here, there = (agent.slots.f(agent.encoder(batch[side]))[:, 0] for side in ("inputs", "next_inputs"))
    np.testing.assert_array_equal(
        agent.primitive_batch(agent.memory.followed(np.arange(WALK.successor.size), 1)).reward, 1
    )
    np.testing.assert_allclose(agent.option_batch(batch, agent.slots.filled).reward[:, 0], here - there + weight)


def test_07_a_new_option_already_arrives_stops_bootstrapping_there_and_is_capped(agent):
    views = agent.encoder(CELLS)
    f, option = agent.slots.f(views), tf.ones([104, 1])
    ends, moves = agent.slots.ends(f).numpy()[:, 0], np.argmax(agent.hierarchy.output_of(option, views), -1)
    cell = 0
    for _ in range(30):
        cell = cell if ends[cell] else WALK.successor[cell, moves[cell]]
    assert ends[cell] and not ends[0]
    discount = agent.option_batch(agent.memory.steps.contents(), agent.slots.filled).discount.numpy()[:, 0]
    np.testing.assert_array_equal(discount == 0, ends[WALK.successor.ravel()])
    assert [bool(agent.slots.goes_on(f, option, option * age)[0, 0]) for age in (29, 30)] == [True, False]


def test_08_exploration_is_on_and_ties_fall_at_random():
    assert configured().settings.epsilon > 0
    action, _, _ = build(epsilon=0, warmup_steps=0).act(TimeStep(CELLS, None), tf.zeros([104, 2]), SEED)
    assert np.bincount(action["action"]).min() > 10


def test_09_backups_leave_out_empty_slots_and_options_that_cannot_start(agent):
    step = {"option": tf.zeros([104], tf.int64), "reward": tf.zeros([104]), "discount": tf.ones([104])}
    legal = agent.high_batch({"inputs": CELLS, "next_inputs": CELLS, "step": step}).next_legal.numpy()[:, 0]
    ends = agent.slots.ends(agent.slots.f(agent.encoder(CELLS))).numpy()[:, 0]
    assert ends.any()
    np.testing.assert_array_equal(legal.T, [np.ones(104), ~ends, np.zeros(104)])


@pytest.mark.parametrize(("spec", "key"), [(SPEC, None), (Patience().spec, "sensor")], ids=["plain", "f_key"])
@pytest.mark.parametrize(("terminated", "discount"), [(0, 0.25), (1, 0)])
def test_10_the_last_step_is_kept_and_only_a_truncation_bootstraps(spec, key, terminated, discount):
    memory = remembered([1, 1], [1, 2], [0, 6], [0, 1], [0, terminated], [1, 1], spec, f_key=key)
    step = memory.decisions.contents()["step"]
    assert (step["reward"].numpy().tolist(), step["discount"].numpy().tolist()) == ([3], [discount])
    assert memory.steps.contents()["step"]["reward"].numpy().tolist() == [0, 6]


def test_11_an_episodes_end_counts_its_option_once_and_carries_nothing_over():
    memory = remembered([1, 1, 1, 0], [1, 2, 1, 1], [4, 4, 1, 7], [0, 1, 1, 1], [0, 1, 1, 1], [1, 0, 1, 0])
    held = memory.decisions.contents()
    assert held["step"]["reward"].numpy().tolist() == [6, 1, 7]
    assert held["inputs"]["observation"].numpy()[:, 0].tolist() == [0, 2, 3]
    assert (memory.runs.numpy().tolist(), memory.steps_run.numpy().tolist()) == ([1, 2, 0], [1, 3, 0])


def test_12_the_policy_cannot_discover_or_change_anything(agent):
    graph = as_function(agent.policy).get_concrete_function().graph
    operations = {operation.type for operation in graph.get_operations()}
    assert "ReadVariableOp" in operations
    assert [name for name in operations if any(word in name for word in ("Assign", "Scatter", "Random"))] == []


def test_13_tied_quantiles_warn_and_a_quantile_of_one_is_refused(capfd):
    stuck = build()
    step = {"action": np.zeros(50, np.int64), "reward": np.zeros(50, "f4"), "terminated": np.zeros(50, bool)}
    place = {"observation": np.ones((50, 2), "f4")}
    stuck.memory.steps.append({"inputs": place, "next_inputs": place, "step": step})
    stuck.pause(SEED)
    assert stuck.slots.count == 0 and "no option was added" in capfd.readouterr().err
    assert rules_for(np.array([0.0] * 99 + [1]), 1.0, configured().settings) == []
    with pytest.raises(InputError, match="init_dist below 1"):
        configured(init_dist=1)


def test_14_a_file_restores_everything_about_its_options(tmp_path):
    unusual = {"initiation": "around_goal", "term_dist": 0.2, "init_dist": 0.7, "max_duration": 7, "f_order": 5}
    first = explored(bidirectional=True, **unusual)
    storage.write(tmp_path / "o.npz", take_options(first.policy, first.options))
    second = build(load_options=str(tmp_path / "o.npz"))
    second.prepare()
    assert {name: getattr(second.settings, name) for name in unusual} == unusual
    assert second.slots.names == first.slots.names
    for group in ("slots", "options"):
        np.testing.assert_equal(*(snapshot({group: one.model_state()[group]}) for one in (first, second)))


def test_15_settings_reach_their_parts_are_all_reported_and_a_new_agent_is_blank(agent, tmp_path):
    given = {"f_func": "nn", "f_hidden": [5, 6], "f_steps": 3, "f_batch_size": 8, "gamma": 0.7}
    narrow = explored(**given)
    assert [shape[-1] for shape in narrow.slots.model.shapes[::2]] == [5, 6, 1]
    assert int(narrow.slots.model._optimizer.named_variables()["steps"]) == 3
    np.testing.assert_allclose(
        narrow.primitive_batch(narrow.memory.followed(np.arange(WALK.successor.size), 1)).discount, 0.7
    )
    configured(**given).save(tmp_path / "config.yaml")
    text = (tmp_path / "config.yaml").read_text()
    assert all(f" {field.name}:" in text for field in msgspec.structs.fields(OptionsSettings))
    assert Config.load(tmp_path / "config.yaml").settings == configured(**given).settings
    assert (agent.slots.count, build().slots.count) == (1, 0)


def high_level_loss(method, reward, discount, **settings):
    """Its loss on steps from cell 0 to cell 103 under the primitive slot, and its values for those two cells."""
    agent = build(high_method=method, **settings)
    high, rows = agent.hierarchy.high, len(reward)
    if method != "dqn":
        high.values.assign(np.random.default_rng(2).normal(size=high.values.shape).astype("f4"))
    features = high.read(agent.encoder(CELLS))
    values = high(features).numpy()[[0, 103], 0]
    here, there = (tf.repeat(features[cell : cell + 1], rows, 0) for cell in (0, 103))
    reward, discount = (tf.constant(column, tf.float32)[:, None] for column in (reward, discount))
    batch = EncodedBatch(here, tf.zeros([rows, 1], tf.int64), reward, discount, there, None, tf.ones([rows, 1]))
    return float(agent.high.update(batch, tf.constant(0.0), SEED)), *values


@pytest.mark.parametrize("method", ["dqn", "linear", "sarsa"])
def test_helpers_discount_each_row_on_its_own_stop_at_terminals_and_choose_at_the_successor(method):
    loss, here, there = high_level_loss(method, [0.3, -0.2], [0.5, 0], epsilon=0)
    assert method == "dqn" or here.argmax() != there.argmax()
    errors = np.array([0.3 + 0.5 * there.max(), -0.2]) - here[0]
    assert loss == pytest.approx(np.mean(errors**2), rel=1e-4)
