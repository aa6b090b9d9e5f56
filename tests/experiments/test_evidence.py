"""Step responses, stress trials, the verdict and the report."""

import csv
from html.parser import HTMLParser
from pathlib import Path

import control
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tfrl.envs.conditions.limits import upper_bound
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import Asked, Outputs
from tfrl.experiments.evidence.step_response import responses
from tfrl.experiments.evidence.tables import verdicts
from tfrl.experiments.evidence.violations import kept_text, lead_in_limits
from tfrl.experiments.scoring import score_baseline
from tfrl.logs.episodes import LogOptions
from tfrl.logs.reading import read_logs


class Integrator(gym.Env):
    """Under a proportional gain k, it is stable without delay for k below 2, and with one step of it for k below 1."""

    observation_space, action_space = spaces.Box(-1e3, 1e3, (2,)), spaces.Box(-50, 50, (1,))
    observation_names, action_names = ("<b>level</b>", "=target"), ("flow",)
    units, step_seconds = {"<b>level</b>": "m", "flow": "$m^3$"}, 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target, self.time = 0.0, self.np_random.uniform(1, 2), 0
        return [self.level, self.target], {}

    def step(self, action):
        self.level, self.time = self.level + float(action[0]), self.time + 1
        error = abs(self.level - self.target)
        return (
            [self.level, self.target],
            -error,
            self.level > 20,
            self.time == 60,
            {"overshoot": self.level / self.target},
        )


def gentle(observation):
    return 0.2 * (observation[1] - observation[0])


def eager(observation):
    return 1.2 * (observation[1] - observation[0])


def flood(observation):
    return 8


class PI:
    integral = 0

    def act(self, observation):
        error = observation[1] - observation[0]
        self.integral += error
        return 0.3 * error + 0.1 * self.integral


def evaluated(controllers, episodes=5, outputs=Outputs(), stress=False, **settings):  # noqa: B008
    asked = Asked(episodes, 0, controllers, outputs, stress, {"track": [0, 1]} | settings)
    return score_baseline(f"{__name__}:Integrator", {}, asked)


def test_step_response_figures_agree_with_python_control():
    z = control.tf([1, 0], [1], 0.5)
    loop = control.feedback((0.3 + 0.1 * z / (z - 1)) / (z - 1))
    info = control.step_info(loop, 0.5 * np.arange(61))
    (found,) = evaluated([PI], episodes=1)["loops"]
    assert found["settling_time"]["median"] == info["SettlingTime"] and info["Overshoot"] > 20
    assert 100 * found["overshoot"]["median"] == pytest.approx(info["Overshoot"], abs=1e-3)
    assert found["final_offset"]["median"] < 1e-3 and (found["settled"], found["responses"]) == (1, 1)
    target = (
        EnvSource(Integrator, {})
        .make()
        .reset(np.random.SeedSequence(0).generate_state(1).item() >> 1)["observation"][1]
    )
    response = control.step_response(loop, 0.5 * np.arange(61)).outputs
    assert found["integral_error"]["mean"] == pytest.approx(0.5 * target * np.abs(1 - response[1:]).sum(), rel=1e-4)


def test_a_noisy_response_settles_and_one_with_an_offset_does_not():
    time, noise = np.arange(200), np.random.default_rng(0).normal(0, 0.02, 200)
    (noisy,), (short,) = (
        responses(gain * (1 - 0.9**time) + scale * noise, np.ones(200)) for gain, scale in ((1, 1), (0.9, 0))
    )
    assert 15 < noisy.settling_steps < 45 and short.settling_steps is None and short.offset == pytest.approx(0.1)


def test_the_verdict_puts_limits_before_the_return():
    by_return = evaluated([eager, gentle])["baselines"]["gentle"]
    by_limits = evaluated([eager, gentle], limits={"overshoot": [None, 1.1]})
    assert (by_return["verdict"], by_limits["baselines"]["gentle"]["verdict"]) == ("better", "worse")
    assert by_limits["limits"]["violations"] == 5 and by_limits["limits"]["each"][0]["peak"] == pytest.approx(1.2)


@pytest.mark.parametrize(("rate", "is_kept"), [(0.3, True), (0.12, False)])
@pytest.mark.parametrize("stress", [False, True])
def test_a_reports_verdict_on_a_limit_does_not_rest_on_the_luck_of_few_episodes(rate, is_kept, stress):
    asked = {"limits": {1: [None, 1.8]}, "limit_rate": rate}  # a fifth of the targets are above that, whoever plays
    few = evaluated([gentle], episodes=10, **asked)["limits"]
    summary = evaluated([gentle], 10, Outputs(report=Path("report.html")), stress, **asked)
    counted = (summary["stress"]["trials"][-1]["controllers"]["gentle"] if stress else summary)["limits"]
    assert (few["episodes"], summary["episodes"]) == (10, 10) and counted["episodes"] >= 20 / rate
    assert counted["met"] == is_kept and ("Do not put it" in Path("report.html").read_text()) != is_kept


def test_a_count_that_is_in_doubt_is_called_so_and_wins_no_comparison():
    asked = {"limits": {"overshoot": [None, 1.1]}, "limit_rate": 0.5}
    summary = evaluated([gentle, eager], episodes=2, **asked)
    assert summary["baselines"]["eager"]["limits"]["violations"] == 2
    assert summary["baselines"]["eager"]["decided_by"] == "return"
    assert "gentle probably keeps its limits" in " ".join(verdicts(summary))
    assert "eager MAY NOT keep its limits" in " ".join(verdicts(evaluated([eager], episodes=2, **asked)))
    assert next(verdicts(summary)) == (
        "The limits (overshoot at most 1.1) count as kept if at most 50% of the episodes break one. An episode lasts "
        "30 s on average, and a plant that runs for longer has more chances to break one."
    )


def counted(violations, episodes):
    summary = {"violations": violations, "episodes": episodes, "upper_bound": upper_bound(violations, episodes)}
    return summary | {"allowed_rate": 0.01, "met": violations <= 0.01 * episodes}


@pytest.mark.parametrize(
    ("violations", "episodes", "word"),
    [
        (0, 400, "yes"),
        (0, 100, "probably"),
        (1, 100, "undecided"),
        (0, 10, "undecided"),
        (2, 100, "maybe not"),
        (8, 100, "NO"),
    ],
)
def test_a_count_that_one_more_violation_would_fail_is_not_called_probably_kept(violations, episodes, word):
    assert kept_text(counted(violations, episodes)) == word


def test_the_report_draws_a_violation_that_only_the_longer_count_found():
    asked = {"limits": {1: [None, 1.95]}, "limit_rate": 0.1}
    assert evaluated([gentle], 3, **asked)["limits"]["violations"] == 0
    assert evaluated([gentle, eager], 3, Outputs(report=Path("report.html")), **asked)["limits"]["violations"] > 0
    assert "The worst violation in 60 episodes of gentle" in Path("report.html").read_text()


def test_a_controller_that_chatters_is_named():
    def restless(observation):
        return 1.98 * (observation[1] - observation[0])

    assert any("restless moves flow" in line for line in verdicts(evaluated([restless, gentle])))
    assert not any("moves flow" in line for line in verdicts(evaluated([gentle, restless])))


class Retargeted(Integrator):
    def step(self, action):
        self.target += self.time == 30
        return super().step(action)


class Regulated(Integrator):
    observation_space = spaces.Box(np.float32([-1e3, 1]), np.float32([1e3, 1]))

    def reset(self, *, seed=None, options=None):
        self.level, self.target, self.time = 0.0, 1.0, 0
        return [self.level, self.target], {}


@pytest.mark.parametrize(
    ("env", "track", "changes"),
    [("Integrator", [0, 1], 0), ("Retargeted", [0, 1], 2), ("Integrator", [[0]], None), ("Regulated", [0, 1], None)],
)
def test_the_verdict_says_that_it_does_not_cover_a_change_of_set_point_which_no_episode_made(env, track, changes):
    asked = Asked(2, 0, [eager, gentle], Outputs(report=Path("report.html")), settings={"track": track})
    assert score_baseline(f"{__name__}:{env}", {}, asked)["loops"][0]["set_point_changes"] == changes
    for sentence in ("No change of set point was tried.</h2>", "never changed during an episode"):
        assert (sentence in Path("report.html").read_text()) == (changes == 0)


class Flooding(Integrator):
    action_space, safe_action = spaces.Box(-0.3, 0.3, (1,)), 0.3


@pytest.mark.parametrize(("safe_action", "violations"), [(0.3, 6), (0, 0)])
def test_stress_tries_the_safe_action_against_the_limits(safe_action, violations, monkeypatch):
    monkeypatch.setattr(Flooding, "safe_action", safe_action)
    run = tfrl.fit("ppo", Flooding, limits={0: [None, 6]}, limit_rate=0.5, steps=1, learning_rate=1e-9, eval_episodes=1)
    summary = run.evaluate(6, stress=True, report="report.html", vary={"offset": 0.001})
    assert (summary["limits"]["violations"], summary["stress"]["failed_sensor"]["violations"]) == (0, violations)
    assert ("breaks its limits when a sensor fails" in Path("report.html").read_text()) == bool(violations)


class Restarted(Integrator):
    """It trips if its pump stands still and then starts again."""

    action_space, safe_action = spaces.Box(0, 0.1, (1,)), 0

    def reset(self, *, seed=None, options=None):
        self.has_stood = False
        return super().reset(seed=seed)

    def step(self, action):
        self.has_stood |= action[0] == 0
        return *super().step(action)[:4], {"restart": float(self.has_stood and action[0] > 0)}


def test_stress_tries_the_limits_after_a_sensor_has_recovered():
    task = {"limits": {"restart": [None, 0.5]}, "limit_rate": 0.2}
    run = tfrl.fit("ppo", Restarted, **task, steps=1, learning_rate=1e-9, eval_episodes=1)
    stress = run.evaluate(4, stress=True, report="report.html", vary={"offset": 0.001, "delay": 0})["stress"]
    assert (stress["failed_sensor"]["violations"], stress["recovered_sensor"]["violations"]) == (0, 4)
    assert "policy breaks its limits when a sensor fails and recovers" in Path("report.html").read_text()


def test_check_names_the_readings(cli):
    assert "[0] <b>level</b> (m)" in cli("check", f"{__name__}:Integrator").out


def test_stress_finds_the_margins_that_theory_gives_and_the_report_shows_users_text_as_text():
    summary = evaluated([eager, gentle], outputs=Outputs(report=Path("report.html")), stress=True, limits={0: [-9, 9]})
    margins = summary["stress"]["margins"]
    assert margins["eager"]["delay"]["fails_at"] == 1 and margins["eager"]["higher_gain"]["fails_at"] <= 1.75
    assert margins["gentle"]["delay"]["fails_at"] > 2 and margins["gentle"]["higher_gain"]["fails_at"] is None
    assert list(verdicts(summary))[-1].startswith("With more and more steps of delay, eager fails at 1 (")
    plants = [trial["plant"] for trial in summary["stress"]["trials"]]
    assert plants == [
        "nominal",
        "gain 0.7",
        "gain 1.3",
        "delay 1",
        "delay 2",
        "offset -15%",
        "offset +15%",
        "gain 1.3 with delay 2",
        "all together",
    ]

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert all(value.startswith("data:") for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            texts.append(data)

    tags, texts = [], []
    Page().feed(Path("report.html").read_text())
    assert tags.count("img") == 2 and not {"b", "script"} & set(tags) and "<b>level</b>, gentle" in texts
    assert "eager breaks its limits too often. Do not put it on the plant." in texts


@pytest.mark.parametrize(
    ("ours", "theirs", "sign"),
    [(28, 25, 0), (25, 28, 0), (90, 40, -1), (40, 90, 1), (21, 19, -1), (19, 21, 0), (5, 60, 1), (0, 15, 0)],
)
def test_counts_that_chance_could_explain_do_not_rank_two_controllers_that_both_break_a_limit(ours, theirs, sign):
    assert np.sign(lead_in_limits(counted(ours, 2000), counted(theirs, 2000))) == sign


def test_a_trace_has_names_units_time_and_the_reading_that_ended_its_episode_and_reads_back():
    evaluated([flood], episodes=2, outputs=Outputs(trace=Path("trace.csv"), plot=Path("plot.png")))
    header, *rows = csv.reader(Path("trace.csv").read_text().splitlines())
    assert header[3:] == ["time (s)", "<b>level</b> (m)", "'=target", "flow ($m^3$)", "reward"]
    assert [(row[3], row[4], row[6]) for row in rows[:4]] == [
        ("0", "0", "8"),
        ("0.5", "8", "8"),
        ("1", "16", "8"),
        ("1.5", "24", ""),
    ]
    logs = read_logs(["trace.csv"], EnvSource(Integrator, {}).spec, LogOptions({}, "refuse"))
    assert [len(episode.actions["action"]) for episode in logs.episodes] == [3, 3] and logs.step_seconds == 0.5


def test_a_reading_on_its_bound_in_float64_is_within_it(cli):
    assert "outside its bounds" not in cli("check", f"{__name__}:OnItsBound", "--steps", 5).out


class OnItsBound(Integrator):
    observation_space = spaces.Box(0.8, 0.9, (2,))

    def reset(self, *, seed=None, options=None):
        return np.array([0.9, 0.85]), {}

    def step(self, action):
        return np.array([0.9, 0.8]), 1.0, False, False, {}
